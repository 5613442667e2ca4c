//! The drafter's own kernels, on inputs that are exact: the taps, and the chain of Markov and confidence heads.

use exl3_checkpoint::random::{Format, Random};
use exl3_checkpoint::{Config, Drafter, Dtype};
use exl3_engine::context::View;
use exl3_engine::draft::Proposal;
use exl3_engine::draft::context_rows::tap;
use exl3_engine::ops::hyper::{MIXING, Residual, STREAMS};
use exl3_oracle::{Precision, Rows, drafter, hyper, model};

use super::super::{FORMAT, formats, small_config};
use crate::harness::values::{normal_f32, upload_f32};
use crate::harness::{Case, Exam, Expected, Result};

pub fn cases() -> Vec<Case> {
    let small = Sizes { blocks: 3, block_size: 3, hidden: 288, rank: 264, vocabulary: 300 };
    vec![
        Case::new("taps", |exam| taps(exam, 3, 288)),
        Case::new("taps-wide", |exam| taps(exam, 1, 4128)),
        Case::new("taps-many-rows", |exam| taps(exam, 1026, 32)),
        Case::new("chain", move |exam| chain(exam, small)),
        Case::new("chain-after-nan", move |exam| chain_after_nan(exam, small)),
        Case::new("chain-wide", move |exam| chain(exam, Sizes { blocks: 2, hidden: 4128, rank: 4, ..small })),
        Case::new("chain-large-vocabulary", move |exam| {
            chain(exam, Sizes { blocks: 2, block_size: 1, rank: 4, vocabulary: 65_600, ..small })
        }),
    ]
}

/// The mixing is any numbers at all, so that every coefficient counts. The tap is the second of three.
fn taps(exam: &mut Exam, rows: usize, hidden: usize) -> Result<()> {
    let [streams, update, mixing] =
        [STREAMS * hidden, hidden, MIXING].map(|width| normal_f32(&mut exam.rng, rows, width, 1e3));
    let uploaded = [&streams, &update, &mixing].map(|rows| upload_f32(&exam.device, rows));
    let uploaded = uploaded.into_iter().collect::<Result<Vec<_>>>()?;
    let residual =
        Residual { rows, streams: uploaded[0].ptr(), update: Some(uploaded[1].ptr()), mixing: uploaded[2].ptr() };
    let output = exam.device.zeros::<f32>(rows * 3 * hidden)?;
    tap(&exam.context(1)?, residual, hidden, View::new(output.ptr(), 3 * hidden).from_column(hidden))?;

    let (post, comb) = (mixing.columns(0..STREAMS), mixing.columns(STREAMS..MIXING));
    let merged = hyper::merge(&post, &comb, &streams, &update, Precision::F64);
    let (mean, untouched) =
        (drafter::tap(&Config { hidden_size: hidden, ..Config::tiny() }, &merged), Rows::zeros(rows, hidden));
    let expected = Rows::join(&[untouched.clone(), mean, untouched]);
    exam.compare("taps", &Rows::widen(3 * hidden, &output.read()?), &Expected::new(|_| expected.clone()));
    Ok(())
}

#[derive(Clone, Copy)]
struct Sizes {
    blocks: usize,
    block_size: usize,
    hidden: usize,
    rank: usize,
    vocabulary: usize,
}

/// Only the heads of `weights` have the case's sizes.
struct Inputs {
    weights: Drafter,
    anchors: Vec<u32>,
    blocks: drafter::Block,
}

impl Inputs {
    fn draw(exam: &mut Exam, Sizes { blocks, block_size, hidden, rank, vocabulary }: Sizes) -> Self {
        let (mut random, config) = (Random::new(exam.seed), super::with_drafter(small_config()));
        let mut weights = random.drafter(&config, config.dspark.as_ref().expect("it was added"), &formats(FORMAT));
        (weights.dspark.block_size, weights.dspark.markov_rank) = (block_size, rank);
        weights.markov_w1 = random.floats("markov_w1", Dtype::F16, &[vocabulary, rank], 0.0, 1.0);
        weights.markov_w2 = random.linear("markov_w2", rank, vocabulary, Format::Dense(Dtype::F16));
        let gain = ((hidden + rank) as f32).powf(-0.5);
        weights.confidence = random.floats("confidence", Dtype::F32, &[1, hidden + rank], 0.0, gain);
        Self {
            weights,
            anchors: (0..blocks).map(|block| (vocabulary - 1 - 7 * block) as u32).collect(),
            blocks: drafter::Block {
                z: normal_f32(&mut exam.rng, blocks * block_size, hidden, 1.0),
                base_logits: normal_f32(&mut exam.rng, blocks * block_size, vocabulary, 1.0),
            },
        }
    }

    fn run(&self, exam: &Exam) -> Result<Vec<(Proposal, Rows)>> {
        super::chain::run(exam.context(1)?, &self.weights, &self.anchors, &self.blocks)
    }
}

fn chain(exam: &mut Exam, sizes: Sizes) -> Result<()> {
    let inputs = Inputs::draw(exam, sizes);
    for (index, (Proposal { tokens, confidence }, logits)) in inputs.run(exam)?.iter().enumerate() {
        exam.same("drafted tokens", tokens, &Vec::from_iter(logits.iter().map(model::greedy)))?;
        let rows = || index * sizes.block_size..(index + 1) * sizes.block_size;
        let block =
            drafter::Block { z: inputs.blocks.z.select(rows()), base_logits: inputs.blocks.base_logits.select(rows()) };
        let oracle = |it| drafter::propose(&inputs.weights, &block, inputs.anchors[index], it, |row, _| tokens[row]);
        exam.compare(&format!("logits of block {index}"), logits, &Expected::new(|it| oracle(it).logits));
        let confidence = Rows::widen(1, confidence);
        exam.compare(&format!("confidence of block {index}"), &confidence, &Expected::new(|it| oracle(it).confidence));
    }
    Ok(())
}

/// A chain ends before its first row that is not finite, and the others are whole.
fn chain_after_nan(exam: &mut Exam, sizes: Sizes) -> Result<()> {
    let mut inputs = Inputs::draw(exam, sizes);
    inputs.blocks.base_logits.row_mut(1)[5] = f64::NAN;
    inputs.blocks.z.row_mut(2 * sizes.block_size + 2)[0] = f64::NAN;
    let lengths = Vec::from_iter(inputs.run(exam)?.iter().map(|(proposal, _)| proposal.tokens.len()));
    exam.same("drafted tokens of each block", &lengths, &[1, sizes.block_size, 2])
}
