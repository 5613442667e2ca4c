//! One run of one case: what it may use, and what it has found.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::path::Path;

use exl3_device::{Device, Kernel, LogEntry};
use exl3_engine::context::Context;
use exl3_oracle::{Rounding, Rows, Selection};
use exl3_record::{Measurement, Reason};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use super::{Expected, Result, Setup, cache, compare, require};
use crate::problem::{Arithmetic, Generator, Problem, case_seed};

/// A case is as red as its worst comparison, and has not run if it makes none.
pub struct Exam {
    /// It logs launches, and poisons and fences its buffers.
    pub device: Device,
    /// Follows from the run's seed and the case's name.
    pub seed: u64,
    pub rng: ChaCha8Rng,
    setup: Setup,
    pub(super) comparisons: Vec<Measurement>,
    pub(super) launched: BTreeSet<(Kernel, u64)>,
    pub(super) tensors: BTreeMap<String, Rows>,
}

impl Exam {
    pub(super) fn new(device: &Device, setup: &Setup, gate: &str, case: &str) -> Self {
        let seed = case_seed(gate, case, setup.seed);
        Self {
            device: device.clone(),
            seed,
            rng: ChaCha8Rng::seed_from_u64(seed),
            setup: setup.clone(),
            comparisons: Vec::new(),
            launched: BTreeSet::new(),
            tensors: BTreeMap::new(),
        }
    }

    /// Draws what `lab cases` draws for this case, whatever has been taken from `rng`.
    pub(crate) fn generator(&self) -> Generator {
        Generator::new(self.seed)
    }

    /// A fresh context that cuts work up alike on every device: 1 multiprocessor splits no sum, and 132 split many.
    pub fn context(&self, multiprocessors: usize) -> Result<Context> {
        let mut context = Context::new(&self.device)?;
        (context.tuning.multiprocessors, context.tuning.expanding_rows) = (multiprocessors, usize::MAX);
        Ok(context)
    }

    /// The oracle's result under both roundings, computed once for a whole run. The label must hold all that it depends
    /// on besides the case and the seed, such as a choice of the engine's that the oracle follows.
    pub fn expect(&self, label: &str, mut oracle: impl FnMut(Rounding) -> Rows) -> Expected {
        self.expect_all(label, |rounding| vec![oracle(rounding)]).remove(0)
    }

    /// As [`Self::expect`], for a pass of the oracle that has several results.
    pub fn expect_all(&self, label: &str, oracle: impl FnMut(Rounding) -> Vec<Rows>) -> Vec<Expected> {
        self.remembered(label, [Rounding::EXACT, Rounding::FP16], oracle)
    }

    /// As [`Self::expect`], for a problem's answer.
    pub(crate) fn expect_in(
        &self,
        label: &str,
        arithmetic: Arithmetic,
        oracle: impl Fn(Arithmetic) -> Rows,
    ) -> Expected {
        self.remembered(label, [Arithmetic::EXACT, arithmetic], |arithmetic| vec![oracle(arithmetic)]).remove(0)
    }

    fn remembered<T: Copy + Debug>(
        &self,
        label: &str,
        ways: [T; 2],
        mut oracle: impl FnMut(T) -> Vec<Rows>,
    ) -> Vec<Expected> {
        let folder: Option<&Path> = self.setup.oracle_cache.as_deref();
        let [exact, rounded] =
            ways.map(|way| cache::remembered(folder, &format!("{}/{label}/{way:?}", self.seed), || oracle(way)));
        Expected::pairs(exact, rounded)
    }

    /// Holds the engine's outputs to a problem's answer as any subject's are held, and ends the case if one is red.
    pub(crate) fn judge(&mut self, problem: &impl Problem, actual: &[Rows], expected: &[Expected]) -> Result<()> {
        for ((found, actual), expected) in problem.compare(actual, expected).into_iter().zip(actual).zip(expected) {
            self.record(found, actual, &expected.exact);
        }
        let is_red = self.comparisons.iter().any(|found| found.reason.is_some());
        require(!is_red, Reason::Numeric, || "an output is wrong".to_owned())
    }

