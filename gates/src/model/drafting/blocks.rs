//! The whole drafter under the scheduler. It drafts in every round, but the trunk is given scripted tokens, so that
//! context rows are both kept and rolled back.

use std::sync::{Arc, Mutex, mpsc};

use exl3_checkpoint::random::{Format, Formats, Random};
use exl3_checkpoint::{Config, Dtype, Weights};
use exl3_engine::cache::{PAGE_TOKENS, ROLLBACK_TOKENS, Ring};
use exl3_engine::context::Context;
use exl3_engine::draft::Proposal;
use exl3_engine::draft::dspark::Dspark;
use exl3_engine::drafter::{Anchored, Drafter};
use exl3_engine::model::{Follower, Model};
use exl3_engine::observer::{Observation, Stage, Values};
use exl3_engine::step::Step;
use exl3_engine::stepper::Stepper;
use exl3_engine::{Engine, Request};
use exl3_oracle::{Rounding, Rows, drafter};
use exl3_record::Reason;

use super::super::{SEQUENCES, formats, generate, small_config, tokens};
use super::{Texts, load, with_drafter};
use crate::harness::values::stacked;
use crate::harness::{Case, Exam, Expected, Result, require};
use crate::operations::gemm::MCG_3;

const BLOCK: usize = 5;

pub fn cases() -> Vec<Case> {
    vec![
        Case::new("three-layers", |exam| alone(exam, weights(exam, 3, 30, MCG_3))),
        Case::new("taps-past-fp16", |exam| alone(exam, with_large_embeddings(exam))),
        Case::new("mxfp4-experts", |exam| alone(exam, weights(exam, 1, 30, Format::Mxfp4))),
        Case::new("384-wide", |exam| {
            let trunk = Config { n_routed_experts: 2, hidden_size: 384, ..small_config().with_layers(&[0]) };
            alone(exam, weights_of(exam, trunk, MCG_3))
        }),
        Case::new("batch-past-the-window", batch),
        Case::new("reused-prefix", reused_prefix),
    ]
}

/// Every token takes every expert and no layer has an indexer, so that no choice can be near a tie.
fn weights(exam: &Exam, layers: usize, sliding_window: usize, experts: Format) -> Weights {
    let trunk = Config { n_routed_experts: 2, sliding_window, ..small_config().with_layers(&vec![0; layers]) };
    weights_of(exam, trunk, experts)
}

fn weights_of(exam: &Exam, trunk: Config, experts: Format) -> Weights {
    let (config, mut random) = (with_drafter(trunk), Random::new(exam.seed));
    let drafter = config.dspark.as_ref().map(|it| random.drafter(&config, it, &Formats { experts, ..formats(MCG_3) }));
    Weights { drafter, ..random.weights(&config, &formats(MCG_3)) }
}

fn with_large_embeddings(exam: &Exam) -> Weights {
    let weights = weights(exam, 1, 30, MCG_3);
    let embed = Random::new(exam.seed).floats("embed.weight", Dtype::Bf16, weights.embed.shape(), 0.0, 1e6);
    Weights { embed, ..weights }
}

/// A sequence's tokens, the anchor last, and what the drafter made of them.
type Drafted = (Vec<u32>, Proposal);

struct Watched {
    dspark: Dspark,
    texts: Texts,
    /// One message for each pass.
    passes: mpsc::Sender<Vec<Drafted>>,
}

impl Drafter for Watched {
    fn propose(
        &mut self,
        stepper: &mut Stepper,
        model: &Model,
        sequences: &[Anchored],
        _room: usize,
    ) -> exl3_engine::Result<Vec<Vec<u32>>> {
        let proposals = self.dspark.propose(stepper, model, &Vec::from_iter(sequences))?;
        self.passes.send(sequences.iter().map(|it| it.tokens.to_vec()).zip(proposals).collect()).ok();
        let script = |tokens: &[u32]| match tokens.len() {
            8 => self.texts.drafts(tokens, ROLLBACK_TOKENS, 0),
            9 => self.texts.drafts(tokens, 3, 2),
            _ => Vec::new(),
        };
        Ok(sequences.iter().map(|sequence| script(sequence.tokens)).collect())
    }

