//! With no GPU, a project's CUDA runs under `lab exec`. Its checks are reported, and never decide a verdict.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::Simulated;
use crate::scratch::{CACHES, remove_any};

/// Where the simulated programs of one command report.
pub(super) struct ReportFile(pub PathBuf);

impl ReportFile {
    pub fn in_copy(copy: &Path) -> Self {
        Self(copy.join(CACHES).join("exec-report"))
    }

    pub fn clear(&self) -> Result<()> {
        remove_any(&self.0)?;
        Ok(self.0.parent().map_or(Ok(()), fs::create_dir_all)?)
    }
}

impl Simulated {
    pub(super) fn lines(&self) -> String {
        self.findings.iter().chain(&self.unsupported).map(|line| format!("{line}\n")).collect()
    }

    pub(super) fn baseline_note(&self) -> String {
        let finding = self.findings.first().map(|it| format!(" Its checks fail on the unchanged source: {it}"));
        format!("Its CUDA ran on the host, under `lab exec`.{}", finding.unwrap_or_default())
    }

    /// For a mutant that the test passes. Checks that fail with or without it do not catch it.
    pub(super) fn miss_note(&self, baseline: Option<&Self>) -> Option<String> {
        let finding = self.findings.first().filter(|_| baseline.is_none_or(|it| it.findings.is_empty()))?;
        Some(format!("`lab exec` in your CI would catch it: {finding}"))
    }
}
