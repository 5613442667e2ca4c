//! The record of a plan before anything has run.

use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::{Result, bail};
use exl3_mutants::{DOUBLING, FileChange, GateSpec, Hazard, Patched, Stale, function_lines};
use exl3_record::{Baseline, DeviceKind, Mutant, Run, Scope, Seen, Site, Status};

use crate::executor::Executor;
use crate::plan::{Origin, Planned};
use crate::{Options, Plan, Project};

pub(crate) struct Outline {
    /// With no mutants.
    pub run: Run,
    /// In the order of the record, each with the index of its first gate.
    pub mutants: Vec<(usize, Mutant)>,
}

impl Outline {
    /// Also gives the mutants that there is something to run of.
    pub fn new<'p>(
        plan: &'p Plan<'p>,
        options: &Options,
        executor: &dyn Executor,
    ) -> Result<(Self, Vec<&'p Planned<'p>>)> {
        let mut run = blank_record(plan.project, options, executor);
        (run.sample, run.skipped) = (plan.sample, plan.skipped.clone());
        (run.shard, run.selection_digest) = plan.shard.clone().unzip();
        run.untouched = plan.is_untouched;
        run.gates.extend(plan.gates.iter().map(|planned| {
            exl3_record::GateResult {
                about: planned.gate.about.clone(),
                control: planned.gate.control,
                left_out: options.lack(planned.gate).map(str::to_owned),
                baseline: options
                    .lack(planned.gate)
                    .map(|why| Baseline::not_run(format!("left out here: {why}")))
                    .unwrap_or_default(),
                mutants_available: planned.available,
                ..exl3_record::GateResult::new(&planned.gate.name, plan.scope)
            }
        }));

        if let Some(gate) = run.gates.first().filter(|gate| plan.scope == Scope::Gate && gate.left_out.is_some()) {
            bail!("gate `{}` cannot run on this device: {}", gate.name, gate.left_out.as_deref().unwrap_or_default());
        }

        let (mut mutants, mut runnable) = (Vec::new(), Vec::new());
        for planned in &plan.mutants {
            let patched = planned.mutant.apply(executor.source(), DOUBLING);
            for change in patched.iter().flat_map(|patched| &patched.files) {
                run.sources
                    .entry(change.file.to_string())
                    .or_insert_with(|| String::from_utf8_lossy(&change.before).into());
                run.source_functions
                    .entry(change.file.to_string())
                    .or_insert_with(|| function_lines(&change.file, &change.before));
            }
            let left_out = why_left_out(planned, options, executor);
            runnable.extend((patched.is_ok() && left_out.is_none()).then_some(planned));
            let gate = run.gates.iter().position(|gate| gate.name == planned.gates[0].name).unwrap_or_default();
            mutants.push((
                gate,
                Mutant { left_out, ..describe(plan.project, options, planned, planned.gates[0], &patched) },
            ));
        }
        if let Some((_, first)) =
            mutants.first().filter(|_| plan.scope == Scope::Gate && mutants.iter().all(|it| it.1.is_left_out()))
        {
            let why = first.left_out.as_deref().unwrap_or_default();
            bail!("no selected mutant can run on this device; `{}` is left out because {why}", first.name);
        }
        mutants.sort_by_cached_key(|(_, it)| {
            it.sites.first().filter(|_| it.is_automatic()).map(|at| (at.file.clone(), at.line))
        });
        Ok((Self { run, mutants }, runnable))
    }
}

/// That of a run that has just begun, with no gates.
pub(crate) fn blank_record(project: &Project, options: &Options, executor: &dyn Executor) -> Run {
    Run {
        command: Some(shell_line(&options.command)).filter(|line| !line.is_empty()),
        project: project.name.clone(),
        commit: project.backend.commit(&project.manifest),
        seed: options.seed,
        started: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs(),
        ..Run::new(options.device.clone(), executor.digests().shared)
    }
}

fn why_left_out(planned: &Planned<'_>, options: &Options, executor: &dyn Executor) -> Option<String> {
    let why = match (planned.mutant.only_on, options.device.kind) {
        _ if planned.gates.iter().all(|gate| options.lack(gate).is_some()) => options.lack(planned.gates[0]),
        (Some(DeviceKind::Cpu), DeviceKind::Cuda) => Some("only the cpu device can expose it"),
        (Some(DeviceKind::Cuda), DeviceKind::Cpu) => Some("only a GPU can expose it"),
        (_, DeviceKind::Cuda) if planned.mutant.hazard == Some(Hazard::Hangs) && executor.screen().is_none() => {
            Some("it hangs, and is never launched on a GPU")
        }
        _ => None,
    };
    let other_arch = planned.mutant.arch.as_ref().filter(|&arch| options.device.arch.as_ref() != Some(arch));
    why.map(str::to_owned).or_else(|| Some(format!("only {} can expose it", other_arch?)))
}

/// A mutant's entry under one of its gates, as not run or as stale.
pub(crate) fn describe(
    project: &Project,
    options: &Options,
    planned: &Planned<'_>,
    gate: &GateSpec,
    patched: &Result<Patched, Stale>,
) -> Mutant {
    let mutant = &planned.mutant;
    let mut entry = Mutant {
        about: mutant.about.clone(),
        class: mutant.class.clone(),
        operator: mutant.operator.clone(),
        harmless: mutant.harmless,
        waiver: planned.waiver(project).and_then(Result::ok).map(|waiver| waiver.reason.clone()),
        note: planned.waiver(project).and_then(Result::err).map(|waiver| {
            format!("The waiver at {} has lapsed, since the code around this mutant has changed.", waiver.place)
        }),
        command: repeating(project, options, gate, planned),
        ..Mutant::new(&mutant.name)
    };
    match patched {
        Ok(patched) => (entry.diff, entry.sites) = (patched.diff(), patched.files.iter().flat_map(sites).collect()),
        Err(stale) => {
            entry.judge(Status::NotRun, Seen::NoMatch);
            entry.note = Some(stale.0.clone());
        }
    }
    // What it needs at the top of its file is no site.
    if let Some(automatic) = planned.automatic().filter(|_| entry.sites.len() > 1) {
        entry.sites.retain(|site| site.line >= automatic.line);
    }
    entry
}

fn sites(change: &FileChange) -> impl Iterator<Item = Site> {
    change.lines().into_iter().map(|line| Site { file: change.file.to_string(), line, end_line: line })
}

/// The command that runs this mutant alone on the same device, from the folder where this run was started.
fn repeating(project: &Project, options: &Options, gate: &GateSpec, planned: &Planned<'_>) -> String {
    let path = |path: &PathBuf| path.to_string_lossy().into_owned();
    let mut words = vec!["lab".to_owned(), "gate".to_owned(), gate.name.clone()];
    for (option, value) in [
        match &planned.origin {
            Origin::Patch(file) => ("--patch", Some(path(file))),
            _ => ("--mutate", Some(planned.mutant.name.clone())),
        },
        ("-d", project.dir.as_ref().map(path)),
        ("--device", Some(options.resolved().to_string())),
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

fn shell_line(words: &[String]) -> String {
    shlex::Quoter::new().allow_nul(true).join(words.iter().map(String::as_str)).unwrap_or_default()
}
