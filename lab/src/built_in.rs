//! Where the runner meets the gates, the engine and the device.

use std::path::Path;
use std::sync::Once;

use anyhow::{Context, Result, bail, ensure};
use exl3_checkpoint::Checkpoint;
use exl3_device::{Info, Kind, Source, Target};
use exl3_gates::harness::{Examiner, Gate, Report, Setup};
use exl3_record::{Device, DeviceKind};
use exl3_runner::protocol::{CodeHash, Message, Reached, Request, limit_processor_seconds, processor_seconds};
use exl3_runner::{BuiltIn, BuiltInGate, DeviceChoice, Project, Selection};

use crate::output::note;

/// Where the built-in kernels lie in the lab's repository.
pub const KERNELS: &str = "engine/kernels";

/// The built-in gates with their kernel source and their catalogue of mutants.
pub fn project() -> Result<Project> {
    let described = |gate: &Gate| BuiltInGate {
        name: gate.name.to_owned(),
        about: gate.about.to_owned(),
        files: gate.files.iter().map(|&file| file.to_owned()).collect(),
        whole_model: gate.whole_model,
    };
    let built_in = BuiltIn {
        gates: exl3_gates::GATES.iter().map(described).collect(),
        kernels: exl3_engine::kernel_source().files().clone(),
        folder: KERNELS.into(),
        worker: std::env::current_exe()?,
        worker_arguments: vec!["worker".into()],
    };
    Project::built_in(built_in, exl3_mutants::catalogue()?)
}

/// Refuses a `--checkpoint` before any gate starts. The linear gate alone takes files of any architecture.
pub fn admit(path: &Path, selection: &Selection) -> Result<()> {
    let checkpoint = Checkpoint::open(path)?;
    if !matches!(selection, Selection::Gate { name, .. } if name == "exl3-linear") {
        return Ok(exl3_engine::limits::check(&checkpoint.weights()?.config)?);
    }
    let layers = checkpoint.exl3_layers();
    ensure!(!layers.is_empty(), "{} has no EXL3 layer", path.display());
    Ok(layers.into_iter().try_for_each(|layer| checkpoint.linear(layer).map(drop))?)
}

pub fn target(choice: DeviceChoice) -> Result<Target> {
    match choice {
        DeviceChoice::Auto => {
            static WARNED: Once = Once::new();
            WARNED.call_once(|| {
                exl3_device::stub_driver().into_iter().for_each(|stub| note(&format!("warning: {stub}")))
            });
            Ok(Target::Auto)
        }
        DeviceChoice::Cpu => Ok(Target::Cpu),
        DeviceChoice::Cuda(ordinal) => Ok(Target::Cuda(ordinal)),
        DeviceChoice::Oracle => bail!("--device oracle is for `lab run` alone"),
    }
}

/// The device that the choice stands for. A `lab.toml` brings its own compiler, so its GPU counts without NVRTC.
pub fn describe(choice: DeviceChoice, own_compiler: bool) -> Result<Info> {
    let info = match target(choice)? {
        Target::Auto if own_compiler => Target::Cuda(0).info().or_else(|_| Target::Cpu.info()),
        target => target.info(),
    };
    info.with_context(|| format!("--device {choice}"))
}

pub fn recorded(info: &Info) -> Device {
    let kind = if info.kind == Kind::Cpu { DeviceKind::Cpu } else { DeviceKind::Cuda };
    let arch = info.arch.map_or(std::env::consts::ARCH.to_owned(), |arch| format!("sm_{arch}"));
    Device { kind, name: if kind == DeviceKind::Cpu { "host".to_owned() } else { info.name.clone() }, arch: Some(arch) }
}

/// Runs one gate in this process, sending each message as it happens and [`Message::Done`] last.
pub fn serve(request: &Request, send: &mut dyn FnMut(Message)) -> Result<()> {
    let gate = exl3_gates::gate(&request.gate).with_context(|| format!("there is no gate `{}`", request.gate))?;
    let setup = Setup {
        seed: request.seed,
        checkpoint: request.checkpoint.clone(),
        full_size: request.full_size,
        oracle_cache: request.oracle_cache.clone(),
        save_red: request.save_red.clone(),
    };
    let mut examiner = Examiner::open(gate, target(request.device)?, Source::from_dir(&request.kernels)?, setup)?;
    examiner.put_first(&request.try_first);
    send(Message::Device(recorded(examiner.device().info())));
    if let Some(variant) = request.variant {
        examiner.device().set_variant(variant.into())?;
    }
    let mut started = 0.0;
    examiner.run(request.cases.as_deref(), request.stop_at_red, &mut |report| {
        if let Report::Started(_) = report {
            started = processor_seconds();
            request.processor_seconds.into_iter().for_each(limit_processor_seconds);
        } else if let (Report::Launched(_), Some(0)) = (&report, request.variant)
            && let Ok(marks) = examiner.device().take_marks()
        {
            send(Message::Reached(Reached { marks, seconds: processor_seconds() - started }));
        }
        send(message(report));
    })?;
    send(Message::Done);
    Ok(())
}

fn message(report: Report) -> Message {
    let hashed =
        |(kernel, hash): (exl3_device::Kernel, u64)| CodeHash { name: kernel.name, code_hash: format!("{hash:x}") };
    match report {
        Report::Started(case) => Message::CaseStarted(case),
        Report::Launched(kernels) => Message::Launched(kernels.into_iter().map(hashed).collect()),
        Report::Measured(case) => Message::Case(case),
        Report::CompileFailed(log) => Message::CompileFailed(log),
    }
}
