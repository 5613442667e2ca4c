//! The lab on its own repository, with faults in the engine's Rust.

use xshell::{Shell, cmd};

/// Check that a gate of the whole model catches each fault of mutants/host/lab.toml
#[derive(clap::Args)]
pub struct Args {
    /// More arguments for `lab matrix`, after `--`
    #[arg(last = true)]
    more: Vec<String>,
}

pub fn run(sh: &Shell, Args { more }: Args) -> anyhow::Result<()> {
    Ok(cmd!(sh, "cargo run --locked -- matrix -d mutants/host -o target/host-faults {more...}").run()?)
}
