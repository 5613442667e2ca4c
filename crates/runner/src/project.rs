//! What is on trial: the built-in gates, or the project that a `lab.toml` describes.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow, bail};
use exl3_mutants::{Gate, InnerPath, Manifest, Mutant, unknown_name};

use crate::scratch::Confined;

pub const MANIFEST: &str = "lab.toml";
/// Where the built-in kernels lie in the lab's repository.
pub const KERNELS: &str = "engine/kernels";

/// What the `lab` binary knows of its own gates and kernels.
#[derive(Clone, Debug)]
pub struct BuiltIn {
    pub gates: Vec<BuiltInGate>,
    /// The kernel source: each file's path, and its text.
    pub kernels: BTreeMap<String, String>,
    /// The program that speaks the worker's [protocol](crate::protocol).
    pub worker: PathBuf,
    pub worker_arguments: Vec<OsString>,
}

#[derive(Clone, Debug)]
pub struct BuiltInGate {
    pub name: String,
    pub about: String,
    /// The kernel files that it runs. The headers that they include need not be listed.
    pub files: Vec<String>,
    /// It runs every kernel, and is too slow and too distant from each for the automatic mutants of a matrix.
    pub is_whole_model: bool,
}

/// Where a user's project lies.
#[derive(Clone, Debug)]
pub(crate) struct Tree {
    /// The folder of `lab.toml` as the user gave it with `-d`.
    pub given: Option<PathBuf>,
    /// The same folder, canonical.
    pub folder: PathBuf,
    /// The top of what is copied, canonical.
    pub root: PathBuf,
}

#[derive(Clone, Debug)]
pub(crate) enum Kind {
    BuiltIn(BuiltIn),
    Commands(Tree),
}

#[derive(Clone, Debug)]
pub struct Project {
    pub(crate) manifest: Manifest,
    pub(crate) kind: Kind,
}

impl Project {
    /// Whether a command with this `-d` means a `lab.toml` rather than the built-in gates.
    pub fn is_meant(dir: Option<&Path>) -> bool {
        dir.is_some() || Path::new(MANIFEST).symlink_metadata().is_ok()
    }

    /// Reads the `lab.toml` in `dir`, or in the current folder.
    pub fn open(dir: Option<&Path>) -> Result<Self> {
        let file = dir.unwrap_or(Path::new("")).join(MANIFEST);
        let bytes = fs::read(&file).with_context(|| match dir {
            Some(dir) if dir.is_file() => format!("-d takes the folder that holds {MANIFEST}, not {}", dir.display()),
            _ => format!("cannot read {} (`lab init` writes one)", file.display()),
        })?;
        let folder = dir.unwrap_or(Path::new(".")).canonicalize()?;
        let manifest = Manifest::parse(&file.to_string_lossy(), &bytes, &|path| fs::read(folder.join(path)))?;
        let root =
            folder.join(manifest.root.as_deref().unwrap_or(".")).canonicalize().ok().filter(|root| root.is_dir());
        let root = root.with_context(|| format!("{}: `root` is not a folder", file.display()))?;
        Ok(Self { manifest, kind: Kind::Commands(Tree { given: dir.map(Path::to_owned), folder, root }) })
    }

    /// Joins the built-in gates to their catalogue of mutants.
    pub fn built_in(built_in: BuiltIn, mut catalogue: Manifest) -> Result<Self> {
        let names = || built_in.gates.iter().map(|gate| gate.name.as_str());
        if let Some(stray) = catalogue.gates.iter().find(|gate| !names().any(|name| name == gate.name)) {
            bail!("the catalogue names an {}", unknown_name("gate", &stray.name, names()));
        }
        let described = |gate: &BuiltInGate| Gate {
            name: gate.name.clone(),
            about: Some(gate.about.clone()),
            ..catalogue.gate(&gate.name).cloned().unwrap_or_default()
        };
        catalogue.gates = built_in.gates.iter().map(described).collect();
        Ok(Self { manifest: catalogue, kind: Kind::BuiltIn(built_in) })
    }

    pub(crate) fn gate(&self, name: &str) -> Result<&Gate> {
        let known = self.manifest.gates.iter().map(|gate| gate.name.as_str());
        self.manifest.gate(name).ok_or_else(|| anyhow!(unknown_name("gate", name, known)))
    }

    /// The gate's named mutants.
    pub(crate) fn mutants_of<'a>(&'a self, gate: &'a Gate) -> impl Iterator<Item = &'a Mutant> {
        gate.mutants.iter().filter_map(|name| self.manifest.mutant(name))
    }

    /// The commit under test. The built-in kernels have one only in a checkout that holds the same text.
    pub(crate) fn commit(&self) -> Option<String> {
        let folder = match &self.kind {
            Kind::Commands(tree) => tree.root.as_path(),
            Kind::BuiltIn(built_in) => {
                let is_here = |(file, text): (&String, &String)| {
                    fs::read(Path::new(KERNELS).join(file)).is_ok_and(|here| here == text.as_bytes())
                };
                built_in.kernels.iter().all(is_here).then_some(Path::new(KERNELS))?
            }
        };
        Some(String::from_utf8(git(folder, &["rev-parse", "HEAD"])?).ok()?.trim().to_owned())
    }

    /// The folder that mutants' paths are relative to.
    pub fn source_folder(&self) -> &Path {
        self.tree().map_or(Path::new(KERNELS), |tree| &tree.root)
    }

    pub(crate) fn tree(&self) -> Option<&Tree> {
        match &self.kind {
            Kind::Commands(tree) => Some(tree),
            Kind::BuiltIn(_) => None,
        }
    }
}

/// The project's own files, which are only ever read.
impl exl3_mutants::Source for Project {
    fn read(&self, file: &InnerPath) -> std::io::Result<Vec<u8>> {
        match &self.kind {
            Kind::BuiltIn(built_in) => built_in.kernels.read(file),
            Kind::Commands(tree) => Confined(&tree.root).read(file),
        }
    }
}

impl Tree {
    pub fn name(&self) -> String {
        self.root.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// The files, and the whole folders, that git ignores.
    pub fn ignored(&self) -> BTreeSet<PathBuf> {
        use std::os::unix::ffi::OsStrExt;
        let listed = git(&self.root, &["ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"]);
        let listed = listed.unwrap_or_default();
        // A project that lies in an ignored folder is listed as `./`.
        let names = listed.split(|&byte| byte == 0).filter(|name| !name.is_empty() && *name != b"./");
        names.map(|name| std::ffi::OsStr::from_bytes(name).into()).collect()
    }
}

fn git(folder: &Path, arguments: &[&str]) -> Option<Vec<u8>> {
    let mut git = Command::new("git");
    git.arg("--no-optional-locks").args(arguments).current_dir(folder).stdin(Stdio::null());
    git.output().ok().filter(|output| output.status.success()).map(|output| output.stdout)
}
