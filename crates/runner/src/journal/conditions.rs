//! Everything that the results of a run depend on, from which their keys are made.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

use crate::Options;
use crate::process::MARK_PREFIX;
use crate::scratch::stamps;

/// A test may heed any variable. These differ between shells, logins and CI jobs, and are taken to mean nothing to it.
static INCIDENTAL: LazyLock<Regex> = LazyLock::new(|| {
    let shell =
        "_|OLDPWD|PWD|SHLVL|COLUMNS|LINES|STY|.*COLOR.*|.*DISPLAY|.*TERM.*|(TMUX|VSCODE|KITTY|KONSOLE|WINDOW|WT_).*";
    let login = "HOSTNAME|INVOCATION_ID|JOURNAL_STREAM|XAUTHORITY|(DBUS|GNOME|GPG|SSH|SYSTEMD|WSL|XDG)_.*";
    let job = "BUILD_(ID|NUMBER|TAG|URL)|Image.*|(ACTIONS|BUILDKITE|CI|CIRCLE|GITHUB|GITLAB|JENKINS|RUNNER|SLURM)_.*";
    Regex::new(&format!("^({shell}|{login}|{job}|{MARK_PREFIX}.*)$")).expect("a fixed pattern")
});

pub(crate) struct Conditions(String);

impl Conditions {
    /// `source` is a digest.
    pub fn new(options: &Options, source: &str) -> Self {
        let variables =
            BTreeMap::from_iter(std::env::vars_os().filter(|(name, _)| !INCIDENTAL.is_match(&name.to_string_lossy())));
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
