//! A seeded expert block with its routing, described by how many rows each expert gets.

use exl3_checkpoint::random::{Format, Random};
use exl3_checkpoint::{Expert, Mlp};
use exl3_oracle::Rows;
use rand::seq::SliceRandom;

use super::problem::Block;
use crate::harness::values::normal;
use crate::operations::gemm::{MCG_3, SplitK, Tile};
use crate::operations::layers::{add_bias, exl3};
use crate::problem::Generator;

#[derive(Clone)]
pub struct Scenario {
    pub name: String,
    /// The rows of each expert. They are dealt to tokens at random, so a token may name an expert twice.
    pub loads: Vec<usize>,
    pub top_k: usize,
    pub hidden: usize,
    /// Of one rank.
    pub intermediate: usize,
    pub ranks: Ranks,
    /// Of gate, up and down.
    pub formats: [Format; 3],
    /// The shared expert's width and format.
    pub shared: Option<(usize, Format)>,
    /// Gives the last three experts a bias each, on down, up and gate, and the shared expert one on up.
    pub biased: bool,
    pub change: fn(&mut Mlp, &mut Random),
    pub limit: f64,
    pub routed_scale: f32,
    /// Of the input.
    pub deviation: f64,

    // The rest concerns the engine alone.
    /// The tile that the fused arm must take.
    pub tile: Tile,
    pub split_k: SplitK,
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
            split_k: SplitK::Never,
            hidden: 128,
            intermediate: 128,
            ranks: Ranks::Joined(1),
            formats: [MCG_3; 3],
            shared: None,
            biased: false,
            change: |_, _| {},
            limit: 3.0,
            routed_scale: 1.0,
            deviation: 1.0,
        }
    }

    pub fn draw(&self, generator: &mut Generator) -> Block {
        let (mut random, formats) = (Random::new(generator.seed), self.formats.map(|format| generator.format(format)));
        let experts = (0..self.loads.len()).map(|index| self.expert(&mut random, formats, index)).collect();
        let mut shared =
            self.shared.map(|(width, format)| random.mlp("shared", self.hidden, width, generator.format(format)));
        shared.iter_mut().filter(|_| self.biased).for_each(|shared| add_bias(&mut shared.w3, &mut random));
        let mut ids: Vec<usize> = self.loads.iter().enumerate().flat_map(|(id, &rows)| vec![id; rows]).collect();
        ids.shuffle(&mut generator.rng);
        let weights = Rows::new(
            self.top_k,
            ids.iter().map(|_| (self.routed_scale * random.uniform(0.25, 0.75)).into()).collect(),
        );
        let x = normal(&mut generator.rng, weights.count(), self.hidden, self.deviation);
        let chosen = ids.chunks(self.top_k).map(<[usize]>::to_vec).collect();
        Block { experts, shared, limit: self.limit, x, chosen, weights }
    }

    fn expert(&self, random: &mut Random, [gate, up, down]: [Format; 3], index: usize) -> Expert {
        let (Ranks::Joined(count) | Ranks::Apart(count)) = self.ranks;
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
            if let Some(layer) = [&mut mlp.w1, &mut mlp.w3, &mut mlp.w2]
                .into_iter()
                .nth(self.loads.len() - 1 - index)
                .filter(|_| self.biased)
            {
                add_bias(layer, random);
            }
            (self.change)(&mut mlp, random);
            ranks.push(mlp);
        }
        Expert { ranks }
    }
}
