//! `y = FFN_shared(x) + Σ_chosen ρ_e·FFN_e(x)`, for a given routing.

use std::collections::BTreeSet;

use exl3_checkpoint::{Expert, Mlp};
use exl3_oracle::exl3::BLOCK;
use exl3_oracle::{Precision, Rows, moe};
use serde::{Deserialize, Serialize};

use crate::harness::Result;
use crate::operations::layers::{format_name, in_whole_blocks};
use crate::problem::{Arithmetic, Fault, Inputs, OutputSpec, Problem, counted};

const SHARED: &str = "shared_experts";

#[derive(Clone)]
pub struct Block {
    pub experts: Vec<Expert>,
    pub shared: Option<Mlp>,
    /// Zero means none.
    pub limit: f64,
    pub x: Rows,
    pub chosen: Vec<Vec<usize>>,
    pub weights: Rows,
}

#[derive(Serialize, Deserialize)]
struct Parameters {
    swiglu_limit: Option<f64>,
    experts: usize,
}

pub fn read(inputs: &Inputs) -> Result<Box<dyn Problem>> {
    let Parameters { swiglu_limit, experts } = inputs.parameters()?;
    let mlp = |name: &str| -> Result<Mlp> {
        let layer = |part: &str| inputs.layer(&format!("{name}.{part}"));
        Ok(Mlp { w1: layer("w1")?, w2: layer("w2")?, w3: layer("w3")? })
    };
    let expert = |id: usize| Ok(Expert { ranks: vec![mlp(&format!("experts.{id}"))?] });
    Ok(Box::new(Block {
        experts: (0..experts).map(expert).collect::<Result<_>>()?,
        shared: inputs.has_layer(&format!("{SHARED}.w1")).then(|| mlp(SHARED)).transpose()?,
        limit: swiglu_limit.unwrap_or(0.0),
        x: inputs.rows("x")?,
        chosen: inputs.id_lists("expert_ids")?,
        weights: inputs.rows("expert_weights")?,
    }))
}

impl Block {
    pub fn y(&self, arithmetic: Arithmetic) -> Rows {
        arithmetic.outputs.rows(self.routed_part(arithmetic).plus(&self.shared_part(arithmetic)))
    }

    pub fn routed_part(&self, arithmetic: Arithmetic) -> Rows {
        let ffn = |rank: &Mlp, x: &Rows| moe::mlp(rank, self.limit, x, arithmetic.rounding());
        moe::weighted_sum(&self.experts, &self.x, &self.chosen, &self.weights, ffn)
    }

    pub fn shared_part(&self, arithmetic: Arithmetic) -> Rows {
        match &self.shared {
            Some(shared) => moe::mlp(shared, self.limit, &self.x, arithmetic.rounding()),
            None => Rows::zeros(self.x.count(), self.x.width()),
        }
    }

    /// The same block for only these rows.
    pub fn select(&self, rows: &[usize]) -> Self {
        Self {
            x: self.x.select(rows.iter().copied()),
            chosen: rows.iter().map(|&row| self.chosen[row].clone()).collect(),
            weights: self.weights.select(rows.iter().copied()),
            ..self.clone()
        }
    }
}

impl Problem for Block {
    fn about(&self) -> String {
        let (rows, ranks) = (counted(self.x.count(), "row"), &self.experts[0].ranks);
        let (top_k, experts) = (self.weights.width() * ranks.len(), self.experts.len() * ranks.len());
        let shared = if self.shared.is_some() { ", and a shared one" } else { "" };
        format!("{rows} through {top_k} of {} of {}{shared}", counted(experts, "expert"), format_name(&ranks[0].w1))
    }

    /// Each slice of an expert goes as an expert of its own, which gives the same sum.
    fn inputs(&self, arithmetic: Arithmetic) -> Inputs {
        let ranks = self.experts[0].ranks.len();
        let swiglu_limit = Some(self.limit).filter(|&limit| limit != 0.0);
        let mut inputs = Inputs::new(Parameters { swiglu_limit, experts: self.experts.len() * ranks });
        let routed = self.experts.iter().flat_map(|expert| &expert.ranks).enumerate();
        let shared = self.shared.iter().map(|mlp| (SHARED.to_owned(), mlp));
        for (name, mlp) in routed.map(|(id, mlp)| (format!("experts.{id}"), mlp)).chain(shared) {
            for (part, layer) in [("w1", &mlp.w1), ("w2", &mlp.w2), ("w3", &mlp.w3)] {
                inputs.add_layer(&format!("{name}.{part}"), &in_whole_blocks(layer));
            }
        }
        let slices = |ids: &Vec<usize>| ids.iter().flat_map(|id| id * ranks..(id + 1) * ranks).collect();
        let weights = self.weights.values().iter().flat_map(|&weight| vec![weight; ranks]).collect();
        inputs.add_rows("x", &self.x.columns(0..self.x.width().next_multiple_of(BLOCK)), arithmetic.activations);
        inputs.add_id_lists("expert_ids", &self.chosen.iter().map(slices).collect::<Vec<_>>());
        inputs.add_rows("expert_weights", &Rows::new(self.weights.width() * ranks, weights), Precision::F32);
        inputs
    }

    fn outputs(&self) -> Vec<OutputSpec> {
        vec![OutputSpec::floats("y", self.x.count(), self.x.width())]
    }

    fn answer(&self, arithmetic: Arithmetic, _: &[Rows]) -> Vec<Rows> {
        vec![self.y(arithmetic)]
    }

    fn faults<'a>(&'a self, actual: &'a [Rows]) -> Vec<Fault<'a>> {
        super::faults::of(self, actual)
    }

    fn common_to(&self, rows: &[usize]) -> Option<String> {
        let rows_of = |id: &usize| (0..self.chosen.len()).filter(|&row| self.chosen[row].contains(id)).collect();
        let candidates = BTreeSet::from_iter(&self.chosen[*rows.first()?]);
        let ids: Vec<String> =
            candidates.into_iter().filter(|id| Vec::eq(&rows_of(id), &rows)).map(usize::to_string).collect();
        (!ids.is_empty()).then(|| format!("just those that take expert {}", ids.join(" or ")))
    }
}
