//! Known ways to get the router wrong.

use exl3_checkpoint::{Choice, Moe};
use exl3_oracle::{Rows, moe};

use super::problem::{Routing, without_experts};
use crate::problem::{Arithmetic, Fault};

pub fn of<'a>(routing: &'a Routing, actual: &'a [Rows]) -> Vec<Fault<'a>> {
    let block = &routing.moe;
    let with = |about: &str, moe: Moe| Fault::of_inputs(about, Routing { moe, ..routing.clone() }, actual);
    let bias = match &block.choice {
        Choice::Bias(bias) => Rows::from_tensor(bias),
        Choice::Hash(_) => Rows::zeros(1, block.gate.outputs),
    };
    let biased = move |p: &Rows| p.clone().plus(&bias.select(vec![0; p.count()]));
    let of_affinity = |about: &str, affinity: fn(f64) -> f64| {
        let biased = biased.clone();
        Fault::of_formula(about, routing, actual, move |arithmetic: Arithmetic| {
            let p = routing.logits(arithmetic).map_rows(|_, row| row.iter_mut().for_each(|it| *it = affinity(*it)));
            vec![biased(&p), arithmetic.wide().rows(moe::expert_weights(block, &p, &routing.followed(actual)))]
        })
    };
    let mut faults = vec![
        with("the routed scale is missing", Moe { routed_scale: 1.0, ..block.clone() }),
        with("the routed scale is applied twice", Moe { routed_scale: block.routed_scale.powi(2), ..block.clone() }),
        of_affinity("the affinity is a sigmoid", |logit| 1.0 / (1.0 + (-logit).exp())),
        of_affinity("the affinity lacks its square root", |logit| logit.max(0.0) + (-logit.abs()).exp().ln_1p()),
        Fault::of_formula("the weights are not normalised", routing, actual, move |arithmetic: Arithmetic| {
            let (p, chosen) = (moe::affinities(&routing.logits(arithmetic)), routing.followed(actual));
            let weights =
                chosen.iter().zip(p.iter()).flat_map(|(ids, p)| ids.iter().map(|&id| block.routed_scale * p[id]));
            vec![routing.scores(arithmetic), arithmetic.wide().rows(Rows::new(block.top_k, weights.collect()))]
        }),
    ];
    if matches!(block.choice, Choice::Bias(_)) {
        let choice = without_experts(1, block.gate.outputs, block.top_k).choice;
        faults.push(with("the bias is missing from the choice", Moe { choice, ..block.clone() }));
        faults.push(Fault::of_formula(
            "the bias goes into the weights",
            routing,
            actual,
            move |arithmetic: Arithmetic| {
                let p = arithmetic.single().rows(biased(&moe::affinities(&routing.logits(arithmetic))));
                let weights = moe::expert_weights(block, &p, &routing.followed(actual));
                vec![routing.scores(arithmetic), arithmetic.wide().rows(weights)]
            },
        ));
    }
    faults
}
