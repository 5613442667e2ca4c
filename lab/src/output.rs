//! What a command prints, and the exit code. Nothing else writes to standard output, a worker's events apart.

use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

pub use exl3_runner::note;
use serde_json::{Value, json};

const BAD_INPUT: u8 = 1;
const BUG: u8 = 70;

/// A command's result in both forms; `--json` chooses one.
pub struct Printout {
    text: String,
    json: Value,
    exit: u8,
}

impl Printout {
    /// A success. A final newline is added to the text if it lacks one.
    pub fn new(text: impl Into<String>, json: Value) -> Self {
        Self { text: text.into(), json, exit: 0 }
    }

    /// The same output with another exit code.
    pub fn exit(self, exit: u8) -> Self {
        Self { exit, ..self }
    }

    /// The same output with another text.
    pub fn saying(self, text: String) -> Self {
        Self { text, ..self }
    }

    /// The same output with one more key in its JSON.
    pub fn with(mut self, key: &str, value: Value) -> Self {
        self.json[key] = value;
        self
    }

    /// Prints the error with its causes on standard error.
    pub fn failure(error: &anyhow::Error) -> Self {
        let message = format!("{error:#}");
        note(&format!("error: {message}"));
        Self::new("", error_document(&message, BAD_INPUT)).exit(BAD_INPUT)
    }

    /// Prints what the argument parser has to say: help, the version, or a mistake.
    pub fn usage(usage: &clap::Error, json: bool) -> Self {
        let message = usage.render().to_string();
        if usage.use_stderr() || !json {
            // A closed pipe is the reader's choice.
            let _ = usage.print();
        }
        if usage.use_stderr() {
            let message = message.trim_start_matches("error: ").trim_end();
            Self::new("", error_document(message, BAD_INPUT)).exit(BAD_INPUT)
        } else {
            Self::new("", json!({ "help": message }))
        }
    }

    pub fn finish(self, json: bool) -> ExitCode {
        let mut text = if json { format!("{:#}", self.json) } else { self.text };
        if !text.is_empty() && !text.ends_with('\n') {
            text.push('\n');
        }
        let mut stdout = io::stdout().lock();
        match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
            Err(error) if error.kind() != ErrorKind::BrokenPipe => {
                note(&format!("error: cannot write to standard output: {error}"));
                ExitCode::from(self.exit.max(BAD_INPUT))
            }
            _ => ExitCode::from(self.exit),
        }
    }
}

/// Text that is shown as it is made. False once the reader has gone.
pub fn stream(text: &str) -> bool {
    let mut stdout = io::stdout().lock();
    stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()).is_ok()
}

fn error_document(message: &str, exit: u8) -> Value {
    json!({ "error": message, "exit": exit })
}

/// Makes a panic on any thread a short message and exit code 70.
pub fn report_panics(json: bool) {
    let with_backtrace = std::panic::take_hook();
    // Holding the lock until exit keeps a second panicking thread from printing a second document.
    let first = std::sync::Mutex::new(());
    std::panic::set_hook(Box::new(move |panic| {
        let _held = first.lock();
        let place = panic.location().map(|at| format!(" at {}:{}", at.file(), at.line())).unwrap_or_default();
        let message = format!("a bug in the lab{place}: {}", payload(panic));
        if std::env::var_os("RUST_BACKTRACE").is_some_and(|value| value != "0") {
            with_backtrace(panic);
        }
        note(&format!("error: {message}\nPlease report it, with the command that you ran."));
        if json {
            let _ = writeln!(io::stdout(), "{:#}", error_document(&message, BUG));
        }
        std::process::exit(BUG.into());
    }));
}

fn payload<'a>(panic: &'a std::panic::PanicHookInfo<'_>) -> &'a str {
    let text = panic.payload().downcast_ref::<String>().map(String::as_str);
    text.or_else(|| panic.payload().downcast_ref::<&str>().copied()).unwrap_or("no message")
}
