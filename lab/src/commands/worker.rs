//! `lab worker`, which the runner starts for each run of a built-in gate.

use std::io;

use anyhow::Context;
use exl3_runner::protocol::{Event, Request};
use serde_json::Value;

use crate::built_in;
use crate::cli::Shared;
use crate::output::Output;

/// Internal: run the request on standard input, and write events to standard output
#[derive(clap::Args)]
#[command(hide = true)]
pub struct Args {}

pub fn run(_: Args, _: &Shared) -> anyhow::Result<Output> {
    let request: Request = serde_json::from_reader(io::stdin()).context("cannot read the worker's request")?;
    // If the runner is gone, its watchdog is about to end this process.
    let mut send = |event: Event| drop(event.send(&mut io::stdout().lock()));
    if let Err(error) = built_in::serve(&request, &mut send) {
        send(Event::NotRun(format!("{error:#}")));
    }
    Ok(Output::new("", Value::Null))
}
