//! `lab report`.

use std::path::PathBuf;

use exl3_reports::{Report, RunFolder, read_run};

use crate::built_in::KERNELS;
use crate::cli::Shared;
use crate::gate_run::{self, Standard};
use crate::output::Printout;

const EXAMPLES: &str = "\
Examples:
  lab report shard0 shard1 cpu -o merged   One report and one exit code for them all
  lab report lab.out --against last-week   Gates that got blunter, and mutants newly missed";

/// Merge runs (shards, devices) and render them again
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Run folders, or their run.json files
    #[arg(required = true, value_name = "RUN_DIR")]
    runs: Vec<PathBuf>,
    #[command(flatten)]
    standard: Standard,
}

pub fn run(args: Args, shared: &Shared) -> anyhow::Result<Printout> {
    let folder = gate_run::run_folder(shared);
    // One run alone is only rendered again.
    gate_run::refuse_to_replace(if args.runs.len() > 1 { &args.runs } else { &[] }, &folder)?;
    let runs = args.runs.iter().map(|path| Ok((path.display().to_string(), read_run(path)?)));
    let merged = exl3_record::merge(runs.collect::<anyhow::Result<_>>()?)?;
    let sources = if merged.project.is_some() { shared.dir.clone().unwrap_or(".".into()) } else { KERNELS.into() };
    let report = Report::new(merged).compared_with(args.standard.earlier(&folder)?);
    RunFolder::claim(&folder)?.write(&report)?;
    Ok(gate_run::present(&report, &folder, &sources)?.exit(args.standard.exit_code(&report)))
}
