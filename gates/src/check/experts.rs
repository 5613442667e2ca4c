//! One layer's expert block: the router, some experts one by one, and the block as it was routed.

use std::collections::BTreeSet;

use exl3_checkpoint::{Mlp, Moe};
use exl3_engine::context::{Context, View};
use exl3_engine::model::ExpertBlock;
use exl3_engine::observer::Stage;
use exl3_oracle::{Rounding, Rows, moe};

use super::findings::{Findings, unbounded, wide};
use super::pass::{Observed, Pass, Shown};
use crate::harness::Result;
use crate::harness::values::upload_f16;

/// The oracle's time goes into decoding experts, so the block is compared at positions that take no more than these.
const ROUTED_EXPERTS: usize = 16;

/// Returns the engine's output.
pub fn check(pass: &Pass, findings: &mut Findings, layer: usize, weights: &Moe, x: &Observed) -> Result<Observed> {
    let (Pass { device, config, plan, .. }, name) = (pass, weights.gate.name.trim_end_matches(".gate"));
    findings.begin(name);
    let (block, input) = (ExpertBlock::load(device, weights)?, upload_f16(device, &x.all())?);
    let rows = View::new(input.ptr(), config.hidden_size);
    let (output, mut shown) =
        pass.run(&[], |context, step, first| block.forward(context, step, rows.from_row(first)))?;
    let (ids, shares) = router(pass, findings, weights, x, &mut shown)?;
    let chosen = |position: usize| ids.ids(position, weights.top_k).unwrap_or_default();

    let (context, last) = (Context::new(device)?, plan.tokens.len() - 1);
    let evenly = vec![1.0 / weights.top_k as f32; weights.top_k];
    for &expert in &plan.experts[layer] {
        let name = format!("{name}.experts.{expert}");
        findings.begin(&name);
        // A token that takes the expert gives it an input of the kind that it was made for.
        let position = (0..last).rfind(|&position| chosen(position).contains(&expert)).unwrap_or(last);
        let (only, shares) = (device.upload(&vec![expert as u32; weights.top_k])?, device.upload(&evenly)?);
        let actual = block.experts.forward(&context, rows.from_row(position).start, 1, only.ptr(), shares.ptr())?;
        let actual = Observed::new([position], &Rows::widen(config.hidden_size, &actual.read()?));
        findings.compare(&name, &actual, &[position], |rounding| {
            oracle(weights, &x.at(&[position]), &[vec![expert]], &Rows::new(1, vec![1.0]), rounding)
        })?;
    }

    // The last two are of the decoding step and of the prefill.
    let (mut positions, mut taken) = (Vec::new(), BTreeSet::new());
    for &position in plan.positions.iter().rev() {
        taken.extend(chosen(position));
        if positions.len() < 2 || taken.len() <= ROUTED_EXPERTS {
            positions.insert(0, position);
        }
    }
    let routing: Vec<_> = positions.iter().copied().map(chosen).collect();
    findings.compare(name, &output, &positions, |rounding| {
        oracle(weights, &x.at(&positions), &routing, &shares.at(&positions), rounding)
    })?;
    Ok(output)
}

/// Returns the engine's expert ids and their weights.
fn router(
    pass: &Pass,
    findings: &mut Findings,
    weights: &Moe,
    x: &Observed,
    shown: &mut Shown,
) -> Result<(Observed, Observed)> {
    let (positions, name) = (&pass.plan.positions, &weights.gate.name);
    let [logits, ids, shares] = [Stage::RouterLogits, Stage::ExpertIds, Stage::ExpertWeights].map(|it| shown.take(it));
    findings.compare(name, &logits, positions, |rounding| wide(&weights.gate, &x.at(positions), rounding))?;

    let affinities = |rounding| moe::affinities(&unbounded(logits.at(positions), rounding));
    let tokens: Vec<u32> = positions.iter().map(|&position| pass.plan.tokens[position]).collect();
    let chosen: Vec<_> = positions.iter().filter_map(|&position| ids.ids(position, weights.top_k)).collect();
    findings.choices(&format!("{name}.choice"), &chosen, |it| moe::choose(weights, &affinities(it), &tokens))?;
    // Nothing between the logits and the weights is stored in fp16.
    let expected = moe::expert_weights(weights, &affinities(Rounding::EXACT), &chosen);
    findings.compare(&format!("{name}.weights"), &shares, positions, |_| expected.clone())?;
    Ok((ids, shares))
}

/// As the oracle's own block, except that an expert's output may pass fp16's range.
fn oracle(weights: &Moe, x: &Rows, chosen: &[Vec<usize>], shares: &Rows, rounding: Rounding) -> Rows {
    let apply = |mlp: &Mlp| wide(&mlp.w2, &moe::intermediate(mlp, weights.swiglu_limit, x, rounding), rounding);
    let mut sum = weights.shared.as_ref().map_or_else(|| Rows::zeros(x.count(), x.width()), apply);
    for &expert in BTreeSet::from_iter(chosen.iter().flatten()) {
        for output in weights.experts[expert].ranks.iter().map(apply) {
            sum = sum.map_rows(|token, sum| {
                for (_, share) in chosen[token].iter().zip(shares.row(token)).filter(|&(&id, _)| id == expert) {
                    sum.iter_mut().zip(output.row(token)).for_each(|(sum, value)| *sum += share * value);
                }
            });
        }
    }
    sum
}