    fn follow<'a>(&'a self, context: &'a Context, step: &'a Step) -> Option<Follower<'a>> {
        Some(self.dspark.follow(context, step))
    }

    fn rings(&self) -> Vec<&Ring> {
        self.dspark.rings()
    }
}

/// The drafter is loaded as from a checkpoint, and the oracle keeps the weights as they were drawn.
fn watch(exam: &Exam, engine: &mut Engine, weights: &Weights, texts: &Texts) -> Result<mpsc::Receiver<Vec<Drafted>>> {
    let loaded = Weights::from_tensors(&weights.config, weights.tensors())?;
    let dspark = Dspark::load(&exam.device, drafter_of(&loaded), loaded.layers.len(), SEQUENCES)?;
    let (passes, received) = mpsc::channel();
    engine.set_drafter(Some(Box::new(Watched { dspark, texts: texts.clone(), passes })));
    Ok(received)
}

fn drafter_of(weights: &Weights) -> &exl3_checkpoint::Drafter {
    weights.drafter.as_ref().expect("the model has a drafter")
}

fn observe(engine: &mut Engine) -> mpsc::Receiver<(Stage, Rows)> {
    let (sender, shown) = mpsc::channel();
    engine.set_observer(Some(Arc::new(Mutex::new(move |Observation { stage, width, values, .. }| {
        if let (Stage::BlockSums | Stage::BaseLogits, Values::Floats(values)) = (stage, values) {
            sender.send((stage, Rows::widen(width, &values))).ok();
        }
    }))));
    shown
}

/// Two blocks, the first with a single context row.
fn alone(exam: &mut Exam, weights: Weights) -> Result<()> {
    let (mut engine, prompt) = (load(exam, &weights, |_| {})?, tokens(exam, &weights.config, 1));
    let no_texts = Texts::of(&engine, &[], &[]);
    let (passes, shown) = (watch(exam, &mut engine, &weights, &no_texts)?, observe(&mut engine));
    generate(&mut engine, &[Request::new(&prompt, 3)], |_| {})?;
    compare(exam, &weights, &Vec::from_iter(passes.try_iter()), shown.try_iter().collect())
}

/// The first request ends early, and the other then has a new place in the batch. That one rolls back as far as can be,
/// has two drafts accepted, and drafts once more.
fn batch(exam: &mut Exam) -> Result<()> {
    let weights = weights(exam, 1, 6, MCG_3);
    let prompts = [2, 7].map(|length| tokens(exam, &weights.config, length));
    let requests = [Request::new(&prompts[0], 2), Request::new(&prompts[1], 6)];
    let mut engine = load(exam, &weights, |_| {})?;
    let plain = generate(&mut engine, &requests, |_| {})?;
    let texts = Texts::of(&engine, &requests, &plain);

    let (passes, shown) = (watch(exam, &mut engine, &weights, &texts)?, observe(&mut engine));
    generate(&mut engine, &requests, |_| {})?;
    let observed = Vec::from_iter(passes.try_iter());
    compare(exam, &weights, &observed, shown.try_iter().collect())?;

    // An observer turns off the arena and the graphs.
    engine.set_observer(None);
    generate(&mut engine, &requests, |_| {})?;
    let bits = |(_, proposal): &Drafted| {
        (proposal.tokens.clone(), Vec::from_iter(proposal.confidence.iter().map(|it| it.to_bits())))
    };
    let [unobserved, observed] =
        [passes.try_iter().collect(), observed].map(|it| Vec::from_iter(it.iter().flatten().map(bits)));
    exam.same("the bits of the proposals with no observer", &unobserved, &observed)
}

