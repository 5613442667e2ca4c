//! `lab gate`.

use std::path::PathBuf;

use exl3_runner::Selection;

use crate::cli::Shared;
use crate::gate_run::{self, RunOptions};
use crate::output::Printout;

const EXAMPLES: &str = "\
Examples:
  lab gate moe-fused --mutate double-intermediate   The baseline must be green, and the mutant red
  lab gate moe-fused --mutate all --floor           Every named mutant, and the smallest error that it sees
  lab gate moe -d my-engine --patch idea.diff       A one-off fault in a project of your own";

/// Run one gate on the real source, then on each mutant
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A gate that `lab list` shows
    gate: String,
    /// A mutant's name, `all` for the gate's named mutants, `auto` for generated ones, or `probe` for three of each kernel; may be repeated
    #[arg(long, value_name = "NAME")]
    mutate: Vec<String>,
    /// A unified diff to try as a mutant; may be repeated
    #[arg(long, value_name = "DIFF")]
    patch: Vec<PathBuf>,
    /// Find the smallest relative error that turns the gate red
    #[arg(long)]
    floor: bool,
    #[command(flatten)]
    options: RunOptions,
}

pub fn run(args: Args, shared: &Shared) -> anyhow::Result<Printout> {
    let selection = Selection::Gate { name: args.gate, mutate: args.mutate, patches: args.patch, floor: args.floor };
    gate_run::run(&selection, args.options, shared)
}
