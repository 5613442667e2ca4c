//! Tolerances, and comparisons against them. Pure: nothing here runs a kernel.

use exl3_oracle::{Rounding, Rows, Selection};
use exl3_record::{Deviation, Element, HeatMap, Measurement, Reason};

/// Every tolerance is this many times what rounding does to the oracle's own result.
pub(super) const MULTIPLE: f64 = 4.0;
/// The least tolerance by relative RMS for a matrix product. Tensor cores truncate, so their error grows with the
/// length of a sum: to an estimated 1.3e-5 for 8,192 terms.
const LEAST_OF_PRODUCTS: f64 = 1.0 / 32768.0;
/// The same where the oracle rounds the f32 sums itself. A GPU's exponential and reciprocal are off by two last places.
const LEAST_OF_F32: f64 = MULTIPLE * 2.0 * f32::EPSILON as f64;
/// How much larger the least tolerance is for the worst element.
const ELEMENT_TO_RMS: f64 = 4.0;
/// The least gap between two scores, as a share of the larger, that counts as more than a tie.
const F32_TIE: f64 = 16.0 * f32::EPSILON as f64;
/// The RMS of a narrower row says too little about its scale.
const NARROWEST_ROW: usize = 32;
/// A row counts as no smaller than this share of the whole output, so that one of zeros has a scale.
const SMALLEST_ROW: f64 = 1.0 / 256.0;

/// The oracle's result, without and with the rounding of stored values.
#[derive(Clone, Debug, PartialEq)]
pub struct Expected {
    pub exact: Rows,
    pub rounded: Rows,
}

impl Expected {
    pub fn new(mut oracle: impl FnMut(Rounding) -> Rows) -> Self {
        Self { exact: oracle(Rounding::EXACT), rounded: oracle(Rounding::FP16) }
    }

    pub(crate) fn pairs(exact: Vec<Rows>, rounded: Vec<Rows>) -> Vec<Self> {
        exact.into_iter().zip(rounded).map(|(exact, rounded)| Self { exact, rounded }).collect()
    }

    /// The same part of both results.
    pub fn map(&self, part: impl Fn(&Rows) -> Rows) -> Self {
        Self { exact: part(&self.exact), rounded: part(&self.rounded) }
    }

    /// Compares by relative RMS, and by the worst element relative to its row.
    pub fn compare(&self, name: &str, actual: &Rows) -> Measurement {
        self.compare_pair(name, actual, &self.exact)
    }

    /// As [`Self::compare`], for a rounded result that has all of f32's rounding in it, that of sums too.
    pub fn compare_finely(&self, name: &str, actual: &Rows) -> Measurement {
        self.measure(name, actual, &self.exact, LEAST_OF_F32)
    }

    /// Compares two results of the engine with each other. Scales and tolerances still come from the oracle alone.
    pub fn compare_pair(&self, name: &str, actual: &Rows, other: &Rows) -> Measurement {
        self.measure(name, actual, other, LEAST_OF_PRODUCTS)
    }

    fn measure(&self, name: &str, actual: &Rows, other: &Rows, least: f64) -> Measurement {
        let Self { exact, rounded } = self;
        if let Some(misfit) = misfit(name, actual, exact).or_else(|| misfit(name, other, exact)) {
            return misfit;
        }
        if !exact.values().iter().chain(rounded.values()).all(|value| value.is_finite()) {
            return Measurement::not_run(name, "the oracle's result is not finite, so no tolerance follows from it");
        }
        if exact.values().iter().all(|&value| value == 0.0) {
            return within(name, actual, other, 0.0);
        }
        let scales = row_scales(exact);
        let errors: Vec<f64> = actual.values().iter().zip(other.values()).map(|(a, b)| a - b).collect();
        let rms =
            Deviation::new(rms(&errors) / rms(exact.values()), (MULTIPLE * rounded.relative_rms(exact)).max(least));
        let tolerance = (MULTIPLE * worst(rounded, exact, &scales).1).max(ELEMENT_TO_RMS * least);
        by_element(name, Some(rms), actual, other, &scales, tolerance)
    }
}

