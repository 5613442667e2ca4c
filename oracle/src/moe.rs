//! The router and the experts.

use exl3_checkpoint::{Choice, Expert, Mlp, Moe};

use crate::norm::sigmoid;
use crate::rows::{add_scaled, vector};
use crate::{Decision, Observer, Rounding, Rows, Selection, Stage, linear};

/// `FFN_shared(x) + Σ_chosen ρ_e·FFN_e(x)`. `layer` is only passed on to the observer.
pub fn block(
    layer: usize,
    moe: &Moe,
    x: &Rows,
    tokens: &[u32],
    rounding: Rounding,
    observer: &mut dyn Observer,
) -> Rows {
    let affinities = affinities(&linear::apply_wide(&moe.gate, x, rounding));
    observer.stage(layer, Stage::Affinities, &affinities);
    let mut selection = choose(moe, &affinities, tokens);
    observer.decide(layer, Decision::Experts, &mut selection);
    let weights = expert_weights(moe, &affinities, &selection.chosen);
    observer.stage(layer, Stage::ExpertWeights, &weights);
    let routed = routed_sum(moe, x, &selection.chosen, &weights, rounding);
    observer.stage(layer, Stage::RoutedOut, &routed);
    match &moe.shared {
        Some(shared) => routed.plus(&mlp(shared, moe.swiglu_limit, x, rounding)),
        None => routed,
    }
}

/// `p_e = √(ln(1 + exp(logit_e)))`
pub fn affinities(logits: &Rows) -> Rows {
    let softplus = |v: f64| v.max(0.0) + (-v.abs()).exp().ln_1p();
    Rows::new(logits.width(), logits.values().iter().map(|&logit| softplus(logit).sqrt()).collect())
}

/// The tokens' rows of the hash table, or else the largest `p_e + bias_e`.
pub fn choose(moe: &Moe, affinities: &Rows, tokens: &[u32]) -> Selection {
    match &moe.choice {
        Choice::Hash(table) => {
            let row = |&token: &u32| {
                let ids = table.rows(token as usize..token as usize + 1).to_vec::<i64>();
                ids.into_iter().map(|id| id as usize).collect()
            };
            Selection { scores: vec![Vec::new(); tokens.len()], chosen: tokens.iter().map(row).collect() }
        }
        Choice::Bias(bias) => {
            let bias = vector(bias);
            let biased = affinities.iter().map(|p| p.iter().zip(&bias).map(|(p, bias)| p + bias).collect());
            Selection::top(biased.collect(), moe.top_k)
        }
    }
}

/// `ρ_e = routed_scale · p_e / Σ_chosen p`, in the order of `chosen`.
pub fn expert_weights(moe: &Moe, affinities: &Rows, chosen: &[Vec<usize>]) -> Rows {
    Rows::build(chosen.len(), moe.top_k, |t, weights| {
        let p = affinities.row(t);
        let total: f64 = chosen[t].iter().map(|&e| p[e]).sum();
        for (slot, weight) in weights.iter_mut().enumerate() {
            *weight = moe.routed_scale * p[chosen[t][slot]] / total;
        }
    })
}

/// `Σ_chosen ρ_e·FFN_e(x)`, not rounded. An expert named twice counts twice, and one never named is not read.
pub fn routed_sum(moe: &Moe, x: &Rows, chosen: &[Vec<usize>], weights: &Rows, rounding: Rounding) -> Rows {
    weighted_sum(&moe.experts, x, chosen, weights, |rank, x| mlp(rank, moe.swiglu_limit, x, rounding))
}

/// [`routed_sum`] for any `ffn`, which gives one rank's output for the rows that chose its expert.
pub fn weighted_sum(
    experts: &[Expert],
    x: &Rows,
    chosen: &[Vec<usize>],
    weights: &Rows,
    ffn: impl Fn(&Mlp, &Rows) -> Rows,
) -> Rows {
    let mut assigned = vec![Vec::new(); experts.len()];
    for (t, experts) in chosen.iter().enumerate() {
        for (slot, &expert) in experts.iter().enumerate() {
            assigned[expert].push((t, weights.row(t)[slot]));
        }
    }
    let mut sum = Rows::zeros(x.count(), x.width());
    for (expert, assigned) in experts.iter().zip(assigned).filter(|(_, assigned)| !assigned.is_empty()) {
        let inputs = x.select(assigned.iter().map(|&(t, _)| t));
        for rank in &expert.ranks {
            let outputs = ffn(rank, &inputs);
            for (&(t, weight), output) in assigned.iter().zip(outputs.iter()) {
                add_scaled(sum.row_mut(t), weight, output);
            }
        }
    }
    sum
}

/// `FFN(x) = w2(intermediate)`
pub fn mlp(mlp: &Mlp, limit: f64, x: &Rows, rounding: Rounding) -> Rows {
    linear::apply(&mlp.w2, &intermediate(mlp, limit, x, rounding), rounding)
}

pub fn intermediate(mlp: &Mlp, limit: f64, x: &Rows, rounding: Rounding) -> Rows {
    let (gate, up) = (linear::apply(&mlp.w1, x, rounding), linear::apply(&mlp.w3, x, rounding));
    rounding.rows(gate.map_rows(|t, gate| {
        gate.iter_mut().zip(up.row(t)).for_each(|(gate, &up)| *gate = swiglu(*gate, up, limit));
    }))
}

/// `silu(min(gate, limit)) · clamp(up, −limit, limit)`. A limit of zero means none.
pub fn swiglu(gate: f64, up: f64, limit: f64) -> f64 {
    let limit = if limit == 0.0 { f64::INFINITY } else { limit };
    let gate = gate.clamp(f64::NEG_INFINITY, limit);
    gate * sigmoid(gate) * up.clamp(-limit, limit)
}
