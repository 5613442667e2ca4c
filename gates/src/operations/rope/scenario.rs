//! What a case of norms and rotary positions chooses. A layer has two kinds: one for keys, and one for queries.

use exl3_checkpoint::Config;
use exl3_checkpoint::random::Random;
use exl3_engine::ops::attend::HEAD_WIDTH;
use exl3_engine::ops::indexer::INDEX_WIDTH;

use super::engine;
use super::problem::{Heads, Parameters};
use crate::harness::Case;
use crate::harness::values::{normal, normal_f32};
use crate::operations::memory::Poison;
use crate::problem::{Generator, RotaryTable};

#[derive(Clone, Copy)]
pub struct Scenario {
    /// Chooses the table: a layer with a compressor has its own base, and YaRN.
    pub is_compressed: bool,
    pub magnitude: f64,
    /// Each row's.
    pub positions: &'static [usize],

    // The rest concerns the engine alone.
    pub poison: Poison,
}

impl Scenario {
    /// The positions are never freed, which keeps a scenario `Copy`.
    pub fn at(self, positions: impl IntoIterator<Item = usize>) -> Self {
        Self { positions: Vec::from_iter(positions).leak(), ..self }
    }

    /// From f32: the query's latent, which is not rotated, and the window key.
    pub fn keys(self, name: &str, rank: usize) -> Case {
        let draw = move |generator: &mut Generator| {
            let (mut random, rotated) = (Random::new(generator.seed), self.parameters(HEAD_WIDTH));
            let unrotated = RotaryTable { rope_dim: 0, ..rotated.table };
            let heads = |parameters: Parameters| Heads {
                x: normal_f32(&mut generator.rng, self.positions.len(), parameters.head_dim, self.magnitude),
                is_wide: true,
                positions: self.positions.to_vec(),
                weight: Some(random.norm("norm", parameters.head_dim)),
                parameters,
            };
            [Parameters { head_dim: rank, table: unrotated, ..rotated }, rotated].map(heads).into()
        };
        Case::of_problems(name, draw, move |exam, problems| engine::examine_keys(exam, self, problems))
    }

    /// From fp16: attention's heads, and any of the indexer's, which have no norm.
    pub fn queries(self, name: &str, [heads, index_heads]: [usize; 2]) -> Case {
        let draw = move |generator: &mut Generator| {
            let of_indexer = Parameters { norm_eps: None, ..self.parameters(INDEX_WIDTH) };
            let kinds = [(heads, self.parameters(HEAD_WIDTH)), (index_heads, of_indexer)];
            let heads = |(count, parameters): (usize, Parameters)| Heads {
                x: normal(&mut generator.rng, self.positions.len(), count * parameters.head_dim, self.magnitude),
                is_wide: false,
                positions: self.positions.to_vec(),
                weight: None,
                parameters,
            };
            kinds.into_iter().filter(|&(count, _)| count > 0).map(heads).collect()
        };
        Case::of_problems(name, draw, move |exam, problems| engine::examine_queries(exam, self, problems))
    }

    fn parameters(self, head_dim: usize) -> Parameters {
        let norm_eps = Some(Config::v4_flash().rms_norm_eps);
        Parameters { head_dim, norm_eps, table: RotaryTable::of_v4(self.is_compressed) }
    }
}
