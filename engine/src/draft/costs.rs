//! What a round takes on this device, as measured. Times are in any one unit, since only their ratios count.

/// The share of a difference that each measurement makes up, once there have been a few.
const PACE: f64 = 0.1;
/// Until they are measured: what a row adds to a pass of one, and what a draft pass takes beside that.
const OF_ROW: f64 = 0.2;
const OF_DRAFT: f64 = 0.25;

#[derive(Clone, Copy)]
struct Estimate {
    time: f64,
    measurements: u32,
}

impl Estimate {
    /// One stall of the machine moves it little.
    fn error(self, seconds: f64) -> f64 {
        let error = seconds / self.time;
        if self.measurements == 0 { error } else { error.clamp(0.5, 2.0) }
    }

    fn include(&mut self, seconds: f64) {
        self.time *= self.error(seconds).powf(PACE.max(1.0 / f64::from(self.measurements + 1)));
        self.measurements = self.measurements.saturating_add(1);
    }
}

pub struct Costs {
    /// Of the trunk's pass, by its rows less one.
    checks: Vec<Estimate>,
    /// Of a draft pass, by its sequences less one.
    drafts: Vec<Estimate>,
    is_in_seconds: bool,
}

impl Costs {
    pub fn new(most_rows: usize, has_draft_pass: bool) -> Self {
        let guesses = |first: f64| {
            let guess = |more: usize| Estimate { time: first * (1.0 + OF_ROW * more as f64), measurements: 0 };
            (0..most_rows).map(guess).collect()
        };
        Self {
            checks: guesses(1.0),
            drafts: guesses(if has_draft_pass { OF_DRAFT } else { 0.0 }),
            is_in_seconds: false,
        }
    }

    pub fn check(&self, rows: usize) -> f64 {
        self.checks[rows - 1].time
    }

    pub fn draft(&self, sequences: usize) -> f64 {
        sequences.checked_sub(1).map_or(0.0, |index| self.drafts[index].time)
    }

    /// A longer context or a busier card slows every pass, so estimates of shapes that did not run follow along.
    pub fn measured_check(&mut self, rows: usize, seconds: f64) {
        let own = self.checks[rows - 1];
        let common = match (std::mem::replace(&mut self.is_in_seconds, true), own.measurements) {
            (false, _) => seconds / own.time,
            (true, 0) => 1.0,
            (true, _) => own.error(seconds).powf(PACE),
        };
        self.checks.iter_mut().chain(&mut self.drafts).for_each(|estimate| estimate.time *= common);
        self.checks[rows - 1].include(seconds);
    }

    pub fn measured_draft(&mut self, sequences: usize, seconds: f64) {
        if self.is_in_seconds {
            self.drafts[sequences - 1].include(seconds);
        }
    }
}
