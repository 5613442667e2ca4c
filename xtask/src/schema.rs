//! The published JSON Schema follows from the record's types.

use xshell::Shell;

/// Write docs/run.schema.json
#[derive(clap::Args)]
pub struct Args {}

pub fn run(sh: &Shell, _: Args) -> anyhow::Result<()> {
    Ok(sh.write_file("docs/run.schema.json", exl3_record::json_schema())?)
}
