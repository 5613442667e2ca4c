//! The lab's own medicine, for the code that decides verdicts.

use xshell::{Shell, cmd};

/// Run cargo-mutants over the comparison, verdict and merge code (needs `cargo install cargo-mutants`)
#[derive(clap::Args)]
pub struct Args {
    /// More arguments for cargo-mutants, after `--`
    #[arg(last = true)]
    more: Vec<String>,
}

pub fn run(sh: &Shell, Args { more }: Args) -> anyhow::Result<()> {
    let mutants =
        cmd!(sh, "cargo mutants --package exl3-record --gitignore=true --output target --cargo-arg=--tests {more...}");
    // Each mutant is a build, and the tests are quick even unoptimised.
    Ok(mutants.env("CARGO_PROFILE_DEV_OPT_LEVEL", "0").run()?)
}