/// Compares each element with a tolerance that is given outright. Zero makes it exact.
pub(super) fn within(name: &str, actual: &Rows, expected: &Rows, tolerance: f64) -> Measurement {
    misfit(name, actual, expected)
        .unwrap_or_else(|| by_element(name, None, actual, expected, &vec![1.0; expected.count()], tolerance))
}

/// Holds each token's choice to within rounding of a tie, by the oracle's scores without and with rounding.
pub(crate) fn near_tie(name: &str, exact: &Selection, rounded: &Selection, chosen: &[Vec<usize>]) -> Measurement {
    if chosen.len() != exact.chosen.len() {
        let detail = format!("{} tokens have a choice, and {} should", chosen.len(), exact.chosen.len());
        return Measurement::red(name, Reason::Numeric, detail);
    }
    let of_token = |(token, chosen): (usize, &Vec<usize>)| {
        let scores = exact.scores[token].iter().zip(&rounded.scores[token]);
        let allowed = scores.map(|(exact, rounded)| (MULTIPLE * (exact - rounded).abs()).max(F32_TIE * exact.abs()));
        let tolerance = allowed.filter(|gap| gap.is_finite()).fold(0.0, f64::max);
        let shortfall = exact.shortfall(token, chosen);
        let some = |ids: &[usize]| format!("{:?}", &ids[..ids.len().min(16)]);
        let detail = (shortfall > 0.0)
            .then(|| format!("token {token} took {}, and the oracle {}", some(chosen), some(&exact.chosen[token])));
        if !shortfall.is_finite() {
            return Measurement::red(name, Reason::Numeric, detail.unwrap_or_default());
        }
        Measurement { detail, ..Measurement::compared(name, None, Deviation::new(shortfall, tolerance)) }
    };
    let tokens: Vec<_> = chosen.iter().enumerate().map(of_token).collect();
    Measurement::deciding(&tokens).cloned().unwrap_or_else(|| Measurement::not_run(name, "there is no token"))
}

fn misfit(name: &str, actual: &Rows, expected: &Rows) -> Option<Measurement> {
    let [found, wanted] = [actual, expected].map(|rows| [rows.count(), rows.width()]);
    if found != wanted {
        Some(Measurement::red(name, Reason::Numeric, format!("its shape is {found:?}, and should be {wanted:?}")))
    } else {
        expected.values().is_empty().then(|| Measurement::not_run(name, "there is nothing to compare"))
    }
}

fn rms(values: &[f64]) -> f64 {
    (values.iter().map(|value| value * value).sum::<f64>() / values.len() as f64).sqrt()
}

pub(crate) fn row_scales(exact: &Rows) -> Vec<f64> {
    let whole = rms(exact.values());
    exact.iter().map(|row| if row.len() < NARROWEST_ROW { whole } else { rms(row).max(SMALLEST_ROW * whole) }).collect()
}

/// The flat index and size of the largest scaled error. NaN is larger than any number.
fn worst(actual: &Rows, expected: &Rows, scales: &[f64]) -> (usize, f64) {
    let pairs = actual.values().iter().zip(expected.values()).enumerate();
    let errors = pairs.map(|(index, (a, e))| (index, ((a - e) / scales[index / expected.width()]).abs()));
    errors.max_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or_default()
}

fn by_element(
    name: &str,
    rms: Option<Deviation>,
    actual: &Rows,
    expected: &Rows,
    scales: &[f64],
    tolerance: f64,
) -> Measurement {
    let (width, (index, error)) = (expected.width(), worst(actual, expected, scales));
    let ratio = |row: usize, column: usize| {
        let error = (actual.row(row)[column] - expected.row(row)[column]) / scales[row];
        Deviation::new(error, tolerance).ratio().unwrap_or(f64::NAN)
    };
    Measurement {
        worst: Some(Element {
            index: vec![index / width, index % width],
            actual: actual.values()[index],
            expected: expected.values()[index],
        }),
        heat_map: Some(HeatMap::new(expected.count(), width, ratio)),
        ..Measurement::compared(name, rms, Deviation::new(error, tolerance))
    }
}
