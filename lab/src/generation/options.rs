//! The options with which `lab run` and `lab serve` load the engine.

use anyhow::Context;
use exl3_checkpoint::Checkpoint;
use exl3_device::{Device, Options};
use exl3_engine::{Engine, Settings, limits};
use exl3_runner::{DeviceChoice, Progress};

use crate::built_in;

#[derive(clap::Args)]
pub struct EngineOptions {
    /// The most tokens in one forward pass
    #[arg(long, default_value_t = Settings::default().chunk, value_name = "N")]
    chunk: usize,
}

impl EngineOptions {
    /// `settings` has the sizes that the command has chosen.
    pub fn load(
        &self,
        checkpoint: &Checkpoint,
        choice: DeviceChoice,
        mut settings: Settings,
    ) -> anyhow::Result<Engine> {
        let (outline, folder) = (checkpoint.outline()?, || checkpoint.folder().display().to_string());
        settings.chunk = self.chunk;
        let device = Device::open(built_in::target(choice)?, exl3_engine::kernel_source(), Options::default())?;
        // Before any tensor is read, which takes a while in a large checkpoint.
        limits::check_fit(&device, &outline, &settings).with_context(folder)?;
        drop(outline);
        let (weights, loading) = (checkpoint.weights()?, Progress::of("Loading layers"));
        Engine::from_weights(&device, &weights, &settings, |done, total| loading.show(done, total)).with_context(folder)
    }
}
