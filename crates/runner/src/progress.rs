//! Progress on standard error: a bar on a terminal, and elsewhere a line now and then, since silent jobs get killed.

use std::io::{IsTerminal, Write};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use indicatif::{HumanDuration, ProgressBar, ProgressStyle};

const LINE_EVERY: Duration = Duration::from_secs(30);

/// A line of progress or a warning, on standard error. Unlike `eprintln!`, it survives a closed pipe.
pub fn note(line: &str) {
    let over_the_bar = if std::io::stderr().is_terminal() { "\r\x1b[K" } else { "" };
    let _ = writeln!(std::io::stderr(), "{over_the_bar}{line}");
}

/// Counts steps.
pub struct Progress {
    bar: ProgressBar,
    lines: AtomicU64,
}

impl Progress {
    pub fn new(steps: u64) -> Self {
        let style = ProgressStyle::with_template("{bar:24} {prefix}  {wide_msg}").expect("a fixed template");
        Self { bar: ProgressBar::new(steps).with_style(style), lines: AtomicU64::new(0) }
    }

    /// For work whose length [`Self::show`] will give.
    pub fn of(what: &str) -> Self {
        let progress = Self::new(0);
        progress.doing(what);
        progress
    }

    pub fn doing(&self, what: &str) {
        self.bar.set_message(what.replace(char::is_control, " "));
    }

    pub fn advance(&self, steps: u64) {
        self.bar.inc(steps);
    }

    /// Takes steps that need not run out of the count, so that they do not skew the time left.
    pub fn skip(&self, steps: u64) {
        self.bar.dec_length(steps);
    }

    /// Sets the count, and shows it.
    pub fn show(&self, done: usize, total: usize) {
        self.bar.set_length(total as u64);
        self.bar.set_position(done as u64);
        if done == total { self.bar.finish_and_clear() } else { self.tick() }
    }

    pub fn tick(&self) {
        let elapsed = self.bar.elapsed();
        let status = status(self.bar.position(), self.bar.length().unwrap_or(0), elapsed);
        let due = elapsed.as_secs() / LINE_EVERY.as_secs();
        if !self.bar.is_hidden() {
            self.bar.set_prefix(status);
        } else if self.lines.swap(due, Relaxed) < due {
            note(&format!("{status}; now {}", self.bar.message()));
        }
    }
}

fn status(done: u64, total: u64, elapsed: Duration) -> String {
    let left = (done > 0).then(|| elapsed.mul_f64(total.saturating_sub(done) as f64 / done as f64));
    let left = left.map(|left| format!(", about {:#} left", HumanDuration(left))).unwrap_or_default();
    format!("{done}/{total} in {:#}{left}", HumanDuration(elapsed))
}

#[test]
fn the_time_left_follows_from_the_pace_so_far() {
    assert_eq!(status(0, 8, Duration::from_secs(30)), "0/8 in 30s");
    assert_eq!(status(2, 8, Duration::from_secs(60)), "2/8 in 60s, about 3m left");
}
