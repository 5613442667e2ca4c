//! Scores the compressed entries for each token, so that attention takes only the best.

use exl3_checkpoint::{Config, Indexer};
use rayon::prelude::*;

use crate::products::dots;
use crate::rows::add_scaled;
use crate::{Rotary, Rounding, Rows, Selection, linear};

/// `q'_h = R_t (slice h of wq_b(r))`, from attention's query latent `r`.
pub fn queries(config: &Config, indexer: &Indexer, latent: &Rows, first_position: usize, rounding: Rounding) -> Rows {
    let rotary = Rotary::compressed(config);
    linear::apply(&indexer.wq_b, latent, rounding).map_rows(|t, heads| {
        rotary.rotate(heads, config.index_head_dim, (first_position + t) as i64);
        rounding.apply(heads);
    })
}

/// One token's `Σ_h weight_h · max(0, q'_h·κ) / √(width · heads)`, for each of `keys`.
pub fn scores(queries: &[f64], weights: &[f64], keys: &[&[f64]], rounding: Rounding) -> Vec<f64> {
    let heads: Vec<&[f64]> = queries.chunks(queries.len() / weights.len()).collect();
    let mut products = vec![0.0; heads.len() * keys.len()];
    dots(&heads, keys, &mut products, rounding.sums);
    rounding.apply(&mut products);
    // Unlike `max`, this lets a NaN through.
    products.iter_mut().filter(|product| **product < 0.0).for_each(|product| *product = 0.0);
    let mut scores = vec![0.0; keys.len()];
    for (h, weight) in weights.iter().enumerate() {
        add_scaled(&mut scores, weight / (queries.len() as f64).sqrt(), &products[h * keys.len()..][..keys.len()]);
        rounding.apply(&mut scores);
    }
    scores
}

/// The `index_topk` best entries for each token. `keys` start at entry 0, and position t sees `(t + 1) / ratio` of them.
pub fn choose(
    config: &Config,
    ratio: usize,
    queries: &Rows,
    weights: &Rows,
    keys: &Rows,
    first_position: usize,
) -> Selection {
    let keys: Vec<&[f64]> = keys.iter().collect();
    let visible = |t: usize| &keys[..(first_position + t + 1) / ratio];
    let token = |t: usize| scores(queries.row(t), weights.row(t), visible(t), Rounding::EXACT);
    Selection::top((0..queries.count()).into_par_iter().map(token).collect(), config.index_topk)
}
