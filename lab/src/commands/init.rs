//! `lab init`.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, ensure};
use exl3_runner::MANIFEST;
use serde_json::json;

use crate::cli::Shared;
use crate::output::Printout;

/// Write a commented lab.toml for a CMake, pytest, cargo or other project
#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args, shared: &Shared) -> anyhow::Result<Printout> {
    let folder = shared.dir.as_deref().unwrap_or(Path::new("."));
    let file = shared.dir.clone().unwrap_or_default().join(MANIFEST);
    let shown = file.display().to_string();
    ensure!(file.symlink_metadata().is_err(), "{shown} exists already, and was left as it is");
    let (kind, text) = exl3_runner::starter(folder).with_context(|| format!("cannot look at {}", folder.display()))?;
    let written = File::create_new(&file).and_then(|mut file| file.write_all(text.as_bytes()));
    written.with_context(|| format!("cannot write {shown}"))?;
    let text = format!(
        "Wrote {shown} (kind of project: {kind}).\nCheck its commands, fill in a mutant, then run `lab list` and `lab matrix`."
    );
    Ok(Printout::new(text, json!({ "file": shown, "kind": kind })))
}
