//! The DSpark drafter: context rows from the trunk, one pass over a block, and the Markov and confidence heads.
//!
//! An observer is shown stage s as layer `num_hidden_layers + 1 + s` of the trunk, whose head has the number between.

use exl3_checkpoint::{Attention, Config, Drafter, Weights};

use crate::norm::sigmoid;
use crate::rows::{add_scaled, vector};
use crate::{Observer, Precision, Rotary, Rounding, Rows, attention, hyper, linear, model, norm};

/// The number under which an observer is shown a stage.
pub fn layer_of(weights: &Weights, stage: usize) -> usize {
    weights.layers.len() + 1 + stage
}

/// The plain mean of each row's streams.
pub fn tap(config: &Config, streams: &Rows) -> Rows {
    Rows::build(streams.count(), config.hidden_size, |t, mean| {
        for stream in streams.row(t).chunks(config.hidden_size) {
            add_scaled(mean, 1.0 / config.hc_mult as f64, stream);
        }
    })
}

/// `h_t` for each token of a sequence: the taps of the streams that leave each target layer, side by side.
pub fn taps(
    weights: &Weights,
    drafter: &Drafter,
    tokens: &[u32],
    rounding: Rounding,
    observer: &mut dyn Observer,
) -> Rows {
    let (mut streams, mut taps) = (model::embed(weights, tokens), Vec::new());
    for index in 0..weights.layers.len() {
        streams = model::layer(weights, index, &streams, tokens, rounding, observer);
        if drafter.dspark.target_layer_ids.contains(&index) {
            taps.push(tap(&weights.config, &streams));
        }
    }
    Rows::join(&taps)
}

/// `μ_t = N(main_proj(h_t); main_norm)`. Neither the taps nor their product need be within fp16's range.
pub fn features(drafter: &Drafter, taps: &Rows, rounding: Rounding) -> Rows {
    let excess = |t: usize| taps.row(t).iter().fold(1.0, |most: f64, v| most.max(v.abs())).log2().floor().exp2();
    let within = taps.clone().map_rows(|t, row| row.iter_mut().for_each(|v| *v /= excess(t)));
    let projected = linear::apply_wide(&drafter.main_proj, &within, rounding);
    let projected = projected.map_rows(|t, row| row.iter_mut().for_each(|v| *v *= excess(t)));
    rounding.rows(norm::weighted(projected, &drafter.main_norm, drafter.config.rms_norm_eps))
}

/// `c^s_t = R_t N(wkv^s(μ_t); kv_norm^s)` for each stage, at consecutive positions.
pub fn context_rows(drafter: &Drafter, features: &Rows, first_position: usize, rounding: Rounding) -> Vec<Rows> {
    drafter.stages.iter().map(|stage| keys(&drafter.config, &stage.attn, features, first_position, rounding)).collect()
}

/// One stage's keys, be they of context rows or of a block.
pub fn keys(config: &Config, attn: &Attention, x: &Rows, first_position: usize, rounding: Rounding) -> Rows {
    let projected = linear::apply(&attn.wkv, x, rounding);
    attention::window_keys(config, &Rotary::window_only(config), &attn.kv_norm, projected, first_position, rounding)
}

/// What the block gives before any token is chosen, a row for each of its own.
pub struct Block {
    /// The collapsed streams, before the norm.
    pub z: Rows,
    /// `U`
    pub base_logits: Rows,
}

/// The block that starts with `anchor` at `position`. Each stage's `context` rows end at the position before.
pub fn block(
    weights: &Weights,
    drafter: &Drafter,
    context: &[Rows],
    (anchor, position): (u32, usize),
    rounding: Rounding,
    observer: &mut dyn Observer,
) -> Block {
    let (config, mut tokens) = (&drafter.config, vec![drafter.dspark.noise_token_id; drafter.dspark.block_size]);
    tokens[0] = anchor;
    let mut streams = model::embed(weights, &tokens);
    for (index, (stage, context)) in drafter.stages.iter().zip(context).enumerate() {
        let attend = |x: &Rows, _: &mut dyn Observer| attend(config, &stage.attn, x, context, position, rounding);
        let number = layer_of(weights, index);
        streams = model::layer_with(config, (number, stage), &streams, &tokens, attend, rounding, observer);
    }
    let z = hyper::collapse_for_head(config, &drafter.hc_head, &streams, Precision::F64);
    let normalised = norm::weighted(z.clone(), &drafter.norm, config.rms_norm_eps);
    Block { base_logits: linear::apply_wide(&weights.head, &normalised, rounding), z }
}

/// Every row sees the same keys: a whole window of context rows, and all the rows of the block.
pub fn attend(
    config: &Config,
    attn: &Attention,
    x: &Rows,
    context: &Rows,
    position: usize,
    rounding: Rounding,
) -> Rows {
    let (rotary, sinks) = (Rotary::window_only(config), vector(&attn.sink));
    let latent = attention::query_latent(config, attn, x, rounding);
    let queries = attention::queries(config, &rotary, linear::apply(&attn.wq_b, &latent, rounding), position, rounding);
    let own = keys(config, attn, x, position, rounding);
    let earlier = context.iter().skip(context.count() - position.min(config.sliding_window));
    let seen: Vec<&[f64]> = earlier.chain(own.iter()).collect();
    let heads = Rows::build(x.count(), queries.width(), |i, heads| {
        heads.copy_from_slice(&attention::attend(queries.row(i), &seen, &sinks, rounding));
        rotary.rotate(heads, config.head_dim, -((position + i) as i64));
        rounding.apply(heads);
    });
    attention::project_output(attn, &heads, rounding)
}

/// What the heads make of a block, a row for each of its own.
pub struct Proposal {
    /// `d₁ … d_B`
    pub tokens: Vec<u32>,
    /// `Λ`: the base logits plus the Markov term.
    pub logits: Rows,
    /// One column: the chance that each token is accepted, if all before it were.
    pub confidence: Rows,
}

/// `choose` gets each row's number and logits. Greedy drafts take [`model::greedy`] of them.
pub fn propose(
    drafter: &Drafter,
    block: &Block,
    anchor: u32,
    rounding: Rounding,
    mut choose: impl FnMut(usize, &[f64]) -> u32,
) -> Proposal {
    let (projection, mut before) = (vector(&drafter.confidence), anchor);
    let (mut tokens, mut logits, mut confidence) = (Vec::new(), block.base_logits.clone(), Vec::new());
    for (i, z) in block.z.iter().enumerate() {
        let e = rounding.rows(Rows::from_tensor(&drafter.markov_w1.rows(before as usize..before as usize + 1)));
        add_scaled(logits.row_mut(i), 1.0, linear::apply_wide(&drafter.markov_w2, &e, rounding).values());
        confidence.push(sigmoid(z.iter().chain(e.values()).zip(&projection).map(|(v, weight)| v * weight).sum()));
        before = choose(i, logits.row(i));
        tokens.push(before);
    }
    Proposal { tokens, logits, confidence: Rows::new(1, confidence) }
}
