//! The engine's Markov and confidence heads by themselves, for a gate and for `lab check`.

use std::sync::{Arc, Mutex, mpsc};

use exl3_checkpoint::Drafter;
use exl3_engine::context::{Context, View};
use exl3_engine::draft::Proposal;
use exl3_engine::draft::chain::{Blocks, Chain};
use exl3_engine::observer::{Observation, Values};
use exl3_oracle::{Rows, drafter};

use crate::harness::Result;
use crate::harness::values::{stacked, upload_f32};

/// Each block's proposal and logits. `blocks` has the rows of one after another's, and each has one of `anchors`.
pub fn run(
    context: Context,
    weights: &Drafter,
    anchors: &[u32],
    blocks: &drafter::Block,
) -> Result<Vec<(Proposal, Rows)>> {
    let (sender, shown) = mpsc::channel();
    let context = context.observed_by(Some(Arc::new(Mutex::new(move |seen| drop(sender.send(seen))))));
    let (device, count, vocabulary) = (&context.device, anchors.len(), blocks.base_logits.width());
    let (chain, anchors) = (Chain::load(device, weights, count)?, device.upload(anchors)?);
    let (z, base_logits) = (upload_f32(device, &blocks.z)?, upload_f32(device, &blocks.base_logits)?);
    let on_device = Blocks {
        count,
        anchors: anchors.ptr(),
        z: View::new(z.ptr(), blocks.z.width()),
        base_logits: View::new(base_logits.ptr(), vocabulary),
    };
    let proposals = chain.proposals(&chain.forward(&context, on_device)?.read()?);
    let floats = |Observation { values, .. }| match values {
        Values::Floats(values) => Some(Rows::widen(vocabulary, &values)),
        Values::Integers(_) => None,
    };
    let links = Vec::from_iter(shown.try_iter().filter_map(floats));
    let logits = (0..count).map(|block| stacked(vocabulary, links.iter().map(|link| link.select([block]))));
    Ok(proposals.into_iter().zip(logits).collect())
}
