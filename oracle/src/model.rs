//! The whole model, a layer at a time over the whole sequence.

use exl3_checkpoint::{Config, Layer, Weights};

use crate::{Observer, Precision, Rounding, Rows, Selection, Stage, attention, hyper, linear, moe, norm};

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum PromptError {
    #[error("the prompt is empty")]
    Empty,
    #[error("token id {id} at position {position} is past the vocabulary of {vocabulary}")]
    UnknownToken { id: u32, position: usize, vocabulary: usize },
    #[error("a context of {tokens} tokens is past the model's limit of {limit} (`max_position_embeddings`)")]
    TooLong { tokens: usize, limit: usize },
}

/// The logits at positions `first_logits..` of a sequence that starts at position 0.
pub fn forward(
    weights: &Weights,
    tokens: &[u32],
    first_logits: usize,
    rounding: Rounding,
    observer: &mut dyn Observer,
) -> Result<Rows, PromptError> {
    check(&weights.config, tokens)?;
    let mut streams = embed(weights, tokens);
    for index in 0..weights.layers.len() {
        streams = layer(weights, index, &streams, tokens, rounding, observer);
    }
    Ok(head(weights, &streams.select(first_logits..tokens.len()), rounding))
}

fn check(config: &Config, tokens: &[u32]) -> Result<(), PromptError> {
    let (vocabulary, limit) = (config.vocab_size, config.max_position_embeddings);
    match tokens.iter().position(|&id| id as usize >= vocabulary) {
        Some(position) => Err(PromptError::UnknownToken { id: tokens[position], position, vocabulary }),
        None if tokens.is_empty() => Err(PromptError::Empty),
        None if tokens.len() > limit => Err(PromptError::TooLong { tokens: tokens.len(), limit }),
        None => Ok(()),
    }
}

/// Every stream starts as the token's embedding.
pub fn embed(weights: &Weights, tokens: &[u32]) -> Rows {
    let hidden = weights.config.hidden_size;
    Rows::build(tokens.len(), weights.config.hc_mult * hidden, |t, streams| {
        let embedding = Rows::from_tensor(&weights.embed.rows(tokens[t] as usize..tokens[t] as usize + 1));
        streams.chunks_mut(hidden).for_each(|stream| stream.copy_from_slice(embedding.values()));
    })
}

/// The streams after layer `index`. No other layer's weights are read.
pub fn layer(
    weights: &Weights,
    index: usize,
    streams: &Rows,
    tokens: &[u32],
    rounding: Rounding,
    observer: &mut dyn Observer,
) -> Rows {
    let (config, layer) = (&weights.config, &weights.layers[index]);
    let attend =
        |x: &Rows, observer: &mut dyn Observer| attention::block(config, index, &layer.attn, x, rounding, observer);
    layer_with(config, (index, layer), streams, tokens, attend, rounding, observer)
}

/// A layer of the trunk or a stage of the drafter, which differ only in what they `attend` to.
pub(crate) fn layer_with(
    config: &Config,
    (index, layer): (usize, &Layer),
    streams: &Rows,
    tokens: &[u32],
    attend: impl FnOnce(&Rows, &mut dyn Observer) -> Rows,
    rounding: Rounding,
    observer: &mut dyn Observer,
) -> Rows {
    observer.stage(index, Stage::LayerIn, streams);

    let split = hyper::split(config, &layer.hc_attn, streams, Precision::F64);
    let x = rounding.rows(norm::weighted(split.collapsed, &layer.attn_norm, config.rms_norm_eps));
    observer.stage(index, Stage::AttentionIn, &x);
    let y = attend(&x, observer);
    observer.stage(index, Stage::AttentionOut, &y);
    let streams = hyper::merge(&split.post, &split.comb, streams, &y, Precision::F64);
    observer.stage(index, Stage::StreamsAfterAttention, &streams);

    let split = hyper::split(config, &layer.hc_ffn, &streams, Precision::F64);
    let x = rounding.rows(norm::weighted(split.collapsed, &layer.ffn_norm, config.rms_norm_eps));
    observer.stage(index, Stage::FfnIn, &x);
    let y = moe::block(index, &layer.ffn, &x, tokens, rounding, observer);
    observer.stage(index, Stage::FfnOut, &y);
    let streams = hyper::merge(&split.post, &split.comb, &streams, &y, Precision::F64);
    observer.stage(index, Stage::LayerOut, &streams);
    streams
}

/// The logits, not rounded, from the last layer's streams.
pub fn head(weights: &Weights, streams: &Rows, rounding: Rounding) -> Rows {
    let z = hyper::collapse_for_head(&weights.config, &weights.hc_head, streams, Precision::F64);
    linear::apply_wide(&weights.head, &norm::weighted(z, &weights.norm, weights.config.rms_norm_eps), rounding)
}

/// The token with the largest logit; the lowest id in a tie.
pub fn greedy(logits: &[f64]) -> u32 {
    Selection::top(vec![logits.to_vec()], 1).chosen[0][0] as u32
}

/// Generates up to `max_tokens` ids, computing the whole sequence again for each. `choose` gets every step's logits,
/// and is [`greedy`] for greedy generation. EOS ends it and is not returned; so does the model's context limit.
pub fn generate(
    weights: &Weights,
    prompt: &[u32],
    max_tokens: usize,
    mut choose: impl FnMut(&[f64]) -> u32,
) -> Result<Vec<u32>, PromptError> {
    check(&weights.config, prompt)?;
    let mut tokens = prompt.to_vec();
    while tokens.len() - prompt.len() < max_tokens && tokens.len() <= weights.config.max_position_embeddings {
        match choose(forward(weights, &tokens, tokens.len() - 1, Rounding::EXACT, &mut ())?.values()) {
            id if id == weights.config.eos_token_id => break,
            id => tokens.push(id),
        }
    }
    Ok(tokens.split_off(prompt.len()))
}
