//! `lab judge`.

use std::path::PathBuf;
use std::time::{Instant, SystemTime};

use exl3_gates::outside::{CaseList, judge};
use exl3_record::{Device, GateResult, Measurement, Run, Scope, State, Status};
use exl3_reports::{Report, RunFolder};

use crate::cli::Shared;
use crate::gate_run;
use crate::output::{Printout, stream};

/// How many red cases the terminal shows.
const LISTED: usize = 12;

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

pub fn run(args: Args, shared: &Shared) -> anyhow::Result<Printout> {
    let (list, folder, clock) = (CaseList::read(&args.cases)?, gate_run::run_folder(shared), Instant::now());
    let mut record = Run::new(Device::files(), list.digest());
    (record.command, record.seed) = (shlex::try_join(gate_run::command().iter().map(String::as_str)).ok(), list.seed);
    record.started = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs());
    // An earlier verdict in the folder must not outlive a failure here.
    let reports = RunFolder::claim(&folder)?;
    reports.begin(&Report::new(record.clone()))?;

    let baseline = judge(&args.cases, &args.outputs)?;
    if !shared.json {
        stream(&red_cases(&baseline.cases));
    }
    let about = format!("{} against the oracle, with {}", args.outputs.display(), list.declaration());
    record.gates.push(GateResult { about: Some(about), baseline, ..GateResult::new(list.gate, Scope::Gate) });
    let report = Report::new(Run { state: State::Finished, seconds: clock.elapsed().as_secs_f64(), ..record });
    reports.write(&report)?;
    gate_run::present(&report, &folder, ".".as_ref())
}

fn red_cases(cases: &[Measurement]) -> String {
    let red: Vec<_> = cases.iter().filter(|case| case.status == Status::Red).collect();
    let line = |case: &&Measurement| {
        let size = case.ratio.filter(|ratio| ratio.is_finite());
        let size = size.map(|it| {
            if it < 1e6 { format!(" at {it:.1} × the tolerance") } else { format!(" at {it:.1e} × the tolerance") }
        });
        format!("{} is red{}\n  {}\n", case.name, size.unwrap_or_default(), case.detail.as_deref().unwrap_or_default())
    };
    let more = (red.len() > LISTED).then(|| format!("{} more are red; the report has them all.\n", red.len() - LISTED));
    red.iter().take(LISTED).map(line).chain(more).chain((!red.is_empty()).then(|| "\n".to_owned())).collect()
}
