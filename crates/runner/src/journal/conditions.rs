//! Everything that the results of a run depend on, from which their keys are made.

use std::fmt::Debug;
use std::path::Path;

use crate::scratch::stamps;
use crate::{Options, variables};

pub(crate) struct Conditions(String);

impl Conditions {
    /// `source` is a digest.
    pub fn new(options: &Options, source: &str) -> Self {
        let mut variables = variables::present();
        variables.retain(|name, _| variables::steers_tools(name));
        let flags = (
            options.resolved(),
            &options.device,
            options.seed,
            options.timeout,
            options.memory_limit,
            options.full_size,
            options.simulates,
        );
        let folder = |file: &Path| stamps(file.parent().filter(|_| file.is_file()).unwrap_or(file), 1);
        let checkpoint = options.checkpoint.as_deref().map(|checkpoint| (checkpoint, folder(checkpoint)));
        Self(env!("CARGO_PKG_VERSION").to_owned()).and(&(source, flags, checkpoint, variables))
    }

    pub fn and(&self, more: &dyn Debug) -> Self {
        Self(self.key(more))
    }

    /// The key of a result that depends on `subject` as well.
    pub fn key(&self, subject: &dyn Debug) -> String {
        blake3::hash(format!("{} {subject:?}", self.0).as_bytes()).to_string()
    }
}
