//! The experts with the largest `p + bias`, or those of a table, and `ρ = scale · p / Σ_chosen p`.

use std::f64::consts::{LN_2, LOG2_E};

use exl3_checkpoint::{Choice, Dtype, Linear, Matrix, Moe, Tensor};
use exl3_oracle::{Precision, Rows, Selection, linear, moe};
use exl3_record::Measurement;
use rand::Rng;
use serde::{Deserialize, Serialize};

use crate::harness::values::scaled;
use crate::harness::{Expected, Result, compare};
use crate::operations::layers::unused_layer;
use crate::problem::{Arithmetic, Fault, Generator, Inputs, OutputSpec, Problem, counted, id_lists};

#[derive(Clone)]
pub struct Routing {
    /// Its experts are not used.
    pub moe: Moe,
    pub input: Input,
    pub tokens: Vec<u32>,
}

#[derive(Clone)]
pub enum Input {
    Logits(Rows),
    /// What the block's gate turns into logits.
    Hidden(Rows),
}

#[derive(Serialize, Deserialize)]
struct Parameters {
    top_k: usize,
    routed_scale: f64,
}

/// A block with an unused gate and no bias, to be filled in.
pub fn without_experts(hidden: usize, experts: usize, top_k: usize) -> Moe {
    let choice = Choice::Bias(Tensor::from_f32("gate.bias", Dtype::F32, [experts], &vec![0.0; experts]));
    let gate = unused_layer(hidden, experts);
    Moe { gate, choice, experts: Vec::new(), shared: None, top_k, routed_scale: 1.0, swiglu_limit: 0.0 }
}

pub fn read(inputs: &Inputs) -> Result<Box<dyn Problem>> {
    let Parameters { top_k, routed_scale } = inputs.parameters()?;
    let (input, gate) = if inputs.has("logits") {
        let logits = inputs.rows("logits")?;
        let gate = unused_layer(1, logits.width());
        (Input::Logits(logits), gate)
    } else {
        let (x, weight) = (inputs.rows("x")?, inputs.tensor("gate.weight")?);
        let (inputs, outputs) = (x.width(), weight.shape()[0]);
        (Input::Hidden(x), Linear { name: "gate".into(), inputs, outputs, matrix: Matrix::Dense(weight), bias: None })
    };
    let choice = match inputs.has("gate.tid2eid") {
        true => Choice::Hash(inputs.tensor("gate.tid2eid")?),
        false => Choice::Bias(inputs.tensor("gate.bias")?),
    };
    let tokens = inputs.ids("token_ids")?.into_iter().map(|token| token as u32).collect();
    let moe = Moe { gate, choice, routed_scale, ..without_experts(1, 1, top_k) };
    Ok(Box::new(Routing { moe, input, tokens }))
}

impl Routing {
    /// The first two tokens are a table's last and its first.
    pub fn new(moe: Moe, input: Input, generator: &mut Generator) -> Self {
        let (Input::Logits(rows) | Input::Hidden(rows)) = &input;
        let vocabulary = if let Choice::Hash(table) = &moe.choice { table.shape()[0] as u32 } else { 1 };
        let others = std::iter::repeat_with(|| generator.rng.random_range(0..vocabulary));
        let tokens = [vocabulary - 1, 0].into_iter().chain(others).take(rows.count()).collect();
        Self { moe, input, tokens }
    }

    pub fn logits(&self, arithmetic: Arithmetic) -> Rows {
        match &self.input {
            Input::Logits(logits) => logits.clone(),
            Input::Hidden(x) => arithmetic.outputs.rows(linear::apply_wide(&self.moe.gate, x, arithmetic.rounding())),
        }
    }

    /// A tie is as near as logits stored in the activations' type would make it.
    pub fn choose(&self, arithmetic: Arithmetic) -> Selection {
        let logits = self.logits(Arithmetic { outputs: arithmetic.activations, ..arithmetic });
        moe::choose(&self.moe, &moe::affinities(&logits), &self.tokens)
    }

