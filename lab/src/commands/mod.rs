//! One file for each command. A file has a clap `Args`, whose doc comment is its help, and
//! `pub fn run(args: Args, shared: &Shared) -> anyhow::Result<Printout>`. An `Err` is exit code 1.

mod bench;
mod cases;
mod check;
mod clean;
mod compile;
mod completions;
mod dequant;
mod doctor;
mod exec;
mod gate;
mod init;
mod judge;
mod list;
mod matrix;
mod reach;
mod reference;
mod report;
mod run;
mod serve;
mod waive;
mod worker;

use crate::cli::Shared;
use crate::output::Printout;

macro_rules! commands {
    ($($title:literal { $($variant:ident => $module:ident,)* })*) => {
        #[derive(clap::Subcommand)]
        pub enum Command {
            $($($variant($module::Args),)*)*
        }

        /// Headings of the help, each with its commands.
        pub const GROUPS: &[(&str, &[&str])] = &[$(($title, &[$(stringify!($module)),*])),*];

        impl Command {
            pub fn run(self, shared: &Shared) -> anyhow::Result<Printout> {
                match self {
                    $($(Self::$variant(args) => $module::run(args, shared),)*)*
                }
            }
        }
    };
}

commands! {
    "Put gates on trial" {
        Gate => gate,
        Matrix => matrix,
        List => list,
        Report => report,
        Worker => worker,
    }
    "Your own project" {
        Init => init,
        Reach => reach,
        Cases => cases,
        Judge => judge,
        Exec => exec,
        Waive => waive,
        Clean => clean,
    }
    "Models" {
        Run => run,
        Serve => serve,
        Check => check,
        Dequant => dequant,
        Bench => bench,
    }
    "This machine" {
        Doctor => doctor,
        Compile => compile,
        Completions => completions,
        Reference => reference,
    }
}
