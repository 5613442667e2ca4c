//! What is done with a row of logits on the host: top-k, top-p and log-probabilities.

use std::cmp::Ordering;

use crate::ops::sample::Draw;

/// How the next token is chosen.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Sampling {
    /// The highest logit.
    Greedy,
    /// A draw from the softmax of the logits over the temperature.
    Seeded {
        /// Zero or more.
        temperature: f32,
        /// The noise depends only on this and on the position.
        seed: u64,
    },
}

/// Natural logarithms of probabilities, at temperature 1 and before top-k and top-p.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Score {
    /// Of the token that stands here.
    pub logprob: f32,
    /// The likeliest tokens with theirs, highest first.
    pub top: Vec<(u32, f32)>,
}

/// The higher logit first, and on a tie the lower id.
fn by_rank(logits: &[f32]) -> impl Fn(&u32, &u32) -> Ordering {
    |a, b| logits[*b as usize].total_cmp(&logits[*a as usize]).then(a.cmp(b))
}

/// The ids of the `count` highest logits, in no order.
fn highest(logits: &[f32], count: usize) -> Vec<u32> {
    let mut ids: Vec<u32> = (0..logits.len() as u32).collect();
    if count < ids.len() {
        ids.select_nth_unstable_by(count, by_rank(logits));
        ids.truncate(count);
    }
    ids
}

fn peak(logits: &[f32]) -> f32 {
    logits.iter().copied().fold(f32::NEG_INFINITY, f32::max)
}

impl Score {
    #[doc(hidden)]
    pub fn of(logits: &[f32], token: u32, alternatives: usize) -> Self {
        let peak = peak(logits);
        let log_total = logits.iter().map(|&logit| f64::from((logit - peak).exp())).sum::<f64>().ln();
        let logprob = |id: u32| (f64::from(logits[id as usize]) - f64::from(peak) - log_total) as f32;
        let mut top = highest(logits, alternatives);
        top.sort_unstable_by(by_rank(logits));
        Self { logprob: logprob(token), top: top.into_iter().map(|id| (id, logprob(id))).collect() }
    }
}

/// The token that `sample.cu` would draw if only the top k, and of those the top p, could win. `top_k` 0 means all.
pub fn draw_from_top(logits: &[f32], draw: Draw, top_k: usize, top_p: f32) -> u32 {
    let (peak, share) = (peak(logits), f64::from(top_p));
    let weigh = |id: u32| (id, f64::from(((logits[id as usize] - peak) / draw.temperature).exp()));
    let ids = highest(logits, if top_k == 0 { logits.len() } else { top_k });
    let mut candidates: Vec<(u32, f64)> = ids.into_iter().map(weigh).collect();
    let total: f64 = candidates.iter().map(|&(_, weight)| weight).sum();

    // All tokens below this together weigh less than what is cut, so few are left to sort.
    let least = (1.0 - share) * total / candidates.len() as f64;
    candidates.retain(|&(_, weight)| weight >= least);
    candidates.sort_unstable_by(|a, b| by_rank(logits)(&a.0, &b.0));
    let (mut held, mut best) = (0.0, (f64::NEG_INFINITY, 0));
    for (id, weight) in candidates {
        let value = f64::from(logits[id as usize]) + f64::from(draw.temperature) * draw.noise(id);
        if value > best.0 {
            best = (value, id);
        }
        held += weight;
        if held >= share * total {
            break;
        }
    }
    best.1
}
