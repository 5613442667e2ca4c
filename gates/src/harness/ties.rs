//! Near ties in a whole model, where every token's scores carry like errors from all the layers before.

use exl3_record::{Deviation, Measurement, Reason};

use super::compare::MULTIPLE;
use super::{Exam, Expected, Result, require};

impl Exam {
    /// Unlike [`Self::near_tie`], one tolerance serves all tokens: a token's few scores may happen to round hardly at all.
    pub fn near_tie_throughout(&mut self, label: &str, scores: &Expected, shortfalls: &[f64]) -> Result<()> {
        let roundings = scores.exact.values().iter().zip(scores.rounded.values()).map(|(a, b)| (a - b).abs());
        let tolerance = MULTIPLE * roundings.fold(0.0, f64::max);
        let (token, worst) =
            shortfalls.iter().copied().enumerate().max_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or_default();
        require(worst <= tolerance, Reason::Numeric, || {
            format!("{label}: the choice of token {token} is {worst:.1e} from a tie, and may be {tolerance:.1e}")
        })?;
        self.comparisons.push(Measurement::compared(label, None, Deviation::new(worst, tolerance)));
        Ok(())
    }
}
