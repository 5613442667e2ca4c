//! `lab judge`.

use std::path::PathBuf;
use std::time::{Instant, SystemTime};

use exl3_gates::outside::{CaseList, judge, summary};
use exl3_record::{Baseline, Device, DeviceKind, Gate, Run, Scope, State};
use exl3_reports::Report;

use crate::cli::Shared;
use crate::output::Output;
use crate::trial;

/// Is your implementation right? Compare its outputs with the oracle's
#[derive(clap::Args)]
#[command(after_help = "A red case says what is probably wrong, or else where the error lies.\n\n\
    Exit code 4 means that a case is red or has no output, or that all were declined.")]
pub struct Args {
    /// The folder that `lab cases` wrote
    cases: PathBuf,
    /// The folder with NAME.safetensors for each case, or a reason to decline it in NAME.skip
    outputs: PathBuf,
}

pub fn run(args: Args, shared: &Shared) -> anyhow::Result<Output> {
    let (list, folder, clock) = (CaseList::read(&args.cases)?, trial::run_folder(shared), Instant::now());
    // The files do not say what computed them.
    let device = Device { kind: DeviceKind::Cpu, name: "outputs in files".to_owned(), arch: None };
    let mut record = Run::new(device, list.digest());
    (record.command, record.seed) = (shlex::try_join(trial::command().iter().map(String::as_str)).ok(), list.seed);
    record.started = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs());
    // An earlier verdict in the folder must not outlive a failure here.
    Report::new(record.clone()).write_folder(&folder)?;

    let cases = judge(&args.cases, &args.outputs)?;
    let about = format!("{} against the oracle, with {}", args.outputs.display(), list.declaration());
    let baseline = Baseline { note: summary(&cases), ..Baseline::from_cases(cases) };
    record.gates.push(Gate { about: Some(about), baseline, ..Gate::new(list.gate, Scope::Gate) });
    let report = Report::new(Run { state: State::Finished, seconds: clock.elapsed().as_secs_f64(), ..record });
    report.write_folder(&folder)?;
    trial::present(&report, &folder, ".".as_ref())
}
