//! Progress on standard error: a bar on a terminal, and elsewhere a line now and then, since silent jobs get killed.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use indicatif::{HumanDuration, ProgressBar, ProgressStyle};

use crate::plan::Plan;
use crate::{floor, note};

const LINE_EVERY: Duration = Duration::from_secs(30);

/// Counts steps: a baseline, a mutant, or one trial of a floor.
pub(super) struct Progress {
    bar: ProgressBar,
    results: u64,
    reused: AtomicU64,
    lines: AtomicU64,
}

impl Progress {
    pub fn new(plan: &Plan<'_>) -> Self {
        let results = plan.gates.iter().map(|planned| planned.mutants.len() as u64).sum::<u64>();
        let results = results + plan.swept.len() as u64;
        let floors = plan.gates.iter().filter(|planned| planned.floor.is_some()).count() as u64;
        let bar = ProgressBar::new(plan.gates.len() as u64 + results + floors * floor::TRIALS);
        if let Ok(style) = ProgressStyle::with_template("{bar:24} {prefix}  {wide_msg}") {
            bar.set_style(style);
        }
        Self { bar, results, reused: AtomicU64::new(0), lines: AtomicU64::new(0) }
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

    pub fn count_reused(&self) {
        self.reused.fetch_add(1, Relaxed);
    }

    /// How many of the mutants' results come from an earlier run.
    pub fn reused(&self) -> u64 {
        self.reused.load(Relaxed)
    }

    pub fn results(&self) -> u64 {
        self.results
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

    pub fn finish(&self) {
        self.bar.finish_and_clear();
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
