//! The built-in gates as a project.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::{fs, io};

use anyhow::{Result, anyhow, bail};
use exl3_mutants::{AutoTarget, GateSpec, Includes, InnerPath, Manifest, SourceFiles, unknown_name};

use super::Workers;
use crate::executor::Executor;
use crate::process::Deadline;
use crate::project::{Backend, commit_of};
use crate::{Options, Project};

/// What the `lab` binary knows of its own gates and kernels.
#[derive(Clone, Debug)]
pub struct BuiltIn {
    pub gates: Vec<BuiltInGate>,
    /// The kernel source: each file's path, and its text.
    pub kernels: BTreeMap<String, String>,
    /// Where those files lie in a checkout.
    pub folder: PathBuf,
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
    pub whole_model: bool,
}

impl Project {
    /// Joins the built-in gates to their catalogue of mutants.
    pub fn built_in(built_in: BuiltIn, mut manifest: Manifest) -> Result<Self> {
        let names = || built_in.gates.iter().map(|gate| gate.name.as_str());
        if let Some(stray) = manifest.gates.iter().find(|gate| !names().any(|name| name == gate.name)) {
            bail!("the catalogue names an {}", unknown_name("gate", &stray.name, names()));
        }
        let includes = Includes { source: &built_in, files: &built_in.files(&manifest)? };
        let described = |gate: &BuiltInGate| {
            let mut files: Vec<_> =
                gate.files.iter().flat_map(|file| InnerPath::new(file)).flat_map(|it| includes.of(&it)).collect();
            files.sort();
            files.dedup();
            GateSpec {
                name: gate.name.clone(),
                about: Some(gate.about.clone()),
                auto: files.iter().cloned().map(AutoTarget::whole).collect(),
                files,
                whole_model: gate.whole_model,
                ..manifest.gate(&gate.name).cloned().unwrap_or_default()
            }
        };
        manifest.gates = built_in.gates.iter().map(described).collect();
        // A branch for the host is a CPU twin: part of the cpu device, and not of the engine.
        let (folder, mutates_host_branches) = (built_in.folder.clone(), false);
        Ok(Self {
            manifest,
            name: None,
            dir: None,
            manifest_file: None,
            folder,
            mutates_host_branches,
            backend: Box::new(built_in),
        })
    }
}

impl SourceFiles for BuiltIn {
    fn read(&self, file: &InnerPath) -> io::Result<Vec<u8>> {
        self.kernels.read(file)
    }
}

impl Backend for BuiltIn {
    fn files(&self, _: &Manifest) -> Result<Vec<InnerPath>> {
        self.kernels.keys().map(|file| InnerPath::new(file).map_err(|why| anyhow!(why))).collect()
    }

    /// They have one only in a checkout that holds the same text.
    fn commit(&self, _: &Manifest) -> Option<String> {
        let is_here =
            |(file, text): (&String, &String)| fs::read(self.folder.join(file)).is_ok_and(|it| it == text.as_bytes());
        self.kernels.iter().all(is_here).then(|| commit_of(&self.folder, &[])).flatten()
    }

    fn executor<'a>(
        &'a self,
        manifest: &'a Manifest,
        options: &'a Options,
        deadline: Deadline,
    ) -> Result<Box<dyn Executor + 'a>> {
        Ok(Box::new(Workers::new(self, manifest, options, deadline)?))
    }
}
