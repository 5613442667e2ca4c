//! The detection floor: the smallest relative error that turns a gate red.

use anyhow::Result;
use exl3_record::{FLOOR_LIMIT, Seen, Status};

use super::Scheduler;
use super::coverage::Coverage;
use super::search::{Attempt, Search, Stage};
use crate::executor::Ran;
use crate::plan::Planned;

/// The lower end of the search, below the rounding of f32.
const SMALLEST: f64 = 1e-9;
/// The search ends when a red error is at most this many times a green one.
const PRECISION: f64 = 1.05;
/// How many errors a search tries at most.
pub(super) const STEPS: u64 = 11;

impl Scheduler<'_> {
    /// The inner error is the run that ended the search.
    pub(super) fn find_floor<'a>(&self, planned: &Planned<'a>) -> Result<Result<f64, Attempt<'a>>> {
        let (gate, mut steps) = (planned.gates[0], 0);
        let patched = |eps| {
            planned
                .mutant
                .apply(self.executor.source(), eps)
                .map_err(|stale| Ok(Box::new(Ran::new(Seen::NoMatch, stale.0))))
        };
        let found = bisect(|eps| -> Result<bool, Result<Box<Ran>>> {
            self.progress.doing(&format!("{}: floor, trying {eps:.1e}", gate.name));
            let ran = Search::new(self, planned, &patched(eps)?).glance().map_err(Err)?;
            self.progress.advance(1);
            steps += 1;
            match &ran.seen {
                Seen::Ran(case) if case.status != Status::NotRun => Ok(case.status == Status::Red),
                // A compiler rounds a small enough error away.
                Seen::SameCode => Ok(false),
                _ => Err(Ok(ran.into())),
            }
        });
        self.progress.skip(STEPS.saturating_sub(steps));
        // A gate that no error turns red may never have run the mutant.
        let ran = match found.and_then(|floor| Ok((floor, patched(floor)?))) {
            Ok((FLOOR_LIMIT, largest)) => {
                match Search::new(self, planned, &largest).settle(&Coverage::default(), Stage::Both)? {
                    Some(Attempt { ran, .. }) if ran.case(Status::Green).or(ran.case(Status::Red)).is_none() => ran,
                    _ => return Ok(Ok(FLOOR_LIMIT)),
                }
            }
            Ok((floor, _)) => return Ok(Ok(floor)),
            Err(ran) => *ran?,
        };
        Ok(Err(Attempt { gate, ran, settled_on_cpu: false }))
    }
}

/// Bisects in the logarithm. The result is an error that was seen to be red, or [`FLOOR_LIMIT`].
fn bisect<E>(mut is_red: impl FnMut(f64) -> Result<bool, E>) -> Result<f64, E> {
    let (mut green, mut red) = (SMALLEST, FLOOR_LIMIT);
    while red > green * PRECISION {
        let middle = three_digits((green * red).sqrt());
        *(if is_red(middle)? { &mut red } else { &mut green }) = middle;
    }
    Ok(red)
}

/// So that the figure reported is exactly the one that was tried.
fn three_digits(value: f64) -> f64 {
    format!("{value:.2e}").parse().unwrap_or(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_floor_is_within_five_percent_above_the_threshold() {
        for threshold in (-80..30).map(|tenths| 10f64.powf(f64::from(tenths) / 10.0)) {
            let mut steps = 0;
            let floor = bisect(|eps| {
                steps += 1;
                Ok::<_, ()>(eps >= threshold)
            });
            assert!((threshold..=threshold * PRECISION).contains(&floor.unwrap()) && steps <= STEPS, "{threshold}");
        }
    }

    #[test]
    fn a_gate_that_is_never_red_has_the_upper_end() {
        assert_eq!(bisect(|_| Ok::<_, ()>(false)), Ok(FLOOR_LIMIT));
    }
}
