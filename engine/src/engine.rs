//! A loaded model with its sequences.

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use exl3_checkpoint::{Checkpoint, Config, Weights};
use exl3_device::{Buffer, Device, Options, Target};

use crate::cache::{PAGE_TOKENS, PagePool, ROLLBACK_TOKENS};
use crate::context::{Tuning, View};
use crate::model::Model;
use crate::observer::Observer;
use crate::ops::sample::Draw;
use crate::step::Row;
use crate::stepper::{Batch, Stepper};
use crate::{Error, Result, kernel_source, limits};

/// What to set aside at load. Start from `Settings::default()`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// The page pool's size in tokens, for all sequences together. Each takes whole pages of 128. Default 32,768.
    pub context: usize,
    /// How many sequences may be open at once. Default 1.
    pub sequences: usize,
    /// The most tokens in one forward pass. Default 2,048.
    pub chunk: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self { context: 32_768, sequences: 1, chunk: 2048 }
    }
}

/// How the next token is chosen.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Sampling {
    /// The highest logit.
    Greedy,
    /// A draw from the softmax of the logits over the temperature.
    Seeded {
        /// Zero or more.
        temperature: f32,
        /// The noise depends only on this and on the position.
        seed: u64,
    },
}

/// An open sequence, from [`Engine::begin`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Sequence {
    slot: usize,
    /// Unique in the process, so that a handle kept after its end cannot reach another sequence.
    serial: u64,
}

/// Tokens to add to a sequence.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Feed<'a> {
    /// Named at most once in a call.
    pub sequence: Sequence,
    /// At least one.
    pub tokens: &'a [u32],
    /// Greedy by default.
    pub sampling: Sampling,
    /// Whether to copy the logits to the host. Off by default.
    pub wants_logits: bool,
}

impl<'a> Feed<'a> {
    /// A greedy feed.
    pub fn new(sequence: Sequence, tokens: &'a [u32]) -> Self {
        Self { sequence, tokens, sampling: Sampling::Greedy, wants_logits: false }
    }
}

/// What follows a feed's last token.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Prediction {
    /// Not yet part of the sequence.
    pub token: u32,
    /// If they were asked for.
    pub logits: Option<Vec<f32>>,
}

#[derive(Clone, Copy)]
struct Open {
    serial: u64,
    length: usize,
    /// The rings have been overwritten as far as the greatest length, which bounds a rollback.
    greatest_length: usize,
}

/// A model on a device.
pub struct Engine {
    config: Config,
    pub(crate) chunk: usize,
    open: Vec<Option<Open>>,
    pages: PagePool,
    stepper: Stepper,
    /// The page pool's tables, one row for each sequence.
    tables: Buffer<u32>,
    model: Model,
}

impl Engine {
    /// Loads a checkpoint folder. `progress(done, total)` is called as its parts reach the device.
    pub fn load(
        path: impl AsRef<Path>,
        target: Target,
        settings: &Settings,
        progress: impl FnMut(usize, usize),
    ) -> Result<Self> {
        let weights = Checkpoint::open(path)?.weights()?;
        Self::from_weights(&Device::open(target, kernel_source(), Options::default())?, &weights, settings, progress)
    }

    #[doc(hidden)]
    pub fn from_weights(
        device: &Device,
        weights: &Weights,
        settings: &Settings,
        progress: impl FnMut(usize, usize),
    ) -> Result<Self> {
        let config = weights.config.clone();
        limits::check_fit(device, weights, settings)?;
        let capacity = limits::capacity(settings)?;
        let table_pitch = capacity.pages.min(config.max_position_embeddings.div_ceil(PAGE_TOKENS));
        Ok(Self {
            model: Model::load(device, weights, capacity, progress)?,
            tables: device.alloc(capacity.sequences * table_pitch)?,
            stepper: Stepper::new(device),
            pages: PagePool::new(capacity.pages, capacity.sequences),
            open: vec![None; capacity.sequences],
            chunk: settings.chunk,
            config,
        })
    }

    /// The id to put in front of a text prompt.
    pub fn bos_token(&self) -> u32 {
        self.config.bos_token_id
    }

    /// The id at which generation ends.
    pub fn eos_token(&self) -> u32 {
        self.config.eos_token_id
    }

    /// Opens an empty sequence.
    pub fn begin(&mut self) -> Result<Sequence> {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        let Some(slot) = self.open.iter().position(Option::is_none) else {
            return Err(Error::Invalid(format!(
                "the engine was loaded for at most {} sequences at once",
                self.open.len()
            )));
        };
        let serial = SERIAL.fetch_add(1, Ordering::Relaxed);
        self.open[slot] = Some(Open { serial, length: 0, greatest_length: 0 });
        Ok(Sequence { slot, serial })
    }

    /// Closes a sequence and returns its pages to the pool.
    pub fn end(&mut self, sequence: Sequence) -> Result<()> {
        self.state(sequence)?;
        self.pages.shrink(sequence.slot, 0);
        self.open[sequence.slot] = None;
        Ok(())
    }

    /// How many tokens a sequence holds.
    pub fn length(&self, sequence: Sequence) -> Result<usize> {
        Ok(self.state(sequence)?.length)
    }

    /// Forgets a sequence's last tokens. It can go back to eight tokens short of the longest it has been.
    pub fn roll_back(&mut self, sequence: Sequence, tokens: usize) -> Result<()> {
        let state = self.state(sequence)?;
        let most = state.length - state.greatest_length.saturating_sub(ROLLBACK_TOKENS);
        if tokens > most {
            return Err(Error::Invalid(format!(
                "cannot roll back {tokens} tokens: this sequence can go back by {most}"
            )));
        }
        self.open[sequence.slot] = Some(Open { length: state.length - tokens, ..state });
        self.pages.shrink(sequence.slot, state.length - tokens);
        Ok(())
    }