/// Most of the block's context rows come from a snapshot, after another sequence has overwritten them in the rings.
fn reused_prefix(exam: &mut Exam) -> Result<()> {
    let weights = weights(exam, 1, 30, MCG_3);
    let mut engine = load(exam, &weights, |settings| settings.snapshot_bytes = 1 << 20)?;
    let no_texts = Texts::of(&engine, &[], &[]);
    let (passes, shown) = (watch(exam, &mut engine, &weights, &no_texts)?, observe(&mut engine));
    let (prompt, other) = (tokens(exam, &weights.config, PAGE_TOKENS + 1), tokens(exam, &weights.config, 40));
    let mut reused = Vec::new();
    for request in [Request::new(&prompt, 1), Request::new(&other, 1), Request::new(&prompt, 2)] {
        reused.push(generate(&mut engine, &[request], |_| {})?[0].cached_tokens);
    }
    exam.same("reused tokens", &reused, &[0, 0, PAGE_TOKENS])?;
    compare(exam, &weights, &Vec::from_iter(passes.try_iter()), shown.try_iter().collect())
}

/// All blocks are compared as one, since a few rows say too little about the size of rounding errors.
fn compare(exam: &mut Exam, weights: &Weights, passes: &[Vec<Drafted>], shown: Vec<(Stage, Rows)>) -> Result<()> {
    let drafted = Vec::from_iter(passes.iter().flatten());
    require(!drafted.is_empty(), Reason::NotLaunched, || "nothing was drafted".into())?;
    require(drafted.iter().all(|(_, it)| it.tokens.len() == BLOCK), Reason::Nan, || "a block is not finite".into())?;
    let of_stage = |wanted: Stage| {
        let padded = shown.iter().filter(|(stage, _)| *stage == wanted).zip(passes);
        let blocks = Vec::from_iter(padded.map(|((_, rows), pass)| rows.select(0..BLOCK * pass.len())));
        stacked(blocks[0].width(), blocks)
    };
    let actual = drafter::Block { z: of_stage(Stage::BlockSums), base_logits: of_stage(Stage::BaseLogits) };
    let expected = exam.expect_all(&format!("{:?}", Vec::from_iter(drafted.iter().map(|it| &it.0))), |rounding| {
        let blocks = drafted.iter().map(|(tokens, _)| oracle(weights, tokens, rounding));
        let (z, base_logits): (Vec<_>, Vec<_>) = blocks.map(|block| (block.z, block.base_logits)).unzip();
        vec![stacked(actual.z.width(), z), stacked(actual.base_logits.width(), base_logits)]
    });
    exam.compare("z", &actual.z, &expected[0]);
    exam.compare("base logits", &actual.base_logits, &expected[1]);

    // From the engine's own z and chain: a few confidences are too few to derive a tolerance from.
    for (index, (tokens, proposal)) in drafted.into_iter().enumerate() {
        let own = |rows: &Rows| rows.select(BLOCK * index..BLOCK * (index + 1));
        let (block, anchor) =
            (drafter::Block { z: own(&actual.z), base_logits: own(&actual.base_logits) }, tokens[tokens.len() - 1]);
        let chain =
            |it| drafter::propose(drafter_of(weights), &block, anchor, it, |row, _| proposal.tokens[row]).confidence;
        exam.compare(
            &format!("confidence of block {index}"),
            &Rows::widen(1, &proposal.confidence),
            &Expected::new(chain),
        );
    }
    Ok(())
}

fn oracle(weights: &Weights, tokens: &[u32], rounding: Rounding) -> drafter::Block {
    let (drafter, position) = (drafter_of(weights), tokens.len() - 1);
    let taps = drafter::taps(weights, drafter, &tokens[..position], rounding, &mut ());
    let context = drafter::context_rows(drafter, &drafter::features(drafter, &taps, rounding), 0, rounding);
    drafter::block(weights, drafter, &context, (tokens[position], position), rounding, &mut ())
}
