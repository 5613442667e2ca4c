//! `lab check`: engine against oracle on a checkpoint's own weights, one layer at a time.
//!
//! The engine takes every token through the model. For each operation the oracle is given the very input that the engine
//! had, so an error shows where it is made; and it computes only a few positions, which makes a large model affordable.

mod attention;
mod drafter;
mod experts;
mod findings;
mod fit;
mod pass;
mod plan;
mod streams;

use exl3_checkpoint::{Tensor, Weights};
use exl3_device::Device;
use exl3_record::{Baseline, GateResult, Measurement, Scope, Status};

use self::findings::Findings;
pub use self::fit::Fit;
use self::pass::Pass;
pub use self::plan::{CheckPlan, MOST_TOKENS};
use self::streams::Streams;
use crate::harness::Result;

/// Runs the work of one part of the model, unless the check has ended, and reports it under a name.
type Part<'a> = &'a mut dyn FnMut(String, &mut dyn FnMut(&mut Findings) -> Result<()>) -> Result<()>;

/// Checks the token table, each layer, the head and the drafter, and hands each part's record to `report` as it is made.
///
/// After an overflow, a fault or a wrong choice there is nothing sound to go on from, and later parts are not run.
pub fn run(
    device: &Device,
    weights: &Weights,
    plan: &CheckPlan,
    report: &mut dyn FnMut(GateResult) -> Result<()>,
) -> Result<()> {
    let pass = Pass::new(device, &weights.config, plan)?;
    let (mut streams, mut ended_at) = (Streams::new(&pass)?, None);
    let mut part = |name: String, work: &mut dyn FnMut(&mut Findings) -> Result<()>| {
        let baseline = match &ended_at {
            Some(earlier) => Baseline::not_run(format!("the check ended at {earlier}")),
            None => {
                let (cases, is_whole) = Findings::of(&name, work)?;
                ended_at = cases.last().filter(|_| !is_whole).map(|case| case.name.clone());
                Baseline::from_cases(cases)
            }
        };
        report(GateResult { baseline, ..GateResult::new(name, Scope::Gate) })
    };

    part("embed".into(), &mut |findings| streams.embed(findings, weights))?;
    let (mut taps, tapped) = (Vec::new(), weights.drafter.as_ref().map_or(&[][..], |it| &it.dspark.target_layer_ids));
    for (index, layer) in weights.layers.iter().enumerate() {
        let name = |part: &str| format!("layers.{index}.{part}");
        part(format!("layers.{index}"), &mut |findings| {
            let x = streams.collapse(findings, &name("hc_attn"), &layer.hc_attn, &layer.attn_norm)?;
            streams.add(attention::check(&pass, findings, index, &layer.attn, &x)?)?;
            let x = streams.collapse(findings, &name("hc_ffn"), &layer.hc_ffn, &layer.ffn_norm)?;
            streams.add(experts::check(&pass, findings, index, &layer.ffn, &x)?)?;
            if tapped.contains(&index) {
                taps.push(streams.tap(findings, &name("tap"))?);
            }
            Ok(())
        })?;
        layer.tensors().iter().for_each(Tensor::release);
    }
    part("head".into(), &mut |findings| {
        streams.head(findings, &weights.hc_head, &weights.norm, &weights.head).map(drop)
    })?;
    weights.drafter.as_ref().map_or(Ok(()), |drafter| drafter::check(&pass, weights, drafter, &taps, &mut part))
}

/// The earliest operation that is not green.
pub fn first_divergence(parts: &[GateResult]) -> Option<&Measurement> {
    parts.iter().flat_map(|part| &part.baseline.cases).find(|case| case.status != Status::Green)
}
