//! A temporary folder with a project, a cache and room for run folders.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;

pub struct Sandbox(TempDir);

#[derive(Debug)]
pub struct Ran {
    pub exit: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Sandbox {
    /// The files go in the folder `project`.
    pub fn with(files: &[(&str, &str)]) -> Self {
        let sandbox = Self(tempfile::tempdir().unwrap());
        fs::create_dir(sandbox.path("project")).unwrap();
        files.iter().for_each(|(name, text)| sandbox.write(&format!("project/{name}"), text));
        sandbox
    }

    /// The project is a copy of this folder of `examples`.
    pub fn with_example(name: &str) -> Self {
        let (sandbox, example) = (Self::with(&[]), format!("{}/../examples/{name}/.", env!("CARGO_MANIFEST_DIR")));
        assert!(Command::new("cp").args(["-R", &example]).arg(sandbox.path("project")).status().unwrap().success());
        sandbox
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    /// Empty if there is no such file.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// `lab` with these words.
    pub fn command(&self, words: &str) -> Command {
        let mut command = self.program(env!("CARGO_BIN_EXE_lab"));
        command.args(words.split_whitespace());
        command
    }

    /// It runs in the sandbox's top folder, which it knows as `$SANDBOX`.
    pub fn program(&self, name: &str) -> Command {
        let mut command = Command::new(name);
        command.current_dir(self.0.path()).stdin(Stdio::null());
        command.env("LAB_CACHE", self.path("cache")).env("SANDBOX", self.0.path()).env_remove("GITHUB_ACTIONS");
        command.env("CUDA_VISIBLE_DEVICES", "").stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn lab(&self, words: &str) -> Ran {
        Ran::from(&mut self.command(words))
    }

    /// Runs on the project, with the scratch copy in `scratch/tree`.
    pub fn on_project(&self, words: &str) -> Ran {
        self.lab(&format!("{words} -d project --scratch scratch"))
    }

    pub fn record(&self, folder: &str) -> Value {
        serde_json::from_str(&self.read(&format!("{folder}/run.json"))).unwrap()
    }

    /// "gate/mutant outcome" for each mutant in the run folder.
    pub fn outcomes(&self, folder: &str) -> Vec<String> {
        let word = |value: &Value| value.as_str().unwrap().to_owned();
        let of_gate = |gate: &Value| -> Vec<String> {
            let line = |mutant: &Value| {
                format!("{}/{} {}", word(&gate["name"]), word(&mutant["name"]), word(&mutant["outcome"]))
            };
            gate["mutants"].as_array().unwrap().iter().map(line).collect()
        };
        self.record(folder)["gates"].as_array().unwrap().iter().flat_map(of_gate).collect()
    }

    /// Every path under the folder, with its content or its link's target.
    pub fn snapshot(&self, folder: &str) -> BTreeMap<PathBuf, Vec<u8>> {
        let (mut found, mut pending) = (BTreeMap::new(), vec![self.path(folder)]);
        while let Some(path) = pending.pop() {
            let link = fs::read_link(&path).map(|target| target.into_os_string().into_encoded_bytes());
            if link.is_err() && path.is_dir() {
                pending.extend(fs::read_dir(&path).unwrap().map(|entry| entry.unwrap().path()));
            }
            found.insert(path.clone(), link.or_else(|_| fs::read(&path)).unwrap_or_default());
        }
        found
    }
}

impl From<&mut Command> for Ran {
    fn from(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let text = |bytes: Vec<u8>| String::from_utf8(bytes).unwrap();
        Self { exit: output.status.code().unwrap(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }
}

impl Ran {
    /// Asserts the exit code, and that the text was printed.
    #[track_caller]
    pub fn is(&self, exit: i32, says: &str) -> &Self {
        let printed = format!("{}{}", self.stdout, self.stderr);
        assert!(
            self.exit == exit && printed.contains(says),
            "wanted {exit} and {says:?}, got {}:\n{printed}",
            self.exit
        );
        self
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}

/// Those of every gate in a record.
pub fn mutants(record: &Value) -> impl Iterator<Item = &Value> {
    record["gates"].as_array().unwrap().iter().flat_map(|gate| gate["mutants"].as_array().unwrap())
}

pub fn signal(name: &str, to: &Child) {
    Command::new("sh").args(["-c", &format!("kill -{name} {}", to.id())]).status().unwrap();
}

#[track_caller]
pub fn wait_until(holds: impl Fn() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(30), "it never happened");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Whether every process whose id is a line of the text has ended.
pub fn all_ended(ids: &str) -> bool {
    let stat = |id: &str| fs::read_to_string(Path::new("/proc").join(id).join("stat"));
    !ids.is_empty() && ids.lines().all(|id| !stat(id).is_ok_and(|stat| !stat.contains(") Z ")))
}
