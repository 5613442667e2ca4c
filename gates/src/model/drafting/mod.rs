//! The gates of drafting. A faulty drafter leaves the text right, and a faulty rollback seldom changes it, so neither
//! gate looks at text alone.

mod blocks;
pub mod chain;
mod kernels;
pub mod production;
pub mod speculation;

use std::collections::BTreeSet;

use exl3_checkpoint::{Config, Dspark, Weights};
use exl3_engine::{Draft, Engine, Output, Request, Settings};

use crate::harness::{Exam, Gate, Result};

pub const DRAFTER: Gate = Gate {
    name: "drafter",
    about: "DSpark's taps, context rows, block and heads: z, the base logits and confidence against the oracle",
    files: &["draft.cu", "attention.cu", "hyper.cu"],
    launches: |_| ["draft_tap", "draft_link", "draft_add"].map(String::from).into(),
    whole_model: false,
    checks: true,
    cases: |_| Ok(kernels::cases().into_iter().chain(blocks::cases()).collect()),
};

/// Two stages, which tap the first layer and the last.
fn with_drafter(trunk: Config) -> Config {
    let target_layer_ids = Vec::from_iter(BTreeSet::from([0, trunk.num_hidden_layers - 1]));
    Config {
        dspark: Some(Dspark { target_layer_ids, markov_rank: 16, stages: 2, ..Dspark::published(&trunk) }),
        ..trunk
    }
}

/// With no drafter, unless `change` asks for one.
fn load(exam: &Exam, weights: &Weights, change: impl FnOnce(&mut Settings)) -> Result<Engine> {
    super::load_with(exam, weights, 512, |settings| {
        settings.draft = Draft::Off;
        change(settings);
    })
}

/// Each request's prompt and output together, from which drafts can be made to order.
#[derive(Clone)]
struct Texts {
    texts: Vec<Vec<u32>>,
    vocabulary: u32,
}

impl Texts {
    fn of(engine: &Engine, requests: &[Request], outputs: &[Output]) -> Self {
        let texts = requests.iter().zip(outputs).map(|(request, output)| [request.prompt, &output.ids].concat());
        Self { texts: texts.collect(), vocabulary: engine.config().vocab_size as u32 }
    }

    fn find(&self, start: &[u32]) -> Option<usize> {
        self.texts.iter().position(|text| text.starts_with(start))
    }

    /// `checked` tokens to follow `start`, of which just the first `accepted` are the text's own.
    fn drafts(&self, start: &[u32], checked: usize, accepted: usize) -> Vec<u32> {
        let rest = self.find(start).map_or(&[][..], |text| &self.texts[text][start.len()..]);
        let draft = |index: usize| (rest.get(index).unwrap_or(&0) + u32::from(index >= accepted)) % self.vocabulary;
        (0..checked).map(draft).collect()
    }
}
