//! What an error in a case means for its verdict.

use exl3_record::{Measurement, Reason};

use super::Result;

#[derive(Debug, thiserror::Error)]
#[error("{1}")]
struct Red(Reason, String);

/// Ends the case red unless `holds`.
pub fn require(holds: bool, reason: Reason, detail: impl FnOnce() -> String) -> Result<()> {
    if holds { Ok(()) } else { Err(Red(reason, detail()).into()) }
}

/// An error that a kernel caused is red. Any other means that the case did not run. `Err` is a compiler's log.
pub(crate) fn measure(case: &str, error: &anyhow::Error) -> Result<Measurement, String> {
    use exl3_device::Error as Device;
    use exl3_engine::Error as Engine;
    let device = match error.downcast_ref() {
        Some(Engine::Device(error)) => Some(error),
        _ => error.downcast_ref(),
    };
    let reason = match device {
        Some(compile @ Device::Compile { .. }) => return Err(compile.to_string()),
        Some(Device::Fault(_)) => Some(Reason::Fault),
        Some(Device::Race(_)) => Some(Reason::Race),
        Some(Device::Uninit(_)) => Some(Reason::Uninit),
        Some(Device::Undefined(_)) => Some(Reason::Undefined),
        Some(Device::Guard(_)) => Some(Reason::Guard),
        Some(Device::Deadlock(_)) => Some(Reason::Timeout),
        Some(Device::Invalid(_)) => Some(Reason::NotLaunched),
        Some(Device::OutOfMemory { .. } | Device::NoDevice(_) | Device::System(_)) => None,
        None if matches!(error.downcast_ref(), Some(Engine::NotFinite { .. })) => Some(Reason::Nan),
        None => error.downcast_ref().map(|red: &Red| red.0),
    };
    let detail = format!("{error:#}");
    Ok(match reason {
        Some(reason) => Measurement::red(case, reason, detail),
        None => Measurement::not_run(case, detail),
    })
}
