//! One run, from a plan to a run folder.

mod entry;
mod gate_run;
mod journal;
mod progress;
mod recorder;
mod schedule;
mod sweeping;

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, bail, ensure};
use exl3_record::{Run, Scope, State};
use exl3_reports::Report;

use self::gate_run::GateRun;
pub(crate) use self::journal::JOURNAL;
use self::journal::Journal;
use self::progress::Progress;
use self::recorder::Recorder;
use crate::bench::{Bench, Commands, Workers};
use crate::plan::Plan;
use crate::process::{Deadline, Stopped, catch_interrupts};
use crate::project::Kind;
use crate::scratch::{ProjectCopy, Scratch, resolved};
use crate::{Options, Project, Selection, note};

const TICK: Duration = Duration::from_millis(250);

/// What the gates of a run share.
struct Campaign<'a> {
    project: &'a Project,
    options: &'a Options,
    journal: Journal<'a>,
    recorder: &'a Recorder,
    progress: &'a Progress,
}

/// Runs what is selected, keeping the record in the run folder current, and leaves the reports there.
pub fn run(project: &Project, selection: &Selection, options: &Options) -> Result<Report> {
    let deadline = Deadline(options.max_time.map(|time| Instant::now() + time));
    let plan = Plan::new(project, selection, options)?;
    let can_compare = !plan.swept.is_empty() && !options.on_gpu();
    ensure!(
        can_compare || !options.compare_alone,
        "--compare-alone needs automatic mutants of the built-in gates, and --device cpu"
    );
    let record = first_record(project, options, &plan)?;
    let is_top = project.tree().is_some_and(|tree| resolved(&options.out).is_ok_and(|out| out == tree.root));
    ensure!(!is_top, "the run folder cannot be the project itself; give -o a folder of its own");
    catch_interrupts();
    let scratch = match project.tree() {
        Some(tree) => Scratch::kept(tree, options.scratch.as_deref())?,
        None => Scratch::temporary(options.scratch.as_deref())?,
    };
    let claim = Journal::claim(&options.out)?;
    let (recorder, progress) = (&Recorder::start(record, &options.out)?, &Progress::new(&plan));
    let campaign = |source: &str| {
        anyhow::Ok(Campaign {
            project,
            options,
            journal: Journal::open(&claim, project, options, source)?,
            recorder,
            progress,
        })
    };
    while_reporting(recorder, progress, || match &project.kind {
        Kind::BuiltIn(built_in) => {
            let described = format!("{} {:?} {:?}", env!("CARGO_PKG_VERSION"), built_in.kernels, project.manifest);
            let digest = blake3::hash(described.as_bytes()).to_string();
            recorder.set_digest(digest.clone());
            let (campaign, workers) = (campaign(&digest)?, Workers::new(built_in, options, scratch, deadline)?);
            campaign.sweep(&plan, &campaign.run_plan(&plan, &workers)?, &workers)
        }
        Kind::Commands(tree) => {
            if options.jobs.is_some_and(|jobs| jobs > 1) {
                note("--jobs has no effect on a lab.toml, whose mutants share one scratch copy; use --shard");
            }
            progress.doing("copying the project");
            let (copy, digests) = ProjectCopy::open(tree, &project.manifest.exclude, scratch)?;
            recorder.set_digest(digests.shared);
            let mut bench = Commands::new(tree, &project.manifest, options, copy, deadline);
            progress.doing("setup");
            bench.set_up()?;
            campaign(&digests.whole)?.run_plan(&plan, &bench).map(drop)
        }
    })
}

/// The record before anything has run.
fn first_record(project: &Project, options: &Options, plan: &Plan<'_>) -> Result<Run> {
    let mut run = Run::new(options.device.clone(), "");
    run.command = Some(entry::shell_line(&options.command)).filter(|line| !line.is_empty());
    run.project = project.tree().map(|tree| tree.name());
    run.commit = project.commit();
    (run.seed, run.shard, run.skipped) = (options.seed, plan.shard, plan.skipped.clone());
    run.started = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    run.gates = plan.gates.iter().map(|planned| entry::gate(project, options, plan.scope, planned)).collect();
    for gate in &mut run.gates {
        let at_home = plan.swept.iter().filter(|candidate| candidate.gates[0].name == gate.name);
        gate.mutants.extend(at_home.map(|candidate| entry::swept(project, options, candidate.gates[0], candidate)));
    }
    if plan.scope == Scope::Gate
        && run.mutants().all(|(_, mutant)| mutant.is_left_out())
        && let Some((_, first)) = run.mutants().next()
    {
        let why = first.left_out.as_deref().unwrap_or_default();
        bail!("no selected mutant can run on this device; `{}` is left out because {why}", first.name);
    }
    Ok(run)
}

/// Does the work while another thread saves the record and shows progress.
fn while_reporting(recorder: &Recorder, progress: &Progress, work: impl FnOnce() -> Result<()>) -> Result<Report> {
    let (working, finished) = mpsc::channel::<()>();
    let outcome = thread::scope(|scope| {
        scope.spawn(move || {
            while finished.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                recorder.save_if_due();
                progress.tick();
            }
        });
        let outcome = work();
        drop(working);
        outcome
    });
    progress.finish();
    let report = recorder.finish(if outcome.is_ok() { State::Finished } else { State::Stopped });
    match outcome {
        Err(error) if !error.is::<Stopped>() => Err(error),
        _ => report,
    }
}

impl Campaign<'_> {
    fn run_plan<'s>(&'s self, plan: &'s Plan<'_>, bench: &'s dyn Bench) -> Result<Vec<GateRun<'s>>> {
        let gates = plan.gates.iter().enumerate().map(|(index, planned)| GateRun::new(self, bench, index, planned));
        let gates: Vec<_> = gates.collect();
        self.reuse_swept(plan);
        if self.options.resume {
            note(&format!("Resuming: {} of {} results still hold", self.progress.reused(), self.progress.results()));
        }
        schedule::run(&gates, bench.jobs())?;
        Ok(gates)
    }
}
