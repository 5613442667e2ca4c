//! Writes a gate's cases to a folder.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use exl3_checkpoint::to_safetensors;
use exl3_record::Status;

use super::list::{CaseList, Entry, LIST_FILE, digest, file_stem, tensor_file};
use super::options::{CaseOptions, Sums, arithmetic, open_gate};
use crate::harness::Setup;
use crate::problem::{self, Arithmetic, Generator, Inputs, Problem, case_seed};

/// A case with a wider tolerance than this, by relative RMS, would let almost anything pass.
const WIDEST_TOLERANCE: f64 = 0.125;

pub struct Written {
    pub cases: usize,
    /// The names of the cases that were left out, by the reason.
    pub left_out: BTreeMap<String, Vec<String>>,
}

/// Replaces the cases that an earlier call wrote to `folder`, and touches no other file there.
pub fn write_cases(options: &CaseOptions, folder: &Path) -> Result<Written> {
    options.check()?;
    let &CaseOptions { activations, sums, seed, full_size, .. } = options;
    let (gate, arithmetic) = (open_gate(&options.gate)?.0, arithmetic(activations, sums));
    let cases = (gate.cases)(&Setup { seed, full_size, checkpoint: options.checkpoint.clone(), ..Setup::default() })?;
    let cannot_write = || format!("cannot write to {}", folder.display());
    fs::create_dir_all(folder).with_context(cannot_write)?;
    let earlier = earlier_cases(folder)?;
    let staging = tempfile::tempdir_in(folder).with_context(cannot_write)?;

    let mut list =
        CaseList { gate: gate.name.to_owned(), activations, sums, seed, cases: Vec::new(), left_out: BTreeMap::new() };
    let random = (gate.cases)(&Setup { seed, full_size, ..Setup::default() })?;
    let mut has_real_weights = false;
    for case in &cases {
        let Some(pose) = &case.pose else { continue };
        let problems = pose(&mut Generator::for_formats(case_seed(gate.name, &case.name, seed), options.formats()))?;
        for (index, problem) in problems.iter().enumerate() {
            let part = if problems.len() > 1 { format!("-part-{}", index + 1) } else { String::new() };
            let (name, inputs) = (file_stem(&case.name) + &part, problem.inputs(arithmetic));
            if let Some(why) = unfit(&**problem, &inputs, options, arithmetic) {
                list.left_out.entry(why.to_owned()).or_default().push(name);
                continue;
            }
            ensure!(list.cases.iter().all(|entry| entry.name != name), "two cases would both be named {name}");
            let bytes = to_safetensors(&inputs.tensors.into_values().collect::<Vec<_>>())?;
            fs::write(tensor_file(staging.path(), &name), &bytes).with_context(cannot_write)?;
            has_real_weights |= random.iter().all(|it| it.name != case.name);
            let digest = digest(gate.name, &inputs.parameters, &bytes);
            list.cases.push(Entry { name, about: problem.about(), parameters: inputs.parameters, digest });
        }
    }
    ensure!(!list.cases.is_empty(), "the options leave {} no case", gate.name);
    ensure!(
        has_real_weights || options.checkpoint.is_none(),
        "the options leave out every case of the checkpoint's weights"
    );
    replace(folder, &earlier, staging.path(), &list).with_context(cannot_write)?;
    Ok(Written { cases: list.cases.len(), left_out: list.left_out })
}

fn unfit(
    problem: &dyn Problem,
    inputs: &Inputs,
    options: &CaseOptions,
    arithmetic: Arithmetic,
) -> Option<&'static str> {
    let exceeds = |axis: usize, most: Option<usize>| {
        most.is_some_and(|most| problem.outputs().iter().any(|output| output.shape[axis] > most))
    };
    if !inputs.formats.iter().all(|&format| options.supports(format)) {
        Some("another rate or codebook")
    } else if exceeds(0, options.max_rows) || exceeds(1, options.max_width) {
        Some("too large")
    } else if options.sums == Sums::Fp16 && !has_answer(problem, arithmetic) {
        Some("beyond fp16 sums")
    } else {
        None
    }
}

/// Whether a right implementation with this arithmetic can come near the exact answer.
fn has_answer(problem: &dyn Problem, arithmetic: Arithmetic) -> bool {
    problem::expect(arithmetic, |arithmetic| problem.answer(arithmetic, &[])).iter().all(|expected| {
        let found = expected.compare("", &expected.rounded);
        found.status == Status::Green && found.rms.and_then(|rms| rms.tolerance).unwrap_or(0.0) <= WIDEST_TOLERANCE
    })
}

/// The cases in `folder` whose files are still as the lab wrote them.
fn earlier_cases(folder: &Path) -> Result<Vec<String>> {
    if folder.join(LIST_FILE).symlink_metadata().is_err() {
        return Ok(Vec::new());
    }
    let list = CaseList::read(folder).context("the folder has a file that would be overwritten")?;
    let unchanged = list.cases.iter().filter(|entry| list.unchanged_bytes(folder, entry).is_ok());
    Ok(unchanged.map(|entry| entry.name.clone()).collect())
}

fn replace(folder: &Path, earlier: &[String], staging: &Path, list: &CaseList) -> Result<()> {
    let names = || list.cases.iter().map(|entry| &entry.name);
    let is_foreign = |name: &&String| !earlier.contains(name) && tensor_file(folder, name).symlink_metadata().is_ok();
    if let Some(name) = names().find(is_foreign) {
        bail!("it would overwrite {name}.safetensors, which is not as the lab wrote it");
    }
    fs::write(staging.join(LIST_FILE), format!("{}\n", serde_json::to_string_pretty(list)?))?;
    earlier.iter().try_for_each(|name| fs::remove_file(tensor_file(folder, name)))?;
    // The list goes first, so that after an interruption each file there is known for the lab's.
    fs::rename(staging.join(LIST_FILE), folder.join(LIST_FILE))?;
    Ok(names().try_for_each(|name| fs::rename(tensor_file(staging, name), tensor_file(folder, name)))?)
}
