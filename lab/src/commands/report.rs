//! `lab report`.

use std::path::{Path, PathBuf};

use anyhow::ensure;
use exl3_reports::{Report, RunFolder, read_run};

use crate::built_in::KERNELS;
use crate::cli::Shared;
use crate::gate_run;
use crate::output::Output;

const EXAMPLES: &str = "\
Examples:
  lab report shard0 shard1 cpu -o merged   One report and one exit code for them all
  lab report lab.out --compare last-week   Gates that got blunter, and mutants newly missed";

/// Merge runs (shards, devices) and render them again
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Run folders, or their run.json files
    #[arg(required = true, value_name = "RUN_DIR")]
    runs: Vec<PathBuf>,
    /// Also show what got worse since this run
    #[arg(long, value_name = "EARLIER_RUN")]
    compare: Option<PathBuf>,
}

pub fn run(args: Args, shared: &Shared) -> anyhow::Result<Output> {
    let folder = gate_run::run_folder(shared);
    let record_in = |path: &Path| path.join("run.json").canonicalize().or_else(|_| path.canonicalize()).ok();
    let mut kept = args.runs.iter().filter(|_| args.runs.len() > 1).chain(&args.compare);
    let overwrites = record_in(&folder).is_some_and(|target| kept.any(|run| record_in(run).as_ref() == Some(&target)));
    ensure!(!overwrites, "the report would replace {}, which is one of its inputs; give -o DIR", folder.display());

    let runs = args.runs.iter().map(|path| Ok((path.display().to_string(), read_run(path)?)));
    let merged = exl3_record::merge(runs.collect::<anyhow::Result<_>>()?)?;
    let sources = if merged.project.is_some() { shared.dir.clone().unwrap_or(".".into()) } else { KERNELS.into() };
    let report = Report::new(merged).compared_with(args.compare.as_deref().map(read_run).transpose()?);
    RunFolder::claim(&folder)?.write(&report)?;
    gate_run::present(&report, &folder, &sources)
}
