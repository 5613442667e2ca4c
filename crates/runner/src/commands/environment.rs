//! The shell and the environment of a user's commands, which keep mutants out of every shared cache.

use std::collections::BTreeMap;
use std::env;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::Result;

use super::oracle::OracleFiles;
use super::simulation::ReportFile;
use crate::scratch::{self, Confined};
use crate::{DeviceChoice, Options, Variables};

const SCRATCH: &str = "{scratch}";
/// Words of a command that stand for a path, each with the variable that holds it.
const PATHS: [(&str, &str); 3] = [(SCRATCH, "LAB_COPY"), ("{cases}", "LAB_CASES"), ("{outputs}", "LAB_OUTPUTS")];
const TORCH_EXTENSIONS: &str = "TORCH_EXTENSIONS_DIR";
const VISIBLE_DEVICES: &str = "CUDA_VISIBLE_DEVICES";

/// Variables that place a cache of compiled code, each with its folder under `.lab-cache` in the copy.
const CACHES: [(&str, &str); 8] = [
    (TORCH_EXTENSIONS, "torch-extensions"),
    ("TORCHINDUCTOR_CACHE_DIR", "inductor"),
    ("TRITON_CACHE_DIR", "triton"),
    ("CUDA_CACHE_PATH", "cuda"),
    ("CUPY_CACHE_DIR", "cupy"),
    ("NUMBA_CACHE_DIR", "numba"),
    ("CCACHE_DIR", "ccache"),
    ("SCCACHE_DIR", "sccache"),
];

/// Search paths, whose entries in the original tree would load code that is not mutated.
const SEARCH_PATHS: [&str; 4] = ["PYTHONPATH", "LD_LIBRARY_PATH", "CPATH", "CPLUS_INCLUDE_PATH"];

pub(super) struct Environment {
    pub copy: PathBuf,
    /// There is one if CUDA runs under `lab exec`.
    pub report: Option<ReportFile>,
    variables: Variables,
}

impl Environment {
    /// `own` is the `env` of `lab.toml`, which overrides the rest.
    pub fn new(original: &Path, copy: &Path, options: &Options, own: &BTreeMap<String, String>) -> Result<Self> {
        let mut variables = Variables::new();
        let mut set = |name: &str, value: Option<OsString>| drop(variables.insert(name.into(), value));
        for (name, folder) in CACHES {
            set(name, Some(copy.join(scratch::CACHES).join(folder).into()));
        }
        set("CARGO_TARGET_DIR", copy.join("Cargo.toml").exists().then(|| copy.join("target").into()));
        // Python trusts its bytecode if the source has the same size and second, as a mutant often has.
        set("PYTHONDONTWRITEBYTECODE", Some("1".into()));
        for name in SEARCH_PATHS {
            if let Some(paths) = env::var_os(name) {
                let moved = |path: PathBuf| {
                    let real = path.canonicalize().ok().filter(|_| path.is_absolute());
                    real.and_then(|real| Some(copy.join(real.strip_prefix(original).ok()?))).unwrap_or(path)
                };
                set(name, Some(env::join_paths(env::split_paths(&paths).map(moved)).unwrap_or(paths)));
            }
        }
        set("GIT_CEILING_DIRECTORIES", copy.parent().map(Into::into));
        for name in
            ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "OLDPWD", "PYTHONPYCACHEPREFIX", "CARGO_BUILD_TARGET_DIR"]
        {
            set(name, None);
        }
        set("PWD", Some(copy.into()));
        set("LAB_COPY", Some(copy.into()));
        set("LAB_DEVICE", Some(options.device.kind.to_string().into()));
        set("LAB_SEED", Some(options.seed.to_string().into()));
        set("LAB_CHECKPOINT", options.checkpoint.clone().map(Into::into));
        match options.choice {
            DeviceChoice::Cpu => set(VISIBLE_DEVICES, Some("".into())),
            DeviceChoice::Cuda(ordinal @ 1..) => {
                let visible = env::var(VISIBLE_DEVICES).ok();
                let card = visible.and_then(|cards| cards.split(',').nth(ordinal).map(str::to_owned));
                set(VISIBLE_DEVICES, Some(card.unwrap_or(ordinal.to_string()).into()));
            }
            _ => {}
        }
        for (name, value) in own {
            let parts: Vec<OsString> = value.split(SCRATCH).map(Into::into).collect();
            set(name, Some(parts.join(copy.as_os_str())));
        }
        let hides_gpus = own.get(VISIBLE_DEVICES).is_some_and(|cards| matches!(cards.as_str(), "" | "-1"));
        let report = (options.simulates && !hides_gpus).then(|| ReportFile::in_copy(copy));
        if let Some(report) = &report {
            options.services.simulate(&mut variables, copy, &report.0, options.seed)?;
        }
        Ok(Self { copy: copy.to_owned(), report, variables })
    }

    /// The same with no GPU, and CUDA under the simulator.
    pub fn simulated(&self, options: &Options) -> Result<Self> {
        let (mut variables, report) = (self.variables.clone(), ReportFile::in_copy(&self.copy));
        variables.insert(VISIBLE_DEVICES.into(), Some("".into()));
        options.services.simulate(&mut variables, &self.copy, &report.0, options.seed)?;
        Ok(Self { copy: self.copy.clone(), report: Some(report), variables })
    }

    pub fn name_oracle_files(&mut self, files: &OracleFiles) {
        let named = PATHS[1..].iter().zip([&files.cases, &files.outputs]);
        self.variables.extend(named.map(|((_, variable), path)| (variable.into(), Some(path.into()))));
    }

    /// A path reaches the shell as a variable, never as text of the line.
    pub fn command(&self, line: &str) -> Command {
        let known = PATHS.iter().filter(|(_, variable)| self.variables.contains_key(std::ffi::OsStr::new(variable)));
        let line =
            known.fold(line.to_owned(), |line, (word, variable)| line.replace(word, &format!("\"${variable}\"")));
        let mut command = Command::new("/bin/sh");
        command.arg("-c").arg(line).current_dir(&self.copy).stdin(Stdio::null());
        for (name, value) in &self.variables {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        command
    }

    /// A build of a torch extension that was killed leaves a file `lock`, which the next would wait on for ever.
    pub fn clear_torch_locks(&self) {
        let folder = self.variables.get(std::ffi::OsStr::new(TORCH_EXTENSIONS)).and_then(Option::as_ref);
        if let Some(folder) = folder.and_then(|folder| Confined(&self.copy).locate(Path::new(folder)).ok()) {
            clear_locks(&folder, 2);
        }
    }
}

fn clear_locks(folder: &Path, depth: usize) {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    for entry in entries.filter(|entry| depth > 0 && entry.file_type().is_ok_and(|kind| kind.is_dir())) {
        let _ = fs::remove_file(entry.path().join("lock"));
        clear_locks(&entry.path(), depth - 1);
    }
}
