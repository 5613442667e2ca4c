//! `lab reach`.

use exl3_reports::Report;
use exl3_runner::Project;

use crate::cli::Shared;
use crate::gate_run::{self, CommandOptions};
use crate::output::Printout;

const EXAMPLE: &str = "\
It needs a table in lab.toml. The tests are the gates' commands.

  [reach]
  files = [\"src/**/*.cu\", \"src/**/*.cpp\"]
  production = [\"build/server --smoke-test\"]

Exit codes: 2 if only tests reach a function that is not allowed, 4 if production or a test fails or does not run.";

/// List the functions and kernels that production runs, that only tests run, and that nothing runs
#[derive(clap::Args)]
#[command(after_help = EXAMPLE)]
pub struct Args {
    #[command(flatten)]
    options: CommandOptions,
}

pub fn run(args: Args, shared: &Shared) -> anyhow::Result<Printout> {
    let (project, options) = (Project::open(shared.dir.as_deref())?, args.options.resolve(shared, true)?);
    let folder = gate_run::claim(&options.out, &project)?;
    let report = Report::new(exl3_runner::reach(&project, &options)?);
    folder.write(&report)?;
    gate_run::present(&report, &options.out, &project.folder)
}
