//! A correctness lab for GPU inference kernels.

mod built_in;
mod cli;
mod commands;
mod forecast;
mod gate_run;
mod generation;
mod output;
mod services;

use std::process::ExitCode;

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().collect();
    // Known before parsing, so that a usage error is JSON too.
    let json = arguments.iter().take_while(|word| *word != "--").any(|word| word == "--json");
    output::report_panics(json);
    let output = match cli::parse(arguments) {
        Ok(cli) => cli.command.run(&cli.shared).unwrap_or_else(|error| output::Printout::failure(&error)),
        Err(usage) => output::Printout::usage(&usage, json),
    };
    output.finish(json)
}
