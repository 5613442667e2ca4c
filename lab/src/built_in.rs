//! Where the runner meets the gates, the engine and the device.

use anyhow::{Result, bail};
use exl3_record::{Device, DeviceKind};
use exl3_runner::protocol::{Event, Request};
use exl3_runner::{BuiltIn, DeviceChoice, Project};

/// The built-in gates with their kernel source and their catalogue of mutants.
pub fn project() -> Result<Project> {
    let built_in = BuiltIn {
        gates: Vec::new(),
        kernels: Default::default(),
        worker: std::env::current_exe()?,
        worker_arguments: vec!["worker".into()],
    };
    Project::built_in(built_in, exl3_mutants::catalogue()?)
}

/// The device that the choice stands for. It needs no compiler, since a `lab.toml` brings its own.
pub fn describe(choice: DeviceChoice) -> Result<Device> {
    match choice {
        DeviceChoice::Oracle => bail!("--device oracle is for `lab run` alone"),
        DeviceChoice::Cuda(_) => bail!("--device {choice}: this build of the lab has no GPU support"),
        DeviceChoice::Auto | DeviceChoice::Cpu => {
            Ok(Device { kind: DeviceKind::Cpu, name: "host".into(), arch: Some(std::env::consts::ARCH.into()) })
        }
    }
}

/// Runs one gate in this process, sending each event as it happens and [`Event::Done`] last.
pub fn serve(request: &Request, send: &mut dyn FnMut(Event)) -> Result<()> {
    send(Event::NotRun(format!("This build of the lab has no gate `{}`.", request.gate)));
    Ok(())
}
