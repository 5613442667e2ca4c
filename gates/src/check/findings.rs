//! The comparisons of one part of the model, in the order of the forward pass.

use std::time::Instant;

use anyhow::anyhow;
use exl3_checkpoint::Linear;
use exl3_oracle::{Rounding, Rows, Selection, linear};
use exl3_record::{Measurement, Reason, Status};

use super::pass::Observed;
use crate::harness::{Expected, Result, compare, failure, require};

pub struct Findings {
    cases: Vec<Measurement>,
    /// What an error is put down to.
    operation: String,
    since: Instant,
}

impl Findings {
    /// The cases that `work` measures, and whether it reached its end. Only a kernel that does not compile is an error.
    pub fn of(part: &str, work: &mut dyn FnMut(&mut Self) -> Result<()>) -> Result<(Vec<Measurement>, bool)> {
        let mut findings = Self { cases: Vec::new(), operation: part.into(), since: Instant::now() };
        let outcome = work(&mut findings);
        if let Err(error) = &outcome {
            findings.push(failure::measure(&findings.operation, error).map_err(|log| anyhow!(log))?);
        }
        Ok((findings.cases, outcome.is_ok()))
    }

    pub fn begin(&mut self, operation: &str) {
        self.operation = operation.into();
    }

    /// Requires all of `actual` to be finite, and compares it at `positions`, for which `oracle` gives a row each.
    pub fn compare(
        &mut self,
        operation: &str,
        actual: &Observed,
        positions: &[usize],
        oracle: impl FnMut(Rounding) -> Rows,
    ) -> Result<()> {
        self.begin(operation);
        if let Some(position) = actual.first_not_finite() {
            let cause = "a value overflows fp16, or a weight is not finite";
            return require(false, Reason::Nan, || format!("the output at position {position} is not finite: {cause}"));
        }
        let mut case = Expected::new(oracle).compare(operation, &actual.at(positions));
        if let Some(worst) = &mut case.worst {
            worst.index[0] = positions[worst.index[0]];
        }
        // A large model has a thousand cases.
        case.heat_map = case.heat_map.filter(|_| case.status != Status::Green);
        self.push(case);
        Ok(())
    }

    /// Requires each choice to be the oracle's, or within rounding of a tie.
    pub fn choices(
        &mut self,
        operation: &str,
        chosen: &[Vec<usize>],
        oracle: impl Fn(Rounding) -> Selection,
    ) -> Result<()> {
        self.begin(operation);
        let case = compare::near_tie(operation, &oracle(Rounding::EXACT), &oracle(Rounding::FP16), chosen);
        require(case.status == Status::Green, Reason::Numeric, || {
            format!("a choice is wrong: among those compared, {}", case.detail.clone().unwrap_or_default())
        })?;
        self.push(case);
        Ok(())
    }

    fn push(&mut self, case: Measurement) {
        let seconds = std::mem::replace(&mut self.since, Instant::now()).elapsed().as_secs_f64();
        self.cases.push(Measurement { seconds, ..case });
    }
}

/// Rounds to fp16's precision but not to its range: the engine keeps these values in f32, where they may pass 65,504.
pub fn unbounded(rows: Rows, rounding: Rounding) -> Rows {
    rows.map_rows(|_, row| {
        for value in row {
            let scale = value.abs().max(1.0).log2().floor().exp2();
            *value = rounding.value(*value / scale) * scale;
        }
    })
}

/// A layer whose output the engine keeps in f32.
pub fn wide(layer: &Linear, x: &Rows, rounding: Rounding) -> Rows {
    unbounded(linear::apply_wide(layer, x, rounding), rounding)
}
