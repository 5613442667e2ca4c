//! A known way to get an operation wrong.

use exl3_oracle::Rows;
use exl3_record::Measurement;

use super::{Arithmetic, Problem, expect};

pub struct Fault<'a> {
    /// A clause that completes "probably".
    pub about: String,
    /// The size of a scale that was fitted to the subject's outputs.
    pub factor: Option<f64>,
    /// Holds the subject's outputs to the answer that has this fault.
    pub compare: Box<dyn Fn(Arithmetic) -> Vec<Measurement> + Send + Sync + 'a>,
}

impl<'a> Fault<'a> {
    pub fn by(self, factor: f64) -> Self {
        Self { factor: Some(factor), ..self }
    }

    /// The subject solved another problem.
    pub fn of_inputs(about: impl Into<String>, solved: impl Problem + 'a, actual: &'a [Rows]) -> Self {
        let compare = move |arithmetic| solved.compare(actual, &expect(arithmetic, |it| solved.answer(it, actual)));
        Self { about: about.into(), factor: None, compare: Box::new(compare) }
    }

    /// A value passed its type's range. No tolerance applies to that, so NaN and infinity must be in the same places.
    pub fn of_overflow(about: &str, actual: &'a Rows, formula: impl Fn(Arithmetic) -> Rows + Send + Sync + 'a) -> Self {
        let finite = |rows: &Rows| Vec::from_iter(rows.values().iter().map(|value| value.is_finite()));
        let compare = move |arithmetic| {
            let is_alike = finite(actual).contains(&false) && finite(actual) == finite(&formula(arithmetic));
            Vec::from_iter(is_alike.then(|| Measurement::green("overflow")))
        };
        Self { about: about.into(), factor: None, compare: Box::new(compare) }
    }

    /// The subject used another formula.
    pub fn of_formula(
        about: impl Into<String>,
        problem: &'a dyn Problem,
        actual: &'a [Rows],
        formula: impl Fn(Arithmetic) -> Vec<Rows> + Send + Sync + 'a,
    ) -> Self {
        let compare = move |arithmetic| problem.compare(actual, &expect(arithmetic, &formula));
        Self { about: about.into(), factor: None, compare: Box::new(compare) }
    }
}
