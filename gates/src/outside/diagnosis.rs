//! Names the known fault that explains a red case: the one with which the oracle agrees with the subject.

use std::cmp::Reverse;

use exl3_oracle::Rows;
use exl3_record::{Measurement, Status};
use rayon::prelude::*;

use super::location;
use crate::harness::Expected;
use crate::harness::values::{best_factor, scaled};
use crate::problem::{Arithmetic, Fault, Problem};

/// A case with a longer file tries only the faults that have explained another, since each costs the oracle's time.
const LONGEST_FILE_FOR_ALL_FAULTS: usize = 32 << 20;
/// A fault that leaves no more than this share of the error is named, though something else is wrong too.
const MOST_LEFT: f64 = 0.25;
/// Any fault must leave less than this. One that widens the tolerance could otherwise pass for an unrelated error.
const MOST_LEFT_IF_GREEN: f64 = 0.75;
/// A factor nearer to 1 than this is rounding.
const BF16_STEP: f64 = 1.0 / 128.0;
const UNIFORM_SCALE: &str = "a scale is applied twice or not at all to the whole output";

pub struct RedCase<'a> {
    pub problem: &'a dyn Problem,
    pub actual: &'a [Rows],
    pub expected: &'a [Expected],
    /// The comparison that decided it.
    pub found: &'a Measurement,
}

impl RedCase<'_> {
    /// The place of the output that decided it, unless that holds ids.
    pub fn wrong_floats(&self) -> Option<usize> {
        self.problem.outputs().iter().position(|output| output.name == self.found.name && !output.is_ids)
    }

    fn uniform_scale(&self) -> Option<Fault<'_>> {
        let index = self.wrong_floats()?;
        let factor = best_factor(&self.actual[index], &self.expected[index].exact);
        if (factor - 1.0).abs() < BF16_STEP {
            return None;
        }
        let mut rescaled = self.actual.to_vec();
        rescaled[index] = scaled(self.actual[index].clone(), factor.recip());
        let compare = Box::new(move |_| self.problem.compare(&rescaled, self.expected));
        Some(Fault { about: UNIFORM_SCALE.to_owned(), factor: Some(factor), compare })
    }

    fn fit(&self, fault: &Fault, arithmetic: Arithmetic) -> Option<Fit> {
        let found = (fault.compare)(arithmetic);
        let (about, factor, deciding) = (fault.about.clone(), fault.factor, Measurement::deciding(&found)?);
        let error = |found: &Measurement| found.rms?.error;
        let left =
            found.iter().find(|it| it.name == self.found.name).and_then(|it| Some(error(it)? / error(self.found)?));
        let is_whole = deciding.status == Status::Green && left.is_none_or(|left| left <= MOST_LEFT_IF_GREEN);
        let is_near = deciding.name == self.found.name && left.is_some_and(|left| left <= MOST_LEFT);
        (is_whole || is_near).then_some(Fit { about, factor, is_whole, left: left.unwrap_or(0.0) })
    }
}

/// A fault that explains a case.
struct Fit {
    about: String,
    factor: Option<f64>,
    /// Whether the case would be green if the fault were meant.
    is_whole: bool,
    /// The share of the error that it leaves.
    left: f64,
}

struct Diagnosis {
    case: usize,
    fits: Vec<Fit>,
    location: Option<String>,
}

/// A small case may fit several faults, so none is named until all the cases have been seen.
#[derive(Default)]
pub struct Diagnoses(Vec<Diagnosis>);

impl Diagnoses {
    pub fn add(&mut self, case: usize, red: &RedCase, arithmetic: Arithmetic, file_length: usize) {
        let mut faults = red.problem.faults(red.actual);
        faults.retain(|fault| file_length <= LONGEST_FILE_FOR_ALL_FAULTS || self.cases_explained(&fault.about) > 0);
        faults.extend(red.uniform_scale());
        let mut fits: Vec<_> = faults.par_iter().filter_map(|fault| red.fit(fault, arithmetic)).collect();
        // A fitted scale can pass for a part that is missing or doubled, and says less.
        if fits.iter().any(|fit| fit.is_whole && fit.factor.is_none()) {
            fits.retain(|fit| fit.factor.is_none());
        }
        let location = if fits.iter().any(|fit| fit.is_whole) { None } else { location::of(red, arithmetic) };
        self.0.push(Diagnosis { case, fits, location });
    }

    fn cases_explained(&self, about: &str) -> usize {
        self.0.iter().filter(|case| case.fits.iter().any(|fit| fit.is_whole && fit.about == about)).count()
    }

    pub fn conclude(&self, measurements: &mut [Measurement]) {
        let rank = |fit: &Fit| (!fit.is_whole, Reverse(self.cases_explained(&fit.about)));
        for Diagnosis { case, fits, location } in &self.0 {
            let best = fits.iter().min_by(|a, b| rank(a).cmp(&rank(b)).then(a.left.total_cmp(&b.left)));
            let fault = best.map(|Fit { about, factor, is_whole, .. }| {
                let factor = factor.map(|factor| format!(" (a factor of {factor:.4})")).unwrap_or_default();
                format!("probably {about}{factor}{}", if *is_whole { "" } else { ", which explains most of the error" })
            });
            let case = &mut measurements[*case];
            let parts: Vec<String> = [case.detail.take(), fault, location.clone()].into_iter().flatten().collect();
            case.detail = Some(format!("{}: {}", parts[0], parts[1..].join("; ")).trim_end_matches(": ").to_owned());
            case.diagnosis = best.map(|fit| fit.about.clone());
        }
    }
}
