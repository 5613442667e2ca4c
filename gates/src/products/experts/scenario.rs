//! A seeded expert block with its routing, described by how many rows each expert gets.

use exl3_checkpoint::random::{Format, Random};
use exl3_checkpoint::{Choice, Dtype, Expert, Mlp, Moe};
use exl3_device::Kernel;
use exl3_engine::ops::experts::Experts;
use exl3_oracle::Rows;
use rand::seq::SliceRandom;

use super::call::Call;
use crate::harness::values::normal;
use crate::harness::{Case, Result, Trial};
use crate::products::gemm::{MCG_3, Splitting, Tile};
use crate::products::layers::{add_bias, exl3};

#[derive(Clone)]
pub struct Scenario {
    pub name: String,
    /// The rows of each expert. They are dealt to tokens at random, so a token may name an expert twice.
    pub loads: Vec<usize>,
    pub top_k: usize,
    /// The tile that the fused arm must take.
    pub tile: Tile,
    pub splitting: Splitting,
    pub hidden: usize,
    /// Of one rank.
    pub intermediate: usize,
    pub ranks: Ranks,
    /// Of gate, up and down.
    pub formats: [Format; 3],
    /// The shared expert's width and format.
    pub shared: Option<(usize, Format)>,
    /// Gives the first three experts a bias each: on gate, on up and on down.
    pub biased: bool,
    pub change: fn(&mut Mlp, &mut Random),
    pub limit: f64,
    /// Of the input.
    pub deviation: f64,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Ranks {
    /// They share the scales of the side that was not sliced, so the engine makes one unit of them.
    Joined(usize),
    Apart(usize),
}

impl Scenario {
    pub fn new(name: &str, loads: &[usize], top_k: usize, tile: Tile) -> Self {
        Self {
            name: name.to_owned(),
            loads: loads.to_vec(),
            top_k,
            tile,
            splitting: Splitting::Never,
            hidden: 128,
            intermediate: 128,
            ranks: Ranks::Joined(1),
            formats: [MCG_3; 3],
            shared: None,
            biased: false,
            change: |_, _| {},
            limit: 3.0,
            deviation: 1.0,
        }
    }

    /// `thresholds` holds each value of `Tuning::fused_rows` that `compare` runs with.
    pub fn case(self, thresholds: &[usize], compare: fn(&mut Trial, &Call) -> Result<()>) -> Case {
        let kernels = thresholds.iter().flat_map(|&fused_rows| self.kernels(fused_rows)).collect();
        let is_full_size = self.splitting == Splitting::Native;
        let case = Case::new(self.name.clone(), move |trial| {
            let call = self.build(trial)?;
            compare(trial, &call)
        });
        if is_full_size { case.gpu_only() } else { case }.launching_exactly(kernels)
    }

    fn kernels(&self, fused_rows: usize) -> Vec<Kernel> {
        let formats: Vec<_> = self.formats.into_iter().chain(self.shared.map(|(_, format)| format)).collect();
        let mut kernels = Vec::from(["moe_plan", "moe_combine"].map(|name| Kernel::new("moe_dispatch.cu", name)));
        if fused_rows > 0 {
            let down = if self.tile == Tile::Resident { Tile::Streamed(8) } else { self.tile };
            kernels.extend([self.tile, down].map(|tile| tile.kernel("moe_fused.cu", "moe_fused_gemm", &formats)));
            kernels.push(Kernel::new("moe_fused.cu", "moe_fused_activate"));
        }
        let has_per_expert_work = self.biased || self.loads.iter().any(|&rows| rows > fused_rows);
        if has_per_expert_work {
            kernels.push(Tile::Streamed(128).kernel("moe_per_expert.cu", "moe_per_expert_gemm", &formats));
            kernels.push(Kernel::new("moe_per_expert.cu", "moe_per_expert_activate"));
        }
        if has_per_expert_work || self.tile != Tile::Resident {
            kernels.push(Kernel::new("moe_dispatch.cu", "moe_gather"));
        }
        kernels
    }

    fn build(&self, trial: &mut Trial) -> Result<Call> {
        let mut random = Random::new(trial.seed);
        let moe = Moe {
            gate: random.linear("gate", self.hidden, self.loads.len(), Format::Dense(Dtype::F16)),
            choice: Choice::Bias(random.floats("gate.bias", Dtype::F32, &[self.loads.len()], 0.0, 0.05)),
            experts: (0..self.loads.len()).map(|index| self.expert(&mut random, index)).collect(),
            shared: self.shared.map(|(width, format)| random.mlp("shared", self.hidden, width, format)),
            top_k: self.top_k,
            routed_scale: 1.5,
            swiglu_limit: self.limit,
        };
        let mut ids: Vec<usize> = self.loads.iter().enumerate().flat_map(|(id, &rows)| vec![id; rows]).collect();
        ids.shuffle(&mut trial.rng);
        let weights = Rows::new(self.top_k, ids.iter().map(|_| random.uniform(0.25, 0.75).into()).collect());
        let x = normal(&mut trial.rng, weights.count(), self.hidden, self.deviation);
        trial.keep("input", &x);
        trial.keep("weights", &weights);
        trial.keep("ids", &Rows::new(self.top_k, ids.iter().map(|&id| id as f64).collect()));
        Ok(Call {
            experts: Experts::load(&trial.device, &moe)?,
            units_per_expert: if let Ranks::Apart(ranks) = self.ranks { ranks } else { 1 },
            chosen: ids.chunks(self.top_k).map(<[usize]>::to_vec).collect(),
            splitting: self.splitting,
            moe,
            x,
            weights,
        })
    }

    fn expert(&self, random: &mut Random, index: usize) -> Expert {
        let (Ranks::Joined(count) | Ranks::Apart(count), [gate, up, down]) = (self.ranks, self.formats);
        let mut ranks: Vec<Mlp> = Vec::new();
        for _ in 0..count {
            let mut mlp = Mlp {
                w1: random.linear("w1", self.hidden, self.intermediate, gate),
                w3: random.linear("w3", self.hidden, self.intermediate, up),
                w2: random.linear("w2", self.intermediate, self.hidden, down),
            };
            if let (Ranks::Joined(_), Some(first)) = (self.ranks, ranks.first_mut()) {
                exl3(&mut mlp.w1).suh = exl3(&mut first.w1).suh.clone();
                exl3(&mut mlp.w3).suh = exl3(&mut first.w3).suh.clone();
                exl3(&mut mlp.w2).svh = exl3(&mut first.w2).svh.clone();
            }
            if let Some(layer) = [&mut mlp.w1, &mut mlp.w3, &mut mlp.w2].into_iter().nth(index).filter(|_| self.biased)
            {
                add_bias(layer, random);
            }
            (self.change)(&mut mlp, random);
            ranks.push(mlp);
        }
        Expert { ranks }
    }
}
