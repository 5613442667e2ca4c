//! A loaded model with its sequences and requests.

use std::path::Path;

use exl3_checkpoint::{Config, Weights};
use exl3_device::{Device, Options, Target};

use crate::cache::{Cache, Sequence};
use crate::context::Tuning;
use crate::draft::{Draft, Drafting};
use crate::drafter::{Drafter, drafter_rings};
use crate::model::Model;
use crate::observer::Observer;
use crate::scheduler::Scheduler;
use crate::stepper::Stepper;
use crate::trunk::Trunk;
use crate::{Result, kernel_source, limits};

/// What to set aside at load. Start from `Settings::default()`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// The KV cache's size in tokens, for all sequences together. Each takes whole pages of 128. Default 32,768.
    pub context: usize,
    /// How many sequences may be open at once. Default 1.
    pub sequences: usize,
    /// The most tokens in one forward pass. Default 2,048.
    pub chunk: usize,
    /// Device memory for the snapshots from which a request resumes an earlier one's prefix. Default 0, for no reuse.
    pub snapshot_bytes: usize,
    /// Where drafts come from. By default from the checkpoint's drafter, if it has one.
    pub draft: Draft,
    /// Checks this many drafted tokens in every round, up to 8. By default, confidence and measured cost decide.
    pub draft_tokens: Option<usize>,
}

impl Default for Settings {
    fn default() -> Self {
        Self { context: 32_768, sequences: 1, chunk: 2048, snapshot_bytes: 0, draft: Draft::Auto, draft_tokens: None }
    }
}

/// A model on a device.
pub struct Engine {
    pub(crate) trunk: Trunk,
    pub(crate) scheduler: Scheduler,
}

impl Engine {
    /// Loads a checkpoint folder. `progress(done, total)` is called as its parts reach the device.
    pub fn load(
        path: impl AsRef<Path>,
        target: Target,
        settings: &Settings,
        progress: impl FnMut(usize, usize),
    ) -> Result<Self> {
        let weights = settings.draft.open(path)?.weights()?;
        Self::from_weights(&Device::open(target, kernel_source(), Options::default())?, &weights, settings, progress)
    }

    #[doc(hidden)]
    pub fn from_weights(
        device: &Device,
        weights: &Weights,
        settings: &Settings,
        progress: impl FnMut(usize, usize),
    ) -> Result<Self> {
        limits::check_fit(device, weights, settings)?;
        let trunk = Trunk {
            config: weights.config.clone(),
            chunk: settings.chunk,
            model: Model::load(device, weights, progress)?,
            cache: Cache::new(device, weights, limits::capacity(settings)?, settings.snapshot_bytes)?,
            stepper: Stepper::new(device)?,
            drafter: Drafting::load(device, weights, settings)?,
        };
        trunk.cache.check_store(&drafter_rings(&trunk.drafter))?;
        Ok(Self { trunk, scheduler: Scheduler::default() })
    }

    /// Compiles every kernel and takes all scratch memory now, which otherwise happens as steps first need them.
    pub fn warm_up(&mut self) -> Result<()> {
        self.trunk.warm_up()
    }

    /// The id to put in front of a text prompt.
    pub fn bos_token(&self) -> u32 {
        self.trunk.config.bos_token_id
    }

    /// The id at which generation ends.
    pub fn eos_token(&self) -> u32 {
        self.trunk.config.eos_token_id
    }

    /// Opens an empty sequence.
    pub fn begin(&mut self) -> Result<Sequence> {
        self.trunk.cache.begin()
    }

    /// Closes a sequence and frees its pages.
    pub fn end(&mut self, sequence: Sequence) -> Result<()> {
        self.trunk.cache.end(sequence)
    }

    /// How many tokens a sequence holds.
    pub fn length(&self, sequence: Sequence) -> Result<usize> {
        self.trunk.cache.length(sequence)
    }

    /// Forgets a sequence's last tokens. It can go back to eight tokens short of the longest it has been.
    pub fn roll_back(&mut self, sequence: Sequence, tokens: usize) -> Result<()> {
        self.trunk.cache.roll_back(sequence, tokens)?;
        self.trunk.cache.trim(sequence)
    }
}

/// What the lab inspects and varies.
#[doc(hidden)]
impl Engine {
    pub fn config(&self) -> &Config {
        &self.trunk.config
    }

    pub fn model(&self) -> &Model {
        &self.trunk.model
    }

    pub fn cache(&self) -> &Cache {
        &self.trunk.cache
    }

    pub fn free_pages(&self) -> usize {
        self.trunk.cache.free_pages()
    }

    pub fn pages_of(&self, sequence: Sequence) -> Result<&[u32]> {
        self.trunk.cache.pages_of(sequence)
    }

    /// No sequence may be open, since the drafter has not followed it.
    pub fn set_drafter(&mut self, drafter: Option<Box<dyn Drafter>>) {
        self.trunk.stepper.forget_passes();
        self.trunk.cache.forget_snapshots();
        self.trunk.drafter = drafter;
    }

    pub fn set_observer(&mut self, observer: Option<Observer>) {
        self.trunk.stepper.forget_passes();
        self.trunk.stepper.context.observer = observer;
    }

    pub fn set_tuning(&mut self, tuning: Tuning) {
        self.trunk.stepper.forget_passes();
        self.trunk.stepper.context.tuning = tuning;
    }

    pub fn set_graphs(&mut self, uses_graphs: bool) {
        self.trunk.stepper.forget_passes();
        self.trunk.stepper.uses_graphs = uses_graphs;
    }
}
