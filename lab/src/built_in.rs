//! Where the runner meets the gates, the engine and the device.

use anyhow::{Context, Result, bail};
use exl3_device::{Info, Kind, Target};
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

pub fn target(choice: DeviceChoice) -> Result<Target> {
    match choice {
        DeviceChoice::Auto => Ok(Target::Auto),
        DeviceChoice::Cpu => Ok(Target::Cpu),
        DeviceChoice::Cuda(ordinal) => Ok(Target::Cuda(ordinal)),
        DeviceChoice::Oracle => bail!("--device oracle is for `lab run` alone"),
    }
}

/// The device that the choice stands for. A `lab.toml` brings its own compiler, so its GPU counts without NVRTC.
pub fn describe(choice: DeviceChoice, own_compiler: bool) -> Result<Device> {
    let info = match target(choice)? {
        Target::Auto if own_compiler => Target::Cuda(0).info().or_else(|_| Target::Cpu.info()),
        target => target.info(),
    };
    Ok(recorded(&info.with_context(|| format!("--device {choice}"))?))
}

fn recorded(info: &Info) -> Device {
    let kind = if info.kind == Kind::Cpu { DeviceKind::Cpu } else { DeviceKind::Cuda };
    let arch = info.arch.map_or(std::env::consts::ARCH.to_owned(), |arch| format!("sm_{arch}"));
    Device { kind, name: if kind == DeviceKind::Cpu { "host".to_owned() } else { info.name.clone() }, arch: Some(arch) }
}

/// Runs one gate in this process, sending each event as it happens and [`Event::Done`] last.
pub fn serve(request: &Request, send: &mut dyn FnMut(Event)) -> Result<()> {
    send(Event::NotRun(format!("This build of the lab has no gate `{}`.", request.gate)));
    Ok(())
}