    pub fn weights(&self, arithmetic: Arithmetic, chosen: &[Vec<usize>]) -> Rows {
        // A GPU's exponential is a power of two, whose exponent is rounded first.
        let exponents = arithmetic.single().rows(scaled(self.logits(arithmetic), LOG2_E));
        let affinities = arithmetic.single().rows(moe::affinities(&scaled(exponents, LN_2)));
        arithmetic.wide().rows(moe::expert_weights(&self.moe, &affinities, chosen))
    }

    /// The subject's choice if it is one at all, or else the oracle's.
    pub fn followed(&self, actual: &[Rows]) -> Vec<Vec<usize>> {
        let is_choice =
            |ids: &Vec<usize>| ids.len() == self.moe.top_k && ids.iter().all(|&id| id < self.moe.gate.outputs);
        let theirs = actual.first().map(id_lists).filter(|chosen| chosen.iter().all(is_choice));
        theirs.unwrap_or_else(|| self.choose(Arithmetic::EXACT).chosen)
    }

    /// What [`Problem::compare`] judges a choice by: each expert's score, or zeros where a table chooses.
    pub fn scores(&self, arithmetic: Arithmetic) -> Rows {
        match self.moe.choice {
            Choice::Bias(_) => Rows::new(self.moe.gate.outputs, self.choose(arithmetic).scores.concat()),
            Choice::Hash(_) => Rows::zeros(self.tokens.len(), 1),
        }
    }
}

impl Problem for Routing {
    fn about(&self) -> String {
        let way = if matches!(self.moe.choice, Choice::Hash(_)) { "a table" } else { "score" };
        let (rows, top_k, experts) = (counted(self.tokens.len(), "row"), self.moe.top_k, self.moe.gate.outputs);
        format!("{top_k} of {experts} experts for {rows}, by {way}")
    }

    fn inputs(&self, arithmetic: Arithmetic) -> Inputs {
        let mut inputs = Inputs::new(Parameters { top_k: self.moe.top_k, routed_scale: self.moe.routed_scale });
        match &self.input {
            Input::Logits(logits) => inputs.add_rows("logits", logits, Precision::F32),
            Input::Hidden(x) => {
                inputs.add_rows("x", x, arithmetic.activations);
                inputs.add_layer("gate", &self.moe.gate);
            }
        }
        match &self.moe.choice {
            Choice::Bias(bias) => inputs.add_widened("gate.bias", bias),
            Choice::Hash(table) => inputs.add("gate.tid2eid", table),
        }
        inputs.add_ids("token_ids", &[self.tokens.len()], self.tokens.iter().map(|&token| token as i32));
        inputs
    }

    fn outputs(&self) -> Vec<OutputSpec> {
        let (rows, top_k) = (self.tokens.len(), self.moe.top_k);
        vec![OutputSpec::ids("expert_ids", rows, top_k), OutputSpec::floats("expert_weights", rows, top_k)]
    }

    fn answer(&self, arithmetic: Arithmetic, actual: &[Rows]) -> Vec<Rows> {
        vec![self.scores(arithmetic), self.weights(arithmetic, &self.followed(actual))]
    }

    fn compare(&self, actual: &[Rows], expected: &[Expected]) -> Vec<Measurement> {
        let selection = |scores: &Rows| match self.moe.choice {
            Choice::Bias(_) => Selection::top(scores.iter().map(<[f64]>::to_vec).collect(), self.moe.top_k),
            Choice::Hash(_) => moe::choose(&self.moe, scores, &self.tokens),
        };
        let (exact, rounded) = (selection(&expected[0].exact), selection(&expected[0].rounded));
        let compare_weights = match self.input {
            Input::Logits(_) => Expected::compare_finely,
            Input::Hidden(_) => Expected::compare,
        };
        vec![
            compare::near_tie("expert_ids", &exact, &rounded, &id_lists(&actual[0])),
            compare_weights(&expected[1], "expert_weights", &actual[1]),
        ]
    }

    fn faults<'a>(&'a self, actual: &'a [Rows]) -> Vec<Fault<'a>> {
        super::faults::of(self, actual)
    }
}
