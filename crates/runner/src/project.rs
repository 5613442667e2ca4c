//! What is on trial: gates, mutants, and the source that they apply to.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Result, anyhow};
use exl3_mutants::{GateSpec, InnerPath, Manifest, Mutant, SourceFiles, unknown_name};

use crate::Options;
use crate::executor::Executor;
use crate::process::Deadline;
use crate::roles::is_program;

pub struct Project {
    pub(crate) manifest: Manifest,
    /// `None` for the built-in gates.
    pub(crate) name: Option<String>,
    /// As the user gave it with `-d`.
    pub(crate) dir: Option<PathBuf>,
    /// `None` for the built-in gates.
    pub(crate) manifest_file: Option<PathBuf>,
    /// What mutants' paths are relative to.
    pub folder: PathBuf,
    /// Whether code that `__CUDA_ARCH__` keeps from a GPU gets automatic mutants.
    pub(crate) mutates_host_branches: bool,
    pub(crate) backend: Box<dyn Backend>,
}

/// The project's own files, which are only ever read, and the way to run its gates.
pub(crate) trait Backend: SourceFiles + Sync {
    fn files(&self, manifest: &Manifest) -> Result<Vec<InnerPath>>;

    /// The commit under test.
    fn commit(&self, manifest: &Manifest) -> Option<String>;

    fn executor<'a>(
        &'a self,
        manifest: &'a Manifest,
        options: &'a Options,
        deadline: Deadline,
    ) -> Result<Box<dyn Executor + 'a>>;
}

impl Project {
    pub(crate) fn source(&self) -> &dyn SourceFiles {
        &*self.backend
    }

    pub(crate) fn gate(&self, name: &str) -> Result<&GateSpec> {
        let known = self.manifest.gates.iter().map(|gate| gate.name.as_str());
        self.manifest.gate(name).ok_or_else(|| anyhow!(unknown_name("gate", name, known)))
    }

    /// The gate's named mutants.
    pub(crate) fn mutants_of<'a>(&'a self, gate: &'a GateSpec) -> impl Iterator<Item = &'a Mutant> {
        gate.mutants.iter().filter_map(|name| self.manifest.mutant(name))
    }
}

/// Its checkout's commit, with `-dirty` if a tracked file has been edited since, or some of the source is not tracked.
pub(crate) fn commit_of(folder: &Path, source: &[InnerPath]) -> Option<String> {
    let commit = String::from_utf8(git(folder, &["rev-parse", "HEAD"])?).ok()?;
    let untracked = git(folder, &["ls-files", "-z", "--others", "--exclude-standard"])?;
    let untracked: HashSet<_> = untracked.split(|&byte| byte == 0).collect();
    let is_dirty = !git(folder, &["status", "--porcelain", "--untracked-files=no"])?.is_empty()
        || source.iter().any(|file| is_program(file) && untracked.contains(file.as_str().as_bytes()));
    Some(format!("{}{}", commit.trim(), if is_dirty { "-dirty" } else { "" }))
}

pub(crate) fn git(folder: &Path, arguments: &[&str]) -> Option<Vec<u8>> {
    let mut git = Command::new("git");
    git.arg("--no-optional-locks").args(arguments).current_dir(folder).stdin(Stdio::null());
    git.output().ok().filter(|output| output.status.success()).map(|output| output.stdout)
}
