//! `lab matrix`.

use std::path::PathBuf;

use exl3_record::Shard;
use exl3_runner::Selection;

use crate::cli::Shared;
use crate::gate_run::{self, RunOptions};
use crate::output::Printout;

const EXAMPLES: &str = "\
Examples:
  lab matrix --shard 0/4 -o shard0 --require-arch sm_110   One of four CI jobs; `lab report` merges them
  git diff main | lab matrix --in-diff -                   Only what a branch touches
  lab matrix --max-time 50m --resume                       As much as fits in a lease; repeat until done";

/// Run every gate with its mutants
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Run only the gates whose names match; may be repeated
    #[arg(long, value_name = "GLOB")]
    gate: Vec<String>,
    /// Add three probes for each kernel: its outputs doubled, NaN, and skipped
    #[arg(long)]
    probe: bool,
    /// Add the automatic mutants
    #[arg(long)]
    auto: bool,
    /// Find the floor of each gate that has a mutant holding {eps}
    #[arg(long)]
    floor: bool,
    /// Run only part K of N; K counts from 0
    #[arg(long, value_name = "K/N")]
    shard: Option<Shard>,
    /// Run only what this unified diff touches; - is standard input
    #[arg(long, value_name = "FILE")]
    in_diff: Option<PathBuf>,
    #[command(flatten)]
    options: RunOptions,
}

pub fn run(args: Args, shared: &Shared) -> anyhow::Result<Printout> {
    let selection = Selection::Matrix {
        gates: args.gate,
        probe: args.probe,
        auto: args.auto,
        floor: args.floor,
        shard: args.shard,
        in_diff: args.in_diff,
    };
    gate_run::run(&selection, args.options, shared)
}
