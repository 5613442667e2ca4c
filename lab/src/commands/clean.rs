//! `lab clean`.

use std::path::PathBuf;

use serde_json::json;

use crate::cli::Shared;
use crate::gate_run::scratch_home;
use crate::output::Printout;

/// Remove the project's scratch copy, and what killed runs left
#[derive(clap::Args)]
pub struct Args {
    /// The folder that was given to --scratch
    #[arg(long, value_name = "DIR")]
    scratch: Option<PathBuf>,
    /// Remove the default scratch copies of every project
    #[arg(long, conflicts_with = "scratch")]
    all: bool,
}

pub fn run(args: Args, shared: &Shared) -> anyhow::Result<Printout> {
    let removed = exl3_runner::clean(
        shared.dir.as_deref(),
        args.scratch.as_deref(),
        args.all,
        &scratch_home(args.scratch.as_deref())?,
    )?;
    let lines = removed.iter().map(|one| format!("Removed {} ({} MiB)\n", one.folder, one.bytes.div_ceil(1 << 20)));
    let text = if removed.is_empty() { "Nothing to remove.".to_owned() } else { lines.collect() };
    Ok(Printout::new(text, json!({ "removed": removed })))
}
