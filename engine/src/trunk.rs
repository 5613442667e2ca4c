//! The weights, the cache and the device together: one forward pass over runs of tokens.

use exl3_checkpoint::Config;
use exl3_device::Ptr;

use crate::cache::{Cache, Sequence};
use crate::context::{Context, Kept};
use crate::drafter::Drafter;
use crate::model::Model;
use crate::ops::sample::{Draw, sample};
use crate::step::{Row, Step};
use crate::stepper::{GRAPH_ROWS, Pass, Stepper};
use crate::{Error, Result, Sampling};

/// Short passes are padded to one of these, so that few graphs serve every batch. Up to a round's length there is no
/// padding, since a row more reads more experts.
const PADDED_ROWS: [usize; 14] = [1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 24, 32, 48, GRAPH_ROWS];

/// The most prompt rows that one pass scores. Each takes a row of logits.
pub const SCORED_ROWS: usize = 64;

pub struct Trunk {
    pub config: Config,
    pub chunk: usize,
    /// Its graphs go before the memory that they use.
    pub stepper: Stepper,
    pub model: Model,
    pub cache: Cache,
    pub drafter: Option<Box<dyn Drafter>>,
}

/// Tokens that continue a sequence, whose pages have been reserved.
pub struct Run<'a> {
    pub sequence: Sequence,
    pub tokens: &'a [u32],
    /// How many of the last rows predict a token.
    pub wanted: usize,
    pub sampling: Sampling,
}

/// What a run's wanted rows predict. The logits can be read until the next pass.
pub struct Predictions {
    /// Of the first wanted row.
    pub position: usize,
    tokens: Vec<u32>,
    logits: Option<Kept>,
    first_row: usize,
    vocabulary: usize,
}

impl Predictions {
    pub fn count(&self) -> usize {
        self.tokens.len()
    }

    pub fn token(&self, row: usize) -> Result<u32> {
        let token = Some(self.tokens[row]).filter(|&token| (token as usize) < self.vocabulary);
        token.ok_or(Error::NotFinite { position: self.position + row })
    }

    pub fn logits(&self, row: usize) -> Result<Vec<f32>> {
        let row = self.first_row + row;
        self.logits.as_ref().expect("a wanted row has logits").read(row..row + 1)
    }
}

/// A pass's rows, which of them predict, and how each of those draws its token.
#[derive(Default)]
struct Batch {
    rows: Vec<Row>,
    wanted: Vec<u32>,
    draws: Vec<Draw>,
}

impl Batch {
    fn words(&self) -> Vec<u32> {
        [bytemuck::cast_slice(&self.rows), &self.wanted[..], bytemuck::cast_slice(&self.draws)].concat()
    }

    fn pad(&mut self, rows: usize) {
        self.rows.resize(rows, Row::PADDING);
        self.wanted = (0..rows as u32).collect();
        self.draws.resize(rows, Draw::at(0, Sampling::Greedy));
    }
}

fn trunk_pass(rows: usize, wanted: usize, horizon: usize) -> Pass {
    Pass { name: "trunk", rows, wanted, horizon }
}

/// The logits and tokens of the wanted rows, if there are any. `inputs` holds a batch's words.
fn launch(
    (model, cache, drafter): (&Model, &Cache, Option<&dyn Drafter>),
    pass: Pass,
    context: &Context,
    inputs: Ptr<u32>,
) -> Result<Vec<Kept>> {
    let step = Step { rows: inputs.cast(), count: pass.rows, horizon: pass.horizon };
    let wanted = inputs.add(pass.rows * Row::WORDS);
    let follower = drafter.and_then(|drafter| drafter.follow(context, &step));
    let Some(logits) = model.forward(context, &step, cache, (wanted, pass.wanted), follower)? else {
        return Ok(Vec::new());
    };
    let tokens = sample(context, logits.view(), pass.wanted, wanted.add(pass.wanted).cast())?;
    Ok(vec![logits.keep(), tokens.keep()])
}

impl Trunk {
    fn padded(&self, rows: usize) -> Option<usize> {
        PADDED_ROWS.into_iter().find(|&padded| padded >= rows).map(|padded| padded.min(self.chunk))
    }

    /// Adds the runs, of at most a chunk in all, to their sequences.
    pub fn forward(&mut self, runs: &[Run]) -> Result<Vec<Predictions>> {
        let padded = self.padded(runs.iter().map(|run| run.tokens.len()).sum());
        let (mut batch, mut ends) = (Batch::default(), Vec::new());
        for run in runs {
            let start = self.cache.extend(run.sequence, run.tokens.len())?;
            for row in Row::run(run.sequence.slot(), start, run.tokens) {
                // Every row of a short pass predicts, so that its graph does not depend on which are wanted.
                if padded.is_some() || (row.after as usize) < run.wanted {
                    batch.wanted.push(batch.rows.len() as u32);
                    batch.draws.push(Draw::at(row.position as usize, run.sampling));
                }
                batch.rows.push(row);
            }
            ends.push((batch.wanted.len(), start + run.tokens.len()));
        }
        self.stepper.context.show_rows(&batch.rows);
        if let Some(rows) = padded {
            batch.pad(rows);
        }

        let pass = trunk_pass(batch.rows.len(), batch.wanted.len(), Step::horizon(&batch.rows));
        let parts = (&self.model, &self.cache, self.drafter.as_deref());
        let outputs = self.stepper.run(pass, &batch.words(), |context, inputs| launch(parts, pass, context, inputs))?;
        let tokens: Vec<u32> =
            outputs.get(1).map(|tokens| tokens.read(0..pass.wanted)).transpose()?.unwrap_or_default();
        let of_run = |(run, (end, length)): (&Run, (usize, usize))| Predictions {
            position: length - run.wanted,
            tokens: tokens[end - run.wanted..end].to_vec(),
            logits: outputs.first().cloned(),
            first_row: end - run.wanted,
            vocabulary: self.config.vocab_size,
        };
        Ok(runs.iter().zip(ends).map(of_run).collect())
    }

    pub fn warm_up(&mut self) -> Result<()> {
        let (sequences, longest) = (self.cache.slots(), self.cache.longest_sequence());
        let long = (1..).map(|power| GRAPH_ROWS << power).take_while(|&rows| rows < self.chunk);
        let mut counts: Vec<usize> = PADDED_ROWS.into_iter().chain([GRAPH_ROWS + 1]).chain(long).collect();
        counts.retain(|&rows| rows < self.chunk);
        counts.push(self.chunk);

        let parts = (&self.model, &self.cache, self.drafter.as_deref());
        // The largest first, so that the arena is seldom replaced.
        for rows in counts.into_iter().rev() {
            let wanted = rows.min(SCORED_ROWS + sequences);
            let words = rows * Row::WORDS + wanted * (1 + size_of::<Draw>() / size_of::<u32>());
            for power in (0..=longest.next_power_of_two().ilog2()).rev() {
                let pass = trunk_pass(rows, wanted, 1 << power);
                self.stepper.prepare(words, |context, inputs| launch(parts, pass, context, inputs))?;
            }
        }
        self.drafter.as_mut().map_or(Ok(()), |drafter| drafter.warm_up(&mut self.stepper, &self.model, sequences))
    }
}
