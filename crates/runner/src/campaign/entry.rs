//! A gate's and a mutant's entries in the record, before anything has run.

use exl3_mutants::{DOUBLING, DeviceKind, Gate, Patched};
use exl3_record::{Scope, Site};

use crate::automatic::Candidate;
use crate::plan::{PlannedGate, PlannedMutant};
use crate::{DeviceChoice, Options, Project};

pub(super) fn gate(project: &Project, options: &Options, scope: Scope, planned: &PlannedGate<'_>) -> exl3_record::Gate {
    exl3_record::Gate {
        about: planned.gate.about.clone(),
        control: planned.gate.control,
        mutants_available: planned.available,
        mutants: planned.mutants.iter().map(|own| mutant(project, options, planned.gate, own)).collect(),
        ..exl3_record::Gate::new(&planned.gate.name, scope)
    }
}

pub(super) fn mutant(
    project: &Project,
    options: &Options,
    gate: &Gate,
    planned: &PlannedMutant,
) -> exl3_record::Mutant {
    let mutant = &planned.mutant;
    let left_out = match (mutant.only_on, options.on_gpu()) {
        (Some(DeviceKind::Cpu), true) => Some("only the cpu device can expose it"),
        (Some(DeviceKind::Cuda), false) => Some("only a GPU can expose it"),
        _ => None,
    };
    exl3_record::Mutant {
        about: mutant.about.clone(),
        class: mutant.class.clone(),
        operator: mutant.operator.clone(),
        harmless: mutant.harmless,
        left_out: left_out.map(str::to_owned),
        waiver: project.manifest.waiver(&gate.name, &mutant.name).map(|waiver| waiver.reason.clone()),
        command: repeating(project, options, gate, planned),
        ..exl3_record::Mutant::new(&mutant.name)
    }
}

/// The entry of an automatic mutant of the built-in kernels, under one of its gates.
pub(super) fn swept(
    project: &Project,
    options: &Options,
    gate: &Gate,
    candidate: &Candidate<'_>,
) -> exl3_record::Mutant {
    let planned = PlannedMutant { mutant: candidate.automatic.mutant.clone(), patch: None };
    let mut entry =
        exl3_record::Mutant { waiver: waiver(project, candidate), ..mutant(project, options, gate, &planned) };
    if let Ok(patched) = planned.mutant.apply(project, DOUBLING) {
        (entry.diff, entry.sites) = (patched.diff(), sites(&patched));
    }
    entry
}

pub(super) fn waiver(project: &Project, candidate: &Candidate<'_>) -> Option<String> {
    let waiver = candidate.gates.iter().find_map(|gate| project.manifest.waiver(&gate.name, candidate.name()));
    waiver.map(|waiver| waiver.reason.clone())
}

pub(super) fn sites(patched: &Patched) -> Vec<Site> {
    let of_file = |change: &exl3_mutants::FileChange| {
        let file = change.file.to_string();
        change.lines().into_iter().map(move |line| Site { file: file.clone(), line, end_line: line })
    };
    patched.files.iter().flat_map(of_file).collect()
}

/// The command that runs this mutant alone, from the folder where this run was started.
fn repeating(project: &Project, options: &Options, gate: &Gate, planned: &PlannedMutant) -> String {
    let path = |path: &std::path::PathBuf| path.to_string_lossy().into_owned();
    let mut words = vec!["lab".to_owned(), "gate".to_owned(), gate.name.clone()];
    for (option, value) in [
        ("--mutate", planned.patch.is_none().then(|| planned.mutant.name.clone())),
        ("--patch", planned.patch.as_ref().map(path)),
        ("-d", project.tree().and_then(|tree| tree.given.as_ref()).map(path)),
        ("--device", (options.choice != DeviceChoice::Auto).then(|| options.choice.to_string())),
        ("--seed", (options.seed != 0).then(|| options.seed.to_string())),
        ("--checkpoint", options.checkpoint.as_ref().map(path)),
        ("--scratch", options.scratch.as_ref().map(path)),
    ] {
        match value {
            Some(value) if value.starts_with('-') => words.push(format!("{option}={value}")),
            Some(value) => words.extend([option.to_owned(), value]),
            None => {}
        }
    }
    words.extend(options.full_size.then(|| "--full-size".to_owned()));
    shell_line(&words)
}

pub(super) fn shell_line(words: &[String]) -> String {
    shlex::Quoter::new().allow_nul(true).join(words.iter().map(String::as_str)).unwrap_or_default()
}
