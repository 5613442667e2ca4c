//! A discrete choice for each token, with the scores behind it.

#[derive(Clone, Debug, PartialEq)]
pub struct Selection {
    /// For each token, a score for each candidate. A choice made by table has no scores.
    pub scores: Vec<Vec<f64>>,
    /// For each token, the candidates taken.
    pub chosen: Vec<Vec<usize>>,
}

impl Selection {
    /// Each token's `k` best candidates, or all if there are fewer, best first. The lower index wins a tie.
    pub fn top(scores: Vec<Vec<f64>>, k: usize) -> Self {
        let best = |scores: &Vec<f64>| {
            let mut order: Vec<usize> = (0..scores.len()).collect();
            // Adding zero makes −0 tie with +0.
            order.sort_by(|&a, &b| (scores[b] + 0.0).total_cmp(&(scores[a] + 0.0)));
            order[..k.min(order.len())].to_vec()
        };
        Self { chosen: scores.iter().map(best).collect(), scores }
    }

    /// How far `other` is from being a right choice for `token`: by how much the best score that it leaves out exceeds
    /// the worst that it takes. Zero if it is right; infinite if it is no choice at all, or differs from a table's.
    pub fn shortfall(&self, token: usize, other: &[usize]) -> f64 {
        let (scores, mut ours, mut other) = (&self.scores[token], self.chosen[token].clone(), other.to_vec());
        ours.sort_unstable();
        other.sort_unstable();
        if scores.is_empty() {
            return if ours == other { 0.0 } else { f64::INFINITY };
        }
        let valid = other.is_sorted_by(|a, b| a < b) && other.iter().all(|&i| i < scores.len());
        if !valid || other.len() != ours.len() || scores.iter().any(|score| score.is_nan()) {
            return f64::INFINITY;
        }
        let worst_taken = other.iter().map(|&i| scores[i]).fold(f64::INFINITY, f64::min);
        let left_out = (0..scores.len()).filter(|i| other.binary_search(i).is_err());
        left_out.map(|i| scores[i] - worst_taken).fold(0.0, f64::max)
    }
}
