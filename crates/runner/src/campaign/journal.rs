//! Results that `--resume` may reuse, each under a hash of everything that it depends on.

use std::collections::HashMap;
use std::fmt::Debug;
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use exl3_record::{Baseline, Mutant};
use serde::{Deserialize, Serialize};

use crate::process::MARK_PREFIX;
use crate::project::Kind;
use crate::scratch::lock;
use crate::{Options, Project};

/// In the run folder. It is locked while a run writes there.
pub(crate) const JOURNAL: &str = "resume.jsonl";

/// Variables that choose or steer a compiler, by how their names start.
const BUILD_VARIABLES: [&str; 10] =
    ["LAB_", "CC", "CXX", "CFLAGS", "CPPFLAGS", "LDFLAGS", "CUDA", "NVCC", "RUSTFLAGS", "TORCH_CUDA_ARCH_LIST"];

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Saved {
    Baseline(Baseline),
    Mutant(Box<Mutant>),
    /// An automatic mutant of the built-in kernels, after the gate that decided it.
    Swept(String, Box<Mutant>),
    Floor(f64),
    /// What was saved under this key is not to be trusted after all.
    Withdrawn,
}

pub(super) struct Journal<'a> {
    file: &'a File,
    /// What every result of this run depends on.
    conditions: String,
    earlier: HashMap<String, Saved>,
}

impl<'a> Journal<'a> {
    /// Claims the run folder, for as long as the file stays open.
    pub fn claim(out: &Path) -> Result<File> {
        fs::create_dir_all(out).with_context(|| format!("cannot create the run folder {}", out.display()))?;
        lock(&out.join(JOURNAL))?.with_context(|| format!("another run is writing to {}; give -o DIR", out.display()))
    }

    pub fn open(mut file: &'a File, project: &Project, options: &Options, source: &str) -> Result<Self> {
        let path = options.out.join(JOURNAL);
        let mut earlier = HashMap::new();
        if options.resume {
            // A kill may have cut the last line short.
            earlier.extend(
                fs::read(&path)?.split(|&byte| byte == b'\n').flat_map(serde_json::from_slice::<(String, Saved)>),
            );
            file.write_all(b"\n")?;
        } else {
            file.set_len(0)?;
        }
        let steers_build =
            |name: &str| !name.starts_with(MARK_PREFIX) && BUILD_VARIABLES.iter().any(|start| name.starts_with(start));
        let mut variables: Vec<_> =
            std::env::vars_os().filter(|(name, _)| steers_build(&name.to_string_lossy())).collect();
        variables.sort();
        // The built-in gates' cases and tolerances are in the worker's program.
        let program = match &project.kind {
            Kind::BuiltIn(built_in) => {
                Some(blake3::Hasher::new().update_reader(File::open(&built_in.worker)?)?.finalize())
            }
            Kind::Commands(_) => None,
        };
        let flags = (options.resolved(), &options.device, options.seed, options.timeout, options.memory_limit);
        let checkpoint = (options.checkpoint.as_deref().map(file_stamps), options.full_size);
        let setup = (&project.manifest.setup, project.manifest.build_timeout);
        let conditions =
            format!("{:?}", (env!("CARGO_PKG_VERSION"), source, setup, program, flags, checkpoint, variables));
        Ok(Self { file, conditions: blake3::hash(conditions.as_bytes()).to_string(), earlier })
    }

    /// The key of a result that depends on `subject`, besides the run's conditions.
    pub fn key(&self, subject: &dyn Debug) -> String {
        blake3::hash(format!("{} {subject:?}", self.conditions).as_bytes()).to_string()
    }

    pub fn earlier(&self, key: &str) -> Option<&Saved> {
        self.earlier.get(key)
    }

    pub fn save(&self, key: &str, result: &Saved) -> Result<()> {
        let line = serde_json::to_string(&(key, result))? + "\n";
        { self.file }.write_all(line.as_bytes()).with_context(|| format!("cannot write {JOURNAL} in the run folder"))
    }
}

/// A checkpoint is too large to read, so its files' names, sizes and times stand for it.
fn file_stamps(checkpoint: &Path) -> Vec<String> {
    let folder = checkpoint.parent().filter(|_| checkpoint.is_file()).unwrap_or(checkpoint);
    let files = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let stamp = |file: &Path| file.metadata().map(|found| (found.len(), found.modified().ok())).ok();
    let mut stamps: Vec<_> = files.map(|file| format!("{file:?} {:?}", stamp(&file))).collect();
    stamps.sort();
    stamps
}
