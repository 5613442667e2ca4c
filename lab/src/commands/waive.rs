//! `lab waive`.

use serde_json::json;

use crate::cli::Shared;
use crate::gate_run;
use crate::output::Printout;

/// Excuse a mutant that changes no result, in the project's waivers file
#[derive(clap::Args)]
pub struct Args {
    /// A mutant's name, as a report or `lab list --auto` gives it
    mutant: String,
    /// Why no test need catch it
    #[arg(long, value_name = "TEXT")]
    reason: String,
    /// Excuse it under this gate alone
    #[arg(long, value_name = "GATE")]
    gate: Option<String>,
}

pub fn run(args: Args, shared: &Shared) -> anyhow::Result<Printout> {
    let file = gate_run::project(shared)?.waive(&args.mutant, args.gate.as_deref(), &args.reason)?;
    Ok(Printout::new(format!("Wrote the waiver to {}", file.display()), json!({ "file": file })))
}
