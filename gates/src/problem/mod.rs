//! A problem is one operation on given inputs, in logical tensors. It knows the oracle's answer, and nothing of who
//! computes it: our engine is one subject, and a folder of outputs is another.

mod arithmetic;
mod fault;
mod generator;
mod inputs;
mod rotary;

pub use arithmetic::Arithmetic;
use exl3_oracle::Rows;
use exl3_record::Measurement;
pub use fault::Fault;
pub use generator::{Generator, case_seed};
pub use inputs::{Inputs, format_of, id_lists, id_rows};
pub use rotary::RotaryTable;

use crate::harness::Expected;

/// A matrix that a subject must give.
#[derive(Clone, Copy, Debug)]
pub struct OutputSpec {
    pub name: &'static str,
    pub shape: [usize; 2],
    /// Whether it holds ids, and not floats.
    pub is_ids: bool,
}

impl OutputSpec {
    pub fn floats(name: &'static str, rows: usize, width: usize) -> Self {
        Self { name, shape: [rows, width], is_ids: false }
    }

    pub fn ids(name: &'static str, rows: usize, width: usize) -> Self {
        Self { is_ids: true, ..Self::floats(name, rows, width) }
    }
}

/// In each method, `actual` is a subject's outputs, in the order and the shapes of [`Self::outputs`].
pub trait Problem: Send + Sync {
    fn about(&self) -> String;

    /// What a subject is given, in the types that its arithmetic takes.
    fn inputs(&self, arithmetic: Arithmetic) -> Inputs;

    fn outputs(&self) -> Vec<OutputSpec>;

    /// The oracle's answer. It follows any choice in `actual`, or if that is empty makes its own.
    fn answer(&self, arithmetic: Arithmetic, actual: &[Rows]) -> Vec<Rows>;

    /// One measurement for each output.
    fn compare(&self, actual: &[Rows], expected: &[Expected]) -> Vec<Measurement> {
        let outputs = self.outputs().into_iter().zip(actual).zip(expected);
        outputs.map(|((output, actual), expected)| expected.compare(output.name, actual)).collect()
    }

    /// The known faults that could have changed this problem's answer.
    fn faults<'a>(&'a self, actual: &'a [Rows]) -> Vec<Fault<'a>>;

    /// What these rows, and no others, have in common.
    fn common_to(&self, _rows: &[usize]) -> Option<String> {
        None
    }
}

/// An answer without and with rounding.
pub fn expect(arithmetic: Arithmetic, answer: impl Fn(Arithmetic) -> Vec<Rows>) -> Vec<Expected> {
    Expected::pairs(answer(Arithmetic::EXACT), answer(arithmetic))
}

/// Such as "1 row" or "3 rows".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
