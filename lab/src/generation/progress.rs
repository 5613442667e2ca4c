//! Progress of loading and prefilling: a bar on a terminal, and elsewhere a line now and then.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

use crate::output::note;

const LINE_EVERY: Duration = Duration::from_secs(30);

pub struct Progress {
    what: &'static str,
    bar: ProgressBar,
    last_line: Option<Instant>,
}

impl Progress {
    pub fn new(what: &'static str) -> Self {
        let style = ProgressStyle::with_template("{msg} {bar:24} {pos}/{len}, {eta} left");
        let bar = ProgressBar::no_length()
            .with_message(what)
            .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
        Self { what, bar, last_line: None }
    }

    pub fn show(&mut self, done: usize, total: usize) {
        self.bar.set_length(total as u64);
        self.bar.set_position(done as u64);
        if self.bar.is_hidden() && self.last_line.is_none_or(|last| last.elapsed() >= LINE_EVERY) {
            note(&format!("{} {done}/{total}", self.what));
            self.last_line = Some(Instant::now());
        }
        if done == total {
            self.bar.finish_and_clear();
        }
    }
}
