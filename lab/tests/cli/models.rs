//! What the tests of checkpoints share.

use std::path::Path;
use std::process::Command;

use exl3_checkpoint::Checkpoint;
use exl3_fixtures::Draft;
use exl3_oracle::Rows;
use serde_json::json;

use crate::sandbox::{Ran, Sandbox};

impl Sandbox {
    /// With one cache of compiled kernels for all tests, which later runs find too.
    pub fn engine_command(&self, words: &str) -> Command {
        let mut command = self.command(words);
        command.env("LAB_CACHE", env!("CARGO_TARGET_TMPDIR"));
        command
    }

    pub fn engine(&self, words: &str) -> Ran {
        Ran::from(&mut self.engine_command(words))
    }

    /// The checkpoint is the last word.
    pub fn on_model(&self, words: &str, checkpoint: &Path) -> Ran {
        Ran::from(self.engine_command(words).arg(checkpoint))
    }

    pub fn logits(&self, file: &str) -> Rows {
        Rows::from_tensor(&Checkpoint::open(self.path(file)).unwrap().tensor("logits").unwrap())
    }
}

/// The first layers of `tiny`.
pub fn cut_down(layers: usize) -> Draft {
    let mut draft = Draft::tiny();
    let layer_of = |name: &str| name.strip_prefix("layers.")?.split('.').next()?.parse::<usize>().ok();
    draft.tensors.retain(|name, _| layer_of(name).is_none_or(|layer| layer < layers));
    draft.config["num_hidden_layers"] = json!(layers);
    draft
}

/// A sandbox with the draft in the folder `model`.
pub fn with_model(draft: &Draft) -> Sandbox {
    let sandbox = Sandbox::with(&[]);
    draft.write(&sandbox.path("model"));
    sandbox
}
