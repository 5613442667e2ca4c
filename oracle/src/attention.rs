//! Attention over a sliding window and compressed entries. A key is also the value, for every head.

use exl3_checkpoint::{Attention, Config, Tensor};

use crate::products::dots;
use crate::rows::{add_scaled, vector};
use crate::{Decision, Observer, Rotary, Rounding, Rows, Stage, compressor, indexer, linear, norm};

/// Layer `layer`'s attention for a sequence whose inputs, from position 0, are `x`.
pub fn block(
    config: &Config,
    layer: usize,
    attn: &Attention,
    x: &Rows,
    rounding: Rounding,
    observer: &mut dyn Observer,
) -> Rows {
    let rotary = Rotary::for_layer(config, layer);
    let latent = query_latent(config, attn, x, rounding);
    observer.stage(layer, Stage::QueryLatent, &latent);
    let queries = queries(config, &rotary, linear::apply(&attn.wq_b, &latent, rounding), 0, rounding);
    observer.stage(layer, Stage::Queries, &queries);
    let window = window_keys(config, &rotary, &attn.kv_norm, linear::apply(&attn.wkv, x, rounding), 0, rounding);
    observer.stage(layer, Stage::WindowKeys, &window);

    let (mut entries, mut chosen) = (Rows::zeros(0, config.head_dim), vec![Vec::new(); x.count()]);
    if let Some(compressor) = &attn.compressor {
        entries = compressor::compress(config, compressor, x, rounding);
        observer.stage(layer, Stage::Entries, &entries);
        chosen = (0..x.count()).map(|t| (0..(t + 1) / compressor.ratio).collect()).collect();
    }
    if let Some(indexer) = &attn.indexer {
        let keys = compressor::compress(config, &indexer.compressor, x, rounding);
        observer.stage(layer, Stage::IndexerKeys, &keys);
        let queries = indexer::queries(config, indexer, &latent, 0, rounding);
        observer.stage(layer, Stage::IndexerQueries, &queries);
        let weights = linear::apply(&indexer.weights_proj, x, rounding);
        observer.stage(layer, Stage::IndexerWeights, &weights);
        let mut selection = indexer::choose(config, indexer.compressor.ratio, &queries, &weights, &keys, 0);
        observer.decide(layer, Decision::Entries, &mut selection);
        chosen = selection.chosen;
    }

    let keys = Keys { window: &window, entries: &entries, chosen: &chosen };
    let heads = heads(config, &rotary, &attn.sink, &queries, &keys, 0, rounding);
    observer.stage(layer, Stage::Heads, &heads);
    project_output(attn, &heads, rounding)
}

/// `r = N(wq_a(x); q_norm)`
pub fn query_latent(config: &Config, attn: &Attention, x: &Rows, rounding: Rounding) -> Rows {
    rounding.rows(norm::weighted(linear::apply(&attn.wq_a, x, rounding), &attn.q_norm, config.rms_norm_eps))
}

/// `q_h = R_t N(slice h)`, from the output of `wq_b`.
pub fn queries(config: &Config, rotary: &Rotary, projected: Rows, first_position: usize, rounding: Rounding) -> Rows {
    projected.map_rows(|t, heads| {
        heads.chunks_mut(config.head_dim).for_each(|head| norm::normalise(head, config.rms_norm_eps));
        rotary.rotate(heads, config.head_dim, (first_position + t) as i64);
        rounding.apply(heads);
    })
}

/// `k_t = R_t N(row; kv_norm)`, from the output of `wkv`.
pub fn window_keys(
    config: &Config,
    rotary: &Rotary,
    kv_norm: &Tensor,
    projected: Rows,
    first_position: usize,
    rounding: Rounding,
) -> Rows {
    norm::weighted(projected, kv_norm, config.rms_norm_eps).map_rows(|t, key| {
        rotary.rotate(key, config.head_dim, (first_position + t) as i64);
        rounding.apply(key);
    })
}

/// What a run of queries may attend to.
pub struct Keys<'a> {
    /// Keys of consecutive positions, the last being the last query's. They reach back a window, or to position 0.
    pub window: &'a Rows,
    pub entries: &'a Rows,
    /// For each query, its rows of `entries`.
    pub chosen: &'a [Vec<usize>],
}

/// `o_h` for queries at consecutive positions: attended, turned back by the query's position, and rounded.
pub fn heads(
    config: &Config,
    rotary: &Rotary,
    sink: &Tensor,
    queries: &Rows,
    keys: &Keys,
    first_position: usize,
    rounding: Rounding,
) -> Rows {
    let sinks = vector(sink);
    let earlier = keys.window.count() - queries.count();
    assert!(
        (first_position.min(config.sliding_window - 1)..=first_position).contains(&earlier),
        "{earlier} earlier keys"
    );
    Rows::build(queries.count(), queries.width(), |t, heads| {
        let end = earlier + t + 1;
        let window = (end.saturating_sub(config.sliding_window)..end).map(|u| keys.window.row(u));
        let seen: Vec<&[f64]> = window.chain(keys.chosen[t].iter().map(|&j| keys.entries.row(j))).collect();
        heads.copy_from_slice(&attend(queries.row(t), &seen, &sinks, rounding));
        rotary.rotate(heads, config.head_dim, -((first_position + t) as i64));
        rounding.apply(heads);
    })
}

/// One token's `Σ_v e_hv·v / (exp(sink_h) + Σ_v e_hv)`, with `e_hv = exp(q_h·v / √width)`.
/// The only values stored are the weights `e`, relative to the largest or to their sum.
pub fn attend(queries: &[f64], keys: &[&[f64]], sinks: &[f64], rounding: Rounding) -> Vec<f64> {
    let width = queries.len() / sinks.len();
    let mut scores = vec![0.0; sinks.len() * keys.len()];
    dots(&queries.chunks(width).collect::<Vec<_>>(), keys, &mut scores, rounding.sums);
    scores.iter_mut().for_each(|score| *score /= (width as f64).sqrt());
    let mut heads = vec![0.0; queries.len()];
    for ((head, scores), sink) in heads.chunks_mut(width).zip(scores.chunks(keys.len())).zip(sinks) {
        let largest = scores.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        let weights: Vec<f64> = scores.iter().map(|score| (score - largest).exp()).collect();
        let total = weights.iter().fold((sink - largest).exp(), |total, weight| total + weight);
        let (before, after) = if rounding.of_normalised_weights { (total, 1.0) } else { (1.0, total) };
        for (weight, key) in weights.iter().zip(keys) {
            add_scaled(head, rounding.value(weight / before), key);
            rounding.sums.apply(head);
        }
        head.iter_mut().for_each(|v| *v /= after);
    }
    heads
}

/// `wo_b(A₀·O₀ ‖ A₁·O₁ ‖ …)`, where `O_g` is the g-th run of heads.
pub fn project_output(attn: &Attention, heads: &Rows, rounding: Rounding) -> Rows {
    let width = heads.width() / attn.wo_a.len();
    let groups = attn.wo_a.iter().enumerate();
    let groups = groups.map(|(g, wo_a)| linear::apply(wo_a, &heads.columns(g * width..(g + 1) * width), rounding));
    linear::apply(&attn.wo_b, &Rows::join(&groups.collect::<Vec<_>>()), rounding)
}
