//! The command line: shared options and the grouped help.

use std::ffi::OsString;
use std::fmt::Write;
use std::path::PathBuf;

use clap::builder::StyledStr;
use clap::{CommandFactory, FromArgMatches, Parser};
use exl3_runner::DeviceChoice;

use crate::commands::{Command, GROUPS};

const EXAMPLES: &str = "\
Examples:
  lab gate moe-fused --mutate double-intermediate   Is the gate green, and red once the kernel is broken?
  lab matrix --shard 0/4 -o shard0                  A quarter of every gate and mutant
  lab init                                          Start on your own project's tests

Exit codes: 0 sound, 1 bad usage or input, 2 a mutant was missed, 4 a baseline is red or did not run,
5 a mutant is stale or did not build or run, 70 a bug in the lab.";

/// Would this test have failed if the kernel were wrong?
#[derive(Parser)]
#[command(name = "lab", bin_name = "lab", version, after_help = EXAMPLES)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub shared: Shared,
}

/// Options that stand before or after any command.
#[derive(clap::Args)]
#[command(next_help_heading = "Shared options")]
pub struct Shared {
    /// auto, cpu, cuda or cuda:N; `lab run` also takes oracle
    #[arg(long, global = true, default_value_t, value_name = "DEVICE")]
    pub device: DeviceChoice,
    /// Where to write: the run folder (lab.out by default), the folder of `lab cases`, or the file of `lab dequant`
    #[arg(short, long, visible_alias = "output", global = true, value_name = "PATH")]
    pub out: Option<PathBuf>,
    /// Work on the project whose lab.toml is in DIR
    #[arg(short, long, global = true, value_name = "DIR")]
    pub dir: Option<PathBuf>,
    /// Print one JSON document, and nothing else, on standard output
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(clap::Args)]
pub struct KernelSource {
    /// Use the kernels in DIR, an edited copy of engine/kernels, in place of the built-in ones
    #[arg(long, value_name = "DIR")]
    kernels: Option<PathBuf>,
}

impl KernelSource {
    pub fn read(&self) -> exl3_device::Result<exl3_device::Source> {
        self.kernels.as_deref().map_or_else(|| Ok(exl3_engine::kernel_source()), exl3_device::Source::from_dir)
    }
}

pub fn parse(arguments: Vec<OsString>) -> Result<Cli, clap::Error> {
    Cli::from_arg_matches(&definition().try_get_matches_from(arguments)?)
}

/// The whole command line, with commands listed by group.
pub fn definition() -> clap::Command {
    let command = Cli::command();
    let (header, literal) = (*command.get_styles().get_header(), *command.get_styles().get_literal());
    let mut template = StyledStr::new();
    template.push_str("{about}\n\n{usage-heading} {usage}\n");
    for (title, names) in GROUPS {
        let listed = names.iter().filter_map(|name| command.find_subcommand(name)).filter(|found| !found.is_hide_set());
        for (index, found) in listed.enumerate() {
            if index == 0 {
                let _ = writeln!(template, "\n{header}{title}:{header:#}");
            }
            let about = found.get_about().map(ToString::to_string).unwrap_or_default();
            let _ = writeln!(template, "  {literal}{:<12}{literal:#} {about}", found.get_name());
        }
    }
    let _ = write!(template, "\n{header}Options:{header:#}\n{{options}}{{after-help}}");
    command.help_template(template)
}
