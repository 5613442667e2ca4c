//! The keys under which a mutant's result is journaled, and found again by `--resume`.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use exl3_mutants::{DOUBLING, Includes, InnerPath, without_comments};

use super::Scheduler;
use crate::journal::Conditions;
use crate::plan::Planned;

/// For each mutated file, a digest of it and of all that is compiled together with it.
#[derive(Default)]
pub(super) struct FileDigests(Mutex<HashMap<InnerPath, blake3::Hash>>);

impl Scheduler<'_> {
    /// It changes with any file of the project.
    pub(super) fn key(&self, conditions: &Conditions, planned: &Planned<'_>) -> String {
        let waiver = planned.waiver(self.plan.project).map(|it| it.map(|it| &it.reason).map_err(|it| &it.place));
        conditions.key(&(&planned.gates, &planned.mutant, waiver))
    }

    /// It changes only with the built code, with what the tests open, and with the source around the mutant.
    pub(super) fn lasting_key(&self, planned: &Planned<'_>) -> Option<String> {
        let inputs: Option<Vec<_>> = planned.gates.iter().map(|gate| self.baselines.inputs(gate)).collect();
        let inputs = inputs?;
        let files = match planned.automatic() {
            Some(automatic) => vec![automatic.file.clone()],
            None => planned
                .mutant
                .apply(self.executor.source(), DOUBLING)
                .ok()?
                .files
                .into_iter()
                .map(|it| it.file)
                .collect(),
        };
        let digests: Vec<_> = files.into_iter().map(|file| self.digest(file)).collect();
        let (setup, variables) = (&self.plan.project.manifest.setup, self.executor.digests().variables);
        let conditions = Conditions::new(self.options, "").and(&(setup, variables, inputs, digests));
        Some(self.key(&conditions, planned))
    }

    fn digest(&self, file: InnerPath) -> blake3::Hash {
        let mut known = self.file_digests.0.lock().unwrap_or_else(PoisonError::into_inner);
        *known.entry(file).or_insert_with_key(|file| {
            let (source, files) = (self.executor.source(), self.executor.files().unwrap_or_default());
            let (includes, mut digest) = (Includes { source, files: &files }, blake3::Hasher::new());
            // A test can be gutted and still compile to the same code, if the compiler sees that its check holds.
            for other in includes.compiled_with(file) {
                let text = source.read(&other).unwrap_or_default();
                let text = if other == *file { text } else { without_comments(&text) };
                digest.update(format!("{other} {}\n", blake3::hash(&text)).as_bytes());
            }
            digest.finalize()
        })
    }
}
