//! The project that a `lab.toml` describes.

use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result};
use exl3_mutants::{InnerPath, Manifest, SourceFiles};

use super::{Commands, spelled};
use crate::executor::Executor;
use crate::process::Deadline;
use crate::project::{Backend, commit_of};
use crate::scratch::{Confined, Inventory, ProjectCopy, Recipes, Scratch};
use crate::{Options, Project, note};

pub const MANIFEST: &str = "lab.toml";

/// Where a user's project lies. Both paths are canonical.
pub(super) struct Tree {
    /// The folder of `lab.toml`.
    folder: PathBuf,
    /// The top of what is copied.
    root: PathBuf,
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
        Ok(Self {
            manifest,
            name: Some(root.file_name().unwrap_or_default().to_string_lossy().into_owned()),
            dir: dir.map(Path::to_owned),
            manifest_file: Some(file),
            folder: root.clone(),
            mutates_host_branches: true,
            backend: Box::new(Tree { folder, root }),
        })
    }
}

impl SourceFiles for Tree {
    fn read(&self, file: &InnerPath) -> io::Result<Vec<u8>> {
        Confined(&self.root).read(file)
    }
}

impl Backend for Tree {
    fn files(&self, manifest: &Manifest) -> Result<Vec<InnerPath>> {
        let entries = Inventory::of(&self.root, &manifest.exclude, &manifest.link)?.entries;
        Ok(entries
            .iter()
            .filter(|it| !it.metadata.is_dir())
            .flat_map(|it| InnerPath::new(&it.path.to_string_lossy()))
            .collect())
    }

    fn commit(&self, manifest: &Manifest) -> Option<String> {
        commit_of(&self.root, &self.files(manifest).ok()?)
    }

    fn executor<'a>(
        &'a self,
        manifest: &'a Manifest,
        options: &'a Options,
        deadline: Deadline,
    ) -> Result<Box<dyn Executor + 'a>> {
        if options.jobs.is_some_and(|jobs| jobs > 1) {
            note("--jobs has no effect on a lab.toml, whose mutants share one scratch copy; use --shard");
        }
        Ok(Box::new(self.commands(manifest, options, deadline)?))
    }
}

impl Tree {
    pub fn at(root: &Path) -> Self {
        Self { folder: root.to_owned(), root: root.to_owned() }
    }

    pub fn commands<'a>(
        &self,
        manifest: &'a Manifest,
        options: &'a Options,
        deadline: Deadline,
    ) -> Result<Commands<'a>> {
        let scratch = Scratch::kept(&self.root, &self.folder, options.scratch.as_deref(), &options.scratch_home)?;
        let inventory = Inventory::of(&self.root, &manifest.exclude, &manifest.link)?;
        let copy = ProjectCopy::open(&self.root, inventory, recipes(manifest, options), scratch)?;
        Commands::new(manifest, options, copy, deadline)
    }
}

fn recipes(manifest: &Manifest, options: &Options) -> Recipes {
    // What was built outside the simulator cannot run in it.
    let conditions = (options.device.kind, options.simulates);
    let gates = manifest.gates.iter().chain(manifest.reach.iter().map(|reach| &reach.production));
    Recipes {
        setup: format!("{} {conditions:?}", spelled(&manifest.setup, &manifest.env)),
        builds: gates.flat_map(|gate| [&gate.build, &gate.run].map(|lines| spelled(lines, &gate.env))).collect(),
    }
}