    /// Adds tokens to sequences, in as few forward passes as the chunk size allows, and predicts each one's next.
    ///
    /// If the pool has no room for all of them, none is added.
    pub fn feed(&mut self, feeds: &[Feed]) -> Result<Vec<Prediction>> {
        self.admit(feeds)?.into_iter().collect()
    }

    /// As `feed`, where one sequence's failure to predict leaves the others' predictions.
    pub(crate) fn admit(&mut self, feeds: &[Feed]) -> Result<Vec<Result<Prediction>>> {
        let mut lengths = Vec::new();
        for (index, feed) in feeds.iter().enumerate() {
            if feeds[..index].iter().any(|other| other.sequence == feed.sequence) {
                return Err(Error::Invalid("one call feeds the same sequence twice".into()));
            }
            let start = self.length(feed.sequence)?;
            limits::check_tokens(&self.config, start, feed.tokens, feed.sampling)?;
            lengths.push((feed.sequence.slot, start + feed.tokens.len()));
        }
        self.pages.check_room(lengths)?;
        for feed in feeds {
            self.reserve(feed.sequence, feed.tokens.len())?;
        }

        let (mut predictions, mut batch, mut ending) = (Vec::new(), Batch::default(), Vec::new());
        for feed in feeds {
            let mut rest = feed.tokens;
            while !rest.is_empty() {
                let (now, later) = rest.split_at(rest.len().min(self.chunk - batch.rows.len()));
                let length = self.append(feed.sequence, now, &mut batch)?;
                rest = later;
                if rest.is_empty() {
                    batch.wanted.push(batch.rows.len() as u32 - 1);
                    batch.draws.push(Draw::at(length - 1, feed.sampling));
                    ending.push((length - 1, feed.wants_logits));
                }
                if batch.rows.len() == self.chunk {
                    predictions.extend(self.step(std::mem::take(&mut batch), std::mem::take(&mut ending))?);
                }
            }
        }
        if !batch.rows.is_empty() {
            predictions.extend(self.step(batch, ending)?);
        }
        Ok(predictions)
    }

    /// Takes the pages for `more` tokens.
    pub(crate) fn reserve(&mut self, sequence: Sequence, more: usize) -> Result<()> {
        let added = self.pages.grow(sequence.slot, self.length(sequence)? + more)?;
        if !added.is_empty() {
            self.tables.write(
                sequence.slot * self.table_view().pitch + added.start,
                &self.pages.table(sequence.slot)[added],
            )?;
        }
        Ok(())
    }

    fn append(&mut self, sequence: Sequence, tokens: &[u32], batch: &mut Batch) -> Result<usize> {
        let state = self.state(sequence)?;
        batch.rows.extend(Row::run(sequence.slot, state.length, tokens));
        let length = state.length + tokens.len();
        self.open[sequence.slot] = Some(Open { length, greatest_length: state.greatest_length.max(length), ..state });
        Ok(length)
    }

    /// `ending` has each wanted row's position, and whether its logits are wanted too.
    fn step(&mut self, batch: Batch, ending: Vec<(usize, bool)>) -> Result<Vec<Result<Prediction>>> {
        let (vocabulary, tables) = (self.config.vocab_size, self.table_view());
        let Some(outputs) = self.stepper.run(&self.model, tables, &batch)? else { return Ok(Vec::new()) };
        let tokens = outputs.tokens.read()?;
        let logits =
            if ending.iter().any(|&(_, wants_logits)| wants_logits) { outputs.logits.read()? } else { Vec::new() };
        let predict = |(row, (token, (position, wants_logits))): (usize, (u32, (usize, bool)))| {
            let logits = wants_logits.then(|| logits[row * vocabulary..][..vocabulary].to_vec());
            if (token as usize) < vocabulary {
                Ok(Prediction { token, logits })
            } else {
                Err(Error::NotFinite { position })
            }
        };
        Ok(tokens.into_iter().zip(ending).enumerate().map(predict).collect())
    }

    fn state(&self, sequence: Sequence) -> Result<Open> {
        let open = self.open.get(sequence.slot).copied().flatten().filter(|open| open.serial == sequence.serial);
        open.ok_or_else(|| Error::Invalid("the sequence has ended, or belongs to another engine".into()))
    }

    fn table_view(&self) -> View<u32> {
        View::new(self.tables.ptr(), self.tables.len() / self.open.len())
    }
}

/// What the lab inspects and varies.
#[doc(hidden)]
impl Engine {
    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn model(&self) -> &Model {
        &self.model
    }

    pub fn free_pages(&self) -> usize {
        self.pages.free_pages()
    }

    pub fn pages_of(&self, sequence: Sequence) -> Result<&[u32]> {
        self.state(sequence).map(|_| self.pages.table(sequence.slot))
    }

    pub fn set_observer(&mut self, observer: Option<Observer>) {
        self.stepper.observer = observer;
        self.stepper.reset();
    }

    pub fn set_tuning(&mut self, tuning: Tuning) {
        self.stepper.tuning = tuning;
        self.stepper.reset();
    }

    pub fn set_graphs(&mut self, uses_graphs: bool) {
        self.stepper.uses_graphs = uses_graphs;
        self.stepper.reset();
    }
}
