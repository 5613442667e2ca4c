//! `lab completions`.

use serde_json::json;

use crate::cli::{self, Shared};
use crate::output::Printout;

/// Print a completion script for a shell
#[derive(clap::Args)]
#[command(after_help = "Example:\n  lab completions bash > ~/.local/share/bash-completion/completions/lab")]
pub struct Args {
    shell: clap_complete::Shell,
}

pub fn run(args: Args, _: &Shared) -> anyhow::Result<Printout> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut cli::definition(), "lab", &mut script);
    let script = String::from_utf8(script)?;
    Ok(Printout::new(&script, json!({ "shell": args.shell.to_string(), "script": script })))
}
