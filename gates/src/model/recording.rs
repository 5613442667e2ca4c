//! What the engine's observer shows, sorted by sequence and position.

use std::collections::HashMap;

use exl3_engine::observer::{Observation, Stage, Values};
use exl3_engine::step::Row;

/// One token's row of each stage, by layer.
#[derive(Clone)]
pub struct Token {
    pub id: u32,
    pub rows: HashMap<(usize, Stage), Vec<f64>>,
}

#[derive(Default)]
pub struct Recording {
    /// Every sequence so far, without the tokens that were rolled back.
    sequences: Vec<Vec<Token>>,
    /// Which of them is in each of the engine's slots.
    slots: HashMap<u32, usize>,
    /// The sequence and position of each row of the current step.
    step: Vec<(usize, usize)>,
}

impl Recording {
    pub fn take(&mut self, Observation { layer, stage, width, values }: Observation) {
        let values: Vec<f64> = match (stage, values) {
            (Stage::Rows, Values::Integers(words)) => return self.begin_step(bytemuck::cast_slice(&words)),
            (Stage::Chosen | Stage::ExpertIds, Values::Integers(ids)) => ids.into_iter().map(f64::from).collect(),
            (Stage::Heads | Stage::ExpertsOut, Values::Floats(values)) => values.into_iter().map(f64::from).collect(),
            _ => return,
        };
        for (&(sequence, position), row) in self.step.iter().zip(values.chunks(width)) {
            self.sequences[sequence][position].rows.insert((layer, stage), row.to_vec());
        }
    }

    fn begin_step(&mut self, rows: &[Row]) {
        self.step.clear();
        for row in rows {
            if row.position == 0 || !self.slots.contains_key(&row.sequence) {
                self.slots.insert(row.sequence, self.sequences.len());
                self.sequences.push(Vec::new());
            }
            let index = self.slots[&row.sequence];
            let sequence = &mut self.sequences[index];
            sequence.truncate(row.position as usize);
            self.step.push((index, sequence.len()));
            sequence.push(Token { id: row.token, rows: HashMap::new() });
        }
    }

    /// The latest sequence that was fed exactly these tokens.
    pub fn find(&self, ids: &[u32]) -> Option<&[Token]> {
        let found = self.sequences.iter().rfind(|sequence| sequence.iter().map(|token| &token.id).eq(ids));
        found.map(Vec::as_slice)
    }
}
