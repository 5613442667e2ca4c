//! `lab exec`.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use exl3_simulator::{GPUS, Gpu, Simulation, UNSUPPORTED_EXIT};
use serde_json::json;

use crate::cli::Shared;
use crate::output::Printout;

const FINDING_EXIT: u8 = 4;

/// Build or run CUDA programs with no GPU, and check them for races, overruns and unwritten reads
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  lab exec -- nvcc -arch=sm_80 test.cu -o test && lab exec -- ./test

Exit codes: the command's own, 4 if a check found something, 77 if a program uses what cannot be run.")]
pub struct Args {
    /// The card that programs see
    #[arg(long, default_value = GPUS[0].key, ignore_case = true, value_parser = gpu_parser())]
    gpu: &'static Gpu,
    /// Only run the kernels, which is several times faster
    #[arg(long)]
    no_checks: bool,
    /// Run blocks and warps in another order
    #[arg(long, default_value_t, value_name = "N")]
    seed: u64,
    /// Be the simulator of the program that started this process
    #[arg(long, hide = true, conflicts_with = "command")]
    serve: Option<u64>,
    /// The command and its arguments, after `--`
    #[arg(required_unless_present = "serve", trailing_var_arg = true)]
    command: Vec<OsString>,
}

fn gpu_parser() -> impl TypedValueParser<Value = &'static Gpu> {
    PossibleValuesParser::new(GPUS.iter().map(|gpu| gpu.key)).try_map(|key| Gpu::named(&key).ok_or("no such card"))
}

pub fn run(args: Args, shared: &Shared) -> anyhow::Result<Printout> {
    if let Some(base) = args.serve {
        exl3_simulator::serve(base)?;
        return Ok(Printout::new("", json!({})));
    }
    let mut command = Command::new(&args.command[0]);
    command.args(&args.command[1..]);
    if let Some(dir) = &shared.dir {
        anyhow::ensure!(dir.is_dir(), "{} is not a folder", dir.display());
        command.current_dir(dir);
    }
    if shared.json {
        command.stdout(std::io::stderr());
    }
    let simulation = Simulation { gpu: args.gpu, checks: !args.no_checks, seed: args.seed };
    let (status, report) =
        simulation.run(&mut command, &exl3_device::cache_folder("stand-ins")?, &std::env::current_exe()?)?;
    // A shell's way to tell of a signal.
    let own = status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0)) as u8;
    let exit = match (report.findings.is_empty(), report.unsupported.is_empty()) {
        (false, _) => FINDING_EXIT,
        (true, false) => UNSUPPORTED_EXIT,
        (true, true) => own,
    };
    let document =
        json!({ "exit": exit, "command_exit": own, "findings": report.findings, "unsupported": report.unsupported });
    Ok(Printout::new("", document).exit(exit))
}
