//! `lab init`.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, ensure};
use exl3_runner::MANIFEST;
use serde_json::json;

use crate::cli::Shared;
use crate::gate_run::CommandOptions;
use crate::output::Printout;

/// Write a commented lab.toml for a CMake, pytest, cargo or other project
///
/// It runs CMake, CTest and pytest in a scratch copy, and builds there for up to a minute, to find the tests.
#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args, shared: &Shared) -> anyhow::Result<Printout> {
    let folder = shared.dir.as_deref().unwrap_or(Path::new("."));
    let file = shared.dir.clone().unwrap_or_default().join(MANIFEST);
    let shown = file.display().to_string();
    ensure!(file.symlink_metadata().is_err(), "{shown} exists already, and was left as it is");
    let starter = exl3_runner::starter(folder, &CommandOptions::default().resolve(shared, true)?);
    let starter = starter.with_context(|| format!("cannot look at {}", folder.display()))?;
    let written = File::create_new(&file).and_then(|mut file| file.write_all(starter.text.as_bytes()));
    written.with_context(|| format!("cannot write {shown}"))?;
    let cases: usize = starter.gates.iter().map(|gate| gate.test_cases.len()).sum();
    let text = format!(
        "Wrote {shown} (kind of project: {}). Gates: {}, test cases: {cases}, kernels: {}.\nCheck its commands, then run `{}`.",
        starter.kind,
        starter.gates.len(),
        starter.kernels.len(),
        starter.start
    );
    Ok(Printout::new(text, serde_json::to_value(&starter)?).with("file", json!(shown)))
}
