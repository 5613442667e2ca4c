//! `lab worker`, which the runner starts for each run of a built-in gate.

use std::time::Duration;
use std::{io, thread};

use anyhow::Context;
use exl3_runner::protocol::{Message, Request};
use serde_json::Value;

use crate::built_in;
use crate::cli::Shared;
use crate::output::Printout;

const HEARTBEAT: Duration = Duration::from_millis(200);
/// An hour's worth. After that, a compiler that has not finished is a hang too.
const MOST_HEARTBEATS: usize = 18_000;

/// Internal: run the request on standard input, and write messages to standard output
#[derive(clap::Args)]
#[command(hide = true)]
pub struct Args {}

pub fn run(_: Args, _: &Shared) -> anyhow::Result<Printout> {
    let request: Request = serde_json::from_reader(io::stdin()).context("cannot read the worker's request")?;
    // If the runner is gone, its watchdog is about to end this process.
    let mut send = |message: Message| drop(message.send(&mut io::stdout().lock()));
    let while_compiling = std::iter::repeat_with(|| thread::sleep(HEARTBEAT)).filter(|()| exl3_device::is_compiling());
    thread::spawn(move || while_compiling.take(MOST_HEARTBEATS).for_each(|()| send(Message::Compiling)));
    if let Err(error) = built_in::serve(&request, &mut send) {
        send(Message::NotRun(format!("{error:#}")));
    }
    Ok(Printout::new("", Value::Null))
}
