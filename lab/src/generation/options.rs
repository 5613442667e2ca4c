//! The options with which `lab run` and `lab serve` load the engine.

use std::path::Path;

use anyhow::Context;
use exl3_checkpoint::Checkpoint;
use exl3_device::{Device, Options};
use exl3_engine::cache::ROLLBACK_TOKENS;
use exl3_engine::{Draft, Engine, Settings, limits};
use exl3_runner::{DeviceChoice, Progress};

use crate::built_in;
use crate::output::note;

pub const IDLE_DRAFTER: &str = "the DSpark drafter is not used, since config.json lacks its dspark_* keys";

#[derive(clap::Args)]
pub struct EngineOptions {
    /// The most tokens in one forward pass
    #[arg(long, default_value_t = Settings::default().chunk, value_name = "N")]
    chunk: usize,
    /// Where drafted tokens come from; the output is the same with each
    #[arg(long, default_value = "auto")]
    draft: DraftChoice,
    /// Check this many drafted tokens in every round [default: by confidence and measured cost]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(0..=ROLLBACK_TOKENS as i64))]
    draft_tokens: Option<u8>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum DraftChoice {
    /// The checkpoint's drafter, if it has one
    Auto,
    /// One token a step
    Off,
    /// What followed an earlier match of the text's end
    Ngram,
}

impl EngineOptions {
    fn draft(&self) -> Draft {
        match self.draft {
            DraftChoice::Auto => Draft::Auto,
            DraftChoice::Off => Draft::Off,
            DraftChoice::Ngram => Draft::Ngram,
        }
    }

    pub fn open(&self, checkpoint: &Path) -> anyhow::Result<Checkpoint> {
        Ok(self.draft().open(checkpoint)?)
    }

    /// `settings` has the sizes that the command has chosen.
    pub fn load(
        &self,
        checkpoint: &Checkpoint,
        choice: DeviceChoice,
        mut settings: Settings,
    ) -> anyhow::Result<Engine> {
        let (outline, folder) = (checkpoint.outline()?, || checkpoint.folder().display().to_string());
        settings.chunk = self.chunk;
        (settings.draft, settings.draft_tokens) = (self.draft(), self.draft_tokens.map(usize::from));
        if settings.draft == Draft::Auto && outline.drafter.is_none() {
            if checkpoint.has_dspark_tensors() {
                note(&format!("warning: {IDLE_DRAFTER}"));
            } else if self.draft_tokens.is_some() {
                note("warning: --draft-tokens has no effect, since the checkpoint has no drafter; try --draft ngram");
            }
        }
        let device = Device::open(built_in::target(choice)?, exl3_engine::kernel_source(), Options::default())?;
        // Before any tensor is read, which takes a while in a large checkpoint.
        limits::check_fit(&device, &outline, &settings).with_context(folder)?;
        drop(outline);
        let (weights, loading) = (checkpoint.weights()?, Progress::of("Loading layers"));
        Engine::from_weights(&device, &weights, &settings, |done, total| loading.show(done, total)).with_context(folder)
    }
}
