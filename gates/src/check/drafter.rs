//! The drafter: its context rows for every token, and then one block after the last.

use exl3_checkpoint::{Drafter, Weights};
use exl3_device::Ptr;
use exl3_engine::cache::LayerCache;
use exl3_engine::context::{Context, View};
use exl3_engine::draft::context_rows::ContextRows;
use exl3_engine::draft::dspark::stage_cache;
use exl3_engine::model::Attention;
use exl3_engine::observer::Stage;
use exl3_oracle::{Rows, drafter, model};
use exl3_record::Reason;

use super::findings::{Findings, unbounded};
use super::pass::{Observed, Pass};
use super::streams::Streams;
use super::{Part, experts};
use crate::harness::values::{stacked, upload_f16, upload_f32};
use crate::harness::{Result, require};
use crate::model::drafting::chain;

/// One stage's context rows: on the device, and as they were written there.
struct StageContext {
    cache: LayerCache,
    rows: Rows,
}

/// `taps` are the engine's, of each target layer.
pub fn check(trunk: &Pass, weights: &Weights, drafter: &Drafter, taps: &[Observed], part: Part) -> Result<()> {
    let mut contexts = Vec::new();
    part("mtp.rows".into(), &mut |findings| context_rows(trunk, findings, drafter, taps).map(|made| contexts = made))?;

    let (plan, position) = (trunk.plan.of_block(drafter), trunk.plan.tokens.len());
    let pass = Pass::of_block(trunk.device, &drafter.config, &plan, position)?;
    let mut streams = Streams::new(&pass)?;
    for (index, stage) in drafter.stages.iter().enumerate() {
        let name = |part: &str| format!("mtp.{index}.{part}");
        part(format!("mtp.{index}"), &mut |findings| {
            if index == 0 {
                streams.embed(findings, weights)?;
            }
            let x = streams.collapse(findings, &name("hc_attn"), &stage.hc_attn, &stage.attn_norm)?.all();
            findings.begin(&name("attn"));
            let (StageContext { cache, rows }, input) = (&contexts[index], upload_f16(pass.device, &x)?);
            let attention = Attention::load(pass.device, &stage.attn, pass.config)?.for_blocks(x.count());
            let (output, _) = pass.run(&[], |context, step, _| {
                attention.forward(context, step, View::new(input.ptr(), x.width()), cache, View::new(Ptr::null(), 0))
            })?;
            findings.compare(&name("attn"), &output, &plan.positions, |rounding| {
                drafter::attend(pass.config, &stage.attn, &x, rows, position, rounding)
            })?;
            streams.add(output)?;
            let x = streams.collapse(findings, &name("hc_ffn"), &stage.hc_ffn, &stage.ffn_norm)?;
            streams.add(experts::check(&pass, findings, index, &stage.ffn, &x)?)
        })?;
    }
    part("mtp.heads".into(), &mut |findings| {
        let (z, base_logits) = streams.head(findings, &drafter.hc_head, &drafter.norm, &weights.head)?;
        chain(&pass, findings, drafter, &drafter::Block { z, base_logits })
    })
}

fn context_rows(
    pass: &Pass,
    findings: &mut Findings,
    weights: &Drafter,
    taps: &[Observed],
) -> Result<Vec<StageContext>> {
    findings.begin(&weights.main_proj.name);
    let (positions, taps) = (&pass.plan.positions, Rows::join(&Vec::from_iter(taps.iter().map(Observed::all))));
    let caches = weights.stages.iter().map(|_| stage_cache(pass.device, weights, 1)).collect::<Result<Vec<_>, _>>()?;
    let (engine, input) = (ContextRows::load(pass.device, weights)?, upload_f32(pass.device, &taps)?);
    let (output, mut shown) = pass.run(&[], |context, step, first| {
        engine.forward(context, step, View::new(input.ptr(), taps.width()).from_row(first), &caches)
    })?;
    let features = shown.take(Stage::Features);
    findings.compare(&weights.main_proj.name, &features, positions, |rounding| {
        drafter::features(weights, &taps.select(positions.iter().copied()), rounding)
    })?;

    let (features, width, mut contexts) = (features.at(positions), pass.config.head_dim, Vec::new());
    for (index, (stage, cache)) in weights.stages.iter().zip(caches).enumerate() {
        let rows = output.columns(index * width..(index + 1) * width);
        findings.compare(&format!("mtp.{index}.attn.context"), &rows, positions, |rounding| {
            let row = |(row, &position)| {
                drafter::keys(&weights.config, &stage.attn, &features.select([row]), position, rounding)
            };
            stacked(width, positions.iter().enumerate().map(row))
        })?;
        contexts.push(StageContext { cache, rows: rows.all() });
    }
    Ok(contexts)
}

/// The oracle follows the engine's tokens, each of which must be the highest of the engine's own logits.
fn chain(pass: &Pass, findings: &mut Findings, weights: &Drafter, block: &drafter::Block) -> Result<()> {
    let (Pass { device, plan, .. }, name) = (pass, &weights.markov_w2.name);
    findings.begin(name);
    let (proposal, logits) = chain::run(Context::new(device)?, weights, &plan.tokens[..1], block)?.remove(0);
    require(logits.values().iter().all(|logit| logit.is_finite()), Reason::Nan, || "a logit is not finite".into())?;
    let confidence_head = weights.confidence.name().trim_end_matches(".weight");
    findings.begin(confidence_head);
    require(proposal.tokens.len() == logits.count(), Reason::Nan, || "a confidence is not finite".into())?;
    findings.begin(name);
    let are_highest = logits.iter().map(model::greedy).eq(proposal.tokens.iter().copied());
    require(are_highest, Reason::Numeric, || "a drafted token is not the one with the highest logit".into())?;

    let oracle = |rounding| drafter::propose(weights, block, plan.tokens[0], rounding, |row, _| proposal.tokens[row]);
    let by_row = |rows: &Rows| Observed::new(plan.positions.iter().copied(), rows);
    findings
        .compare(name, &by_row(&logits), &plan.positions, |rounding| unbounded(oracle(rounding).logits, rounding))?;
    let confidence = Rows::widen(1, &proposal.confidence);
    findings.compare(confidence_head, &by_row(&confidence), &plan.positions, |rounding| {
        rounding.rows(oracle(rounding).confidence)
    })
}
