//! Near ties in a whole model, where every token's scores carry like errors from all the layers before.

use exl3_oracle::Selection;
use exl3_record::{Deviation, Measurement, Reason};

use super::compare::MULTIPLE;
use super::{Result, Trial, require};

impl Trial {
    /// As [`Self::near_tie`], with one tolerance for all tokens: a token's few scores may happen to round hardly at all.
    pub fn near_tie_throughout(
        &mut self,
        label: &str,
        exact: &Selection,
        rounded: &Selection,
        chosen: &[Vec<usize>],
    ) -> Result<()> {
        let scores = exact.scores.iter().flatten().zip(rounded.scores.iter().flatten());
        let tolerance = MULTIPLE * scores.map(|(exact, rounded)| (exact - rounded).abs()).fold(0.0, f64::max);
        let mut worst = 0.0;
        for (token, chosen) in chosen.iter().enumerate() {
            let shortfall = exact.shortfall(token, chosen);
            require(shortfall <= tolerance, Reason::Numeric, || {
                format!("{label}: token {token} took {chosen:?}, and the oracle {:?}", exact.chosen[token])
            })?;
            worst = shortfall.max(worst);
        }
        self.comparisons.push(Measurement::compared(label, None, Deviation::new(worst, tolerance)));
        Ok(())
    }
}
