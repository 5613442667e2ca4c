//! `lab doctor`.

use serde_json::json;

use crate::built_in;
use crate::cli::Shared;
use crate::output::Printout;

const RED: u8 = 4;

/// Show what was found on this machine, and what is missing
#[derive(clap::Args)]
#[command(
    after_help = "Exit code 1 means that kernels do not run on the default device, and 4 that a conformance check is red."
)]
pub struct Args {
    /// Also compare the CPU twin of every intrinsic with plain Rust, and with the GPU if there is one
    #[arg(long)]
    conformance: bool,
}

pub fn run(args: Args, shared: &Shared) -> anyhow::Result<Printout> {
    let doctor = exl3_device::doctor();
    let default = doctor.default.map(|kind| kind.to_string());
    let mut lines = Vec::new();
    let mut findings = Vec::new();
    for finding in &doctor.findings {
        let (Ok(detail) | Err(detail)) = &finding.found;
        lines.push(format!(
            "{:8} {:13} {detail}",
            if finding.found.is_ok() { "found" } else { "missing" },
            finding.what
        ));
        findings.push(json!({"what": finding.what, "found": finding.found.is_ok(), "detail": detail}));
    }
    let cpu_runs = doctor.findings.iter().any(|it| it.what == "cpu kernel" && it.found.is_ok());
    lines.push(match &default {
        Some(device) => format!("Kernels run on the {device} device."),
        None if cpu_runs => "Kernels do not run on the GPU, which is the default. They run with --device cpu.".into(),
        None => "No device can run.".into(),
    });
    let mut document = json!({"default_device": default, "findings": findings});
    let mut exit = u8::from(default.is_none());

    if args.conformance {
        let report = exl3_device::conformance(&exl3_engine::kernel_source(), built_in::target(shared.device)?)?;
        let check = |it: &exl3_device::Comparison| json!({"name": it.name, "device": it.subject.to_string(), "detail": it.detail, "failure": it.failure});
        document["conformance"] =
            json!({"gpu": report.gpu, "checks": report.comparisons.iter().map(check).collect::<Vec<_>>()});
        lines.push(format!("\n{report}"));
        exit = if report.passed() { exit } else { RED };
    }
    Ok(Printout::new(lines.join("\n"), document).exit(exit))
}