    /// Compares with the derived tolerance.
    pub fn compare(&mut self, label: &str, actual: &Rows, expected: &Expected) {
        self.record(expected.compare(label, actual), actual, &expected.exact);
    }

    /// Compares two results of the engine with each other, with the tolerance that `expected` gives.
    pub fn compare_pair(&mut self, label: &str, actual: &Rows, other: &Rows, expected: &Expected) {
        self.record(expected.compare_pair(label, actual, other), actual, other);
    }

    /// Requires equal values.
    pub fn compare_exactly(&mut self, label: &str, actual: &Rows, expected: &Rows) {
        self.compare_within(label, actual, expected, 0.0);
    }

    /// Holds max |diff| to a tolerance that was picked by hand, as only a control may.
    pub fn compare_within(&mut self, label: &str, actual: &Rows, expected: &Rows, tolerance: f64) {
        self.record(compare::within(label, actual, expected, tolerance), actual, expected);
    }

    /// Requires each choice to be the oracle's or within rounding of a tie, so that the oracle may then follow it.
    /// Otherwise the case ends here.
    pub fn near_tie(
        &mut self,
        label: &str,
        exact: &Selection,
        rounded: &Selection,
        chosen: &[Vec<usize>],
    ) -> Result<()> {
        let measurement = compare::near_tie(label, exact, rounded, chosen);
        let is_red = measurement.reason.is_some();
        self.comparisons.push(measurement);
        require(!is_red, Reason::Numeric, || format!("{label}: a choice is wrong"))
    }

    /// Ends the case red unless the two are equal. For ids, counts and other things that are not measurements.
    pub fn same<T: PartialEq + Debug>(&mut self, label: &str, actual: &[T], expected: &[T]) -> Result<()> {
        let at = (0..actual.len().max(expected.len())).find(|&at| actual.get(at) != expected.get(at));
        if let Some(at) = at {
            let show = |values: &[T]| values.get(at).map_or("absent".to_owned(), |value| format!("{value:?}"));
            let detail = || format!("{label}: item {at} is {}, and should be {}", show(actual), show(expected));
            return require(false, Reason::Numeric, detail);
        }
        self.comparisons.push(Measurement::green(label));
        Ok(())
    }

    /// Runs `work` again, and requires the bits of its first result.
    pub fn repeats(&mut self, first: &Rows, work: impl FnOnce() -> Result<Rows>) -> Result<()> {
        let bits = |rows: &Rows| rows.values().iter().map(|value| value.to_bits()).collect::<Vec<_>>();
        require(bits(&work()?) == bits(first), Reason::Race, || "a second run gave other bits".to_owned())
    }

    /// Requires a row to have had the same bits among others as it has alone.
    pub fn same_alone(&mut self, among_others: &[f64], alone: &Rows) -> Result<()> {
        let is_same = among_others.iter().map(|it| it.to_bits()).eq(alone.values().iter().map(|it| it.to_bits()));
        require(is_same, Reason::Numeric, || "a row has other bits alone than among the others".to_owned())
    }

    /// Names an input, to be saved if the case is red.
    pub fn keep(&mut self, label: &str, values: &Rows) {
        if self.setup.save_red.is_some() {
            self.tensors.insert(label.to_owned(), values.clone());
        }
    }

    /// The device's events since the last call. Taking them from the device itself would hide launches from the record.
    pub fn take_log(&mut self) -> Vec<LogEntry> {
        let log = self.device.take_log();
        self.launched.extend(log.iter().filter_map(|event| match event {
            LogEntry::Launch { kernel, code_hash, .. } => Some((kernel.clone(), *code_hash)),
            _ => None,
        }));
        log
    }

    pub(crate) fn record(&mut self, measurement: Measurement, actual: &Rows, expected: &Rows) {
        self.keep(&format!("{}.actual", measurement.name), actual);
        self.keep(&format!("{}.expected", measurement.name), expected);
        self.comparisons.push(measurement);
    }
}
