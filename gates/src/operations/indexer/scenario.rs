//! What a case of the indexer chooses. Each of its spans is one problem.

use exl3_engine::ops::indexer::INDEX_WIDTH;
use exl3_oracle::Rows;
use rand::Rng;

use super::engine;
use super::problem::{Parameters, Search};
use crate::harness::Case;
use crate::harness::values::{normal, normal_f32};
use crate::operations::memory::Poison;
use crate::operations::sequences::{Place, Span};
use crate::problem::Generator;

pub const RATIO: usize = 4;

#[derive(Clone, Copy, PartialEq)]
pub enum Scores {
    Mixed,
    /// All below zero, so that an entry masked with zero would win.
    Negative,
    /// Each key is one of five.
    Tied,
    /// Distinct but only a few last places apart, and the best are last.
    Clustered,
    /// Every other row has this in one query. All keys are positive there, so −∞ makes only products below zero.
    QueryOf(f64),
    /// The last key that any row can see has this in it.
    KeyOf(f64),
}

#[derive(Clone, Copy)]
pub struct Scenario {
    pub heads: usize,
    pub top_k: usize,
    pub scores: Scores,

    // The rest concerns the engine alone.
    pub multiprocessors: usize,
    /// How many rows have room for their scores at once.
    pub batch: usize,
    pub place: Place,
    pub poison: Poison,
}

impl Scenario {
    pub fn case(self, name: &str, spans: &[Span]) -> Case {
        let (spans, drawn) = (spans.to_vec(), spans.to_vec());
        let draw = move |generator: &mut Generator| drawn.iter().map(|span| self.draw(generator, span)).collect();
        Case::of_problems(name, draw, move |exam, searches| engine::examine(exam, self, &spans, searches))
    }

    fn draw(self, generator: &mut Generator, (_, positions): &Span) -> Search {
        let keys = draw_keys(&mut generator.rng, self.scores, positions.end / RATIO + 1);
        let (queries, weights) = draw_rows(&mut generator.rng, self, positions.len());
        let parameters = Parameters { first_position: positions.start, ratio: RATIO, top_k: self.top_k };
        Search { parameters, queries, weights, keys }
    }
}

fn draw_keys(rng: &mut impl Rng, scores: Scores, count: usize) -> Rows {
    match scores {
        Scores::Mixed | Scores::Negative => normal(rng, count, INDEX_WIDTH, 1.0),
        Scores::QueryOf(_) => normal(rng, count, INDEX_WIDTH, 1.0).map_rows(|_, key| key[0] = 1.0),
        Scores::KeyOf(value) => normal(rng, count, INDEX_WIDTH, 1.0).map_rows(|entry, key| {
            if entry + 2 == count {
                key[0] = value;
            }
        }),
        Scores::Tied => normal(rng, 5, INDEX_WIDTH, 1.0).select((0..count).map(|_| rng.random_range(0..5))),
        // Against a query of ones, key j gives 1024 + j / 4096.
        Scores::Clustered => Rows::build(count, INDEX_WIDTH, |j, key| {
            key[..3].copy_from_slice(&[1024.0, (j / 64) as f64 / 64.0, (j % 64) as f64 / 4096.0]);
        }),
    }
}

/// Each row's queries and head weights.
fn draw_rows(rng: &mut impl Rng, scenario: Scenario, count: usize) -> (Rows, Rows) {
    let queries = normal(rng, count, scenario.heads * INDEX_WIDTH, 1.0);
    let weights = normal_f32(rng, count, scenario.heads, 1.0);
    let signed = |sign: f64| weights.clone().map_rows(|_, row| row.iter_mut().for_each(|it| *it = it.copysign(sign)));
    match scenario.scores {
        Scores::Mixed | Scores::Tied | Scores::KeyOf(_) => (queries, weights),
        Scores::QueryOf(value) => {
            let spoil = |row: usize, queries: &mut [f64]| queries[0] = if row % 2 == 1 { value } else { queries[0] };
            (queries.map_rows(spoil), signed(-1.0))
        }
        Scores::Negative => (queries, signed(-1.0)),
        Scores::Clustered => (queries.map_rows(|_, row| row.fill(1.0)), signed(1.0)),
    }
}
