//! One run: every baseline, then each mutant and floor, then the controls that confirm them.

mod baselines;
mod coverage;
mod evidence;
mod floor;
mod keys;
mod route;
mod search;
mod unreached;

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use exl3_mutants::DOUBLING;
use exl3_mutants::auto::Runtime;
use exl3_record::{Mutant, Run, State, Status, Verdict};

use self::baselines::Baselines;
use self::coverage::{Coverage, Extent};
use self::keys::FileDigests;
use self::search::{Attempt, Search, Stage};
use self::unreached::StandIns;
use crate::executor::Executor;
use crate::journal::{Conditions, Entry, Finding, Journal, Outline, describe};
use crate::plan::{Planned, PlannedGate};
use crate::process::{Deadline, Stopped, catch_interrupts, interrupted};
use crate::{Options, Plan, Progress, in_parallel, note};

const TICK: Duration = Duration::from_millis(250);
/// Saving the record may take at most one part in this many of the run's time.
const SAVING_SHARE: u32 = 50;
/// With fewer mutants, a first round's builds cost more than they save.
const WORTH_TWO_ROUNDS: usize = 200;
/// The same for the schemata of a `lab.toml`.
const WORTH_ONE_BUILD: usize = 6;

/// Is given the record of a run. Nothing that can refuse the run comes after `begin`.
pub trait Observer: Sync {
    fn begin(&self, run: &Run) -> Result<()>;

    /// Often enough that a kill loses little, and after an error.
    fn save(&self, run: &Run);
}

struct Scheduler<'a> {
    plan: &'a Plan<'a>,
    options: &'a Options,
    executor: &'a dyn Executor,
    journal: &'a Journal,
    progress: &'a Progress,
    baselines: Baselines<'a>,
    stand_ins: StandIns,
    file_digests: FileDigests,
}

/// Runs the plan, with its journal in the run folder. A run that is stopped still has a record.
pub fn run(plan: &Plan<'_>, options: &Options, observer: &dyn Observer) -> Result<Run> {
    let (project, start) = (plan.project, Instant::now());
    catch_interrupts();
    let floors = plan.gates.iter().filter(|planned| planned.floor.is_some()).count() as u64;
    let progress = Progress::new((plan.gates.len() + plan.mutants.len()) as u64 + floors * floor::STEPS);
    progress.doing("preparing the scratch copy");
    let deadline = Deadline(options.max_time.map(|time| start + time));
    let executor = ticking(|| progress.tick(), || project.backend.executor(&project.manifest, options, deadline))?;
    let (outline, runnable) = Outline::new(plan, options, &*executor)?;
    let journal = Journal::open(&options.out, options.resume)?;
    observer.begin(&outline.record(&journal))?;

    progress.skip((plan.mutants.len() - runnable.len()) as u64);
    let baselines = Baselines::new(plan, options, &*executor, &journal, &progress);
    let scheduler = Scheduler {
        plan,
        options,
        executor: &*executor,
        journal: &journal,
        progress: &progress,
        baselines,
        stand_ins: StandIns::default(),
        file_digests: FileDigests::default(),
    };
    let record = |state| Run {
        state,
        seconds: start.elapsed().as_secs_f64(),
        side_files: scheduler.baselines.side_files(),
        ..outline.record(&journal)
    };
    let (mut saved, mut due) = (0, start);
    let tick = || {
        progress.tick();
        let now = Instant::now();
        if now >= due && std::mem::replace(&mut saved, journal.len()) < saved {
            observer.save(&record(State::Running));
            due = now + now.elapsed() * SAVING_SHARE;
        }
    };
    let outcome = ticking(tick, || scheduler.work(runnable));
    progress.show(0, 0);
    match outcome {
        Ok(()) => Ok(record(State::Finished)),
        Err(error) if error.is::<Stopped>() => Ok(record(State::Stopped)),
        Err(error) => {
            observer.save(&record(State::Stopped));
            Err(error)
        }
    }
}

/// Does the work while another thread ticks.
fn ticking<T>(mut tick: impl FnMut() + Send, work: impl FnOnce() -> T) -> T {
    let (working, finished) = mpsc::channel::<()>();
    thread::scope(|scope| {
        scope.spawn(move || {
            while finished.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                tick();
            }
        });
        let _working = working;
        work()
    })
}

impl<'a> Scheduler<'a> {
    fn work(&self, mutants: Vec<&'a Planned<'a>>) -> Result<()> {
        let worked = self.baselines.establish().and_then(|conditions| self.try_all(mutants, &conditions));
        // At `--max-time` the controls still run, or the last catches would be lost.
        if !interrupted() && worked.as_ref().err().is_none_or(|error| error.is::<Stopped>()) {
            self.baselines.close()?;
        }
        worked
    }

    fn try_all(&self, mut mutants: Vec<&'a Planned<'a>>, conditions: &Conditions) -> Result<()> {
        let selected = mutants.len();
        mutants.retain(|planned| {
            let lasting = || self.journal.reuse(&self.options.resume.then(|| self.lasting_key(planned))??);
            self.journal.reuse(&self.key(conditions, planned)).or_else(lasting).is_none()
        });
        self.progress.skip((selected - mutants.len()) as u64);
        if self.options.resume {
            note(&format!("Resuming: {} of {selected} results still hold", selected - mutants.len()));
        }
        let runtime = self.screen().runtime();
        let is_built_in = matches!(runtime, Some(Runtime::CpuDevice));
        // A test that compiles for itself would compile the schemata again for each mutant.
        let can_share = |it: &Planned<'_>| it.gates.iter().all(|gate| !gate.build.is_empty()) && runtime.is_some();
        let (mut switched, mut alone): (Vec<_>, Vec<_>) = mutants.into_iter().partition(|it| {
            it.automatic().is_some_and(|automatic| is_built_in || automatic.has_hook() && can_share(it))
        });
        if !is_built_in {
            alone.extend(if switched.len() < WORTH_ONE_BUILD { std::mem::take(&mut switched) } else { Vec::new() });
            self.sort_by_file(&mut alone);
        }
        self.round(&alone, &Coverage::default(), Stage::Both, self.executor.jobs(), conditions)?;
        in_parallel(&self.plan.gates, self.executor.jobs(), |planned| self.floor(planned, conditions))?;
        let (Some(runtime), jobs) = (runtime.filter(|_| !switched.is_empty()), self.screen().jobs()) else {
            return Ok(());
        };
        if is_built_in && switched.len() >= WORTH_TWO_ROUNDS {
            let coverage = self.cover(&switched, &runtime, Extent::FirstCases)?;
            switched = self.round(&switched, &coverage, Stage::Switched, jobs, conditions)?;
        }
        let coverage = self.cover(&switched, &runtime, Extent::EveryCase)?;
        if !is_built_in {
            // The scratch copy holds one build at a time, so the schemata are done with before any other.
            switched = self.round(&switched, &coverage, Stage::Switched, jobs, conditions)?;
            self.sort_by_file(&mut switched);
        }
        self.round(&switched, &coverage, if is_built_in { Stage::Both } else { Stage::Own }, jobs, conditions).map(drop)
    }

    /// Going from one file to another costs a build, and a named mutant's gates can share one.
    fn sort_by_file(&self, mutants: &mut [&Planned<'_>]) {
        let named =
            |planned: &Planned<'_>| self.plan.mutants.iter().position(|it| it.mutant.name == planned.mutant.name);
        mutants.sort_by_cached_key(|it| {
            it.automatic().map_or_else(|| Ok(named(it)), |at| Err((at.file.clone(), at.line)))
        });
    }

    /// Gives back the mutants that the coverage was too little to settle.
    fn round(
        &self,
        mutants: &[&'a Planned<'a>],
        coverage: &Coverage<'a>,
        stage: Stage,
        jobs: usize,
        conditions: &Conditions,
    ) -> Result<Vec<&'a Planned<'a>>> {
        let unsettled = in_parallel(mutants, jobs, |&planned| {
            self.progress.doing(&format!("{}: {}", planned.gates[0].name, planned.mutant.name));
            let (start, patched) = (Instant::now(), planned.mutant.apply(self.executor.source(), DOUBLING)?);
            let Some(attempt) = Search::new(self, planned, &patched).settle(coverage, stage)? else {
                return Ok(Some(planned));
            };
            let entry = describe(self.plan.project, self.options, planned, attempt.gate, &Ok(patched.clone()));
            self.enter(self.key(conditions, planned), self.lasting_key(planned), entry, attempt, start)?;
            self.progress.advance(1);
            Ok(None)
        })?;
        Ok(unsettled.into_iter().flatten().collect())
    }

    fn enter(
        &self,
        key: String,
        lasting_key: Option<String>,
        mut entry: Mutant,
        attempt: Attempt<'_>,
        start: Instant,
    ) -> Result<()> {
        let Attempt { gate, ran, settled_on_cpu, .. } = attempt;
        let is_provisional = ran.is_doubtful && ran.case(Status::Green).is_none() && self.baselines.is_in_doubt(gate);
        entry.judge(Status::Green, ran.seen);
        entry.caught_by = if entry.reason.is_some() { ran.failed_cases } else { Vec::new() };
        let lapse = entry.note.take().filter(|_| entry.verdict() == Verdict::Blind);
        (entry.note, entry.log, entry.settled_on_cpu) = (lapse.or(ran.note), ran.log, settled_on_cpu);
        // The gates that could run did not catch it, and the other device's run will tell.
        if let Some(why) = self.options.lack(gate) {
            (entry.left_out, entry.note) = (Some(why.to_owned()), None);
        }
        entry.seconds = start.elapsed().as_secs_f64();
        self.journal.append(Entry {
            gate: gate.name.clone(),
            key,
            lasting_key,
            result: Finding::Mutant(entry.into()),
            is_provisional,
        })?;
        if is_provisional {
            // Another thread's control may have come just before the entry.
            self.baselines.doubt(gate);
        }
        self.baselines.control_if_due(gate)
    }

    fn floor(&self, planned: &'a PlannedGate<'a>, conditions: &Conditions) -> Result<()> {
        let Some(mutant) = planned.floor else { return Ok(()) };
        let key = conditions.key(&("floor", planned.gate, mutant));
        if self.journal.reuse(&key).is_some() {
            self.progress.skip(floor::STEPS);
            return Ok(());
        }
        let (start, gate, planned) = (Instant::now(), planned.gate, Planned::named(mutant, planned.gate));
        match self.find_floor(&planned)? {
            Ok(floor) => self.journal.append(Entry {
                gate: gate.name.clone(),
                key,
                lasting_key: None,
                result: Finding::Floor(floor),
                is_provisional: self.baselines.is_in_doubt(gate),
            }),
            // A search that could not finish stands in the record as a mutant that did not run, and fails the run.
            Err(attempt) => {
                let patched = mutant.apply(self.executor.source(), DOUBLING);
                let entry = describe(self.plan.project, self.options, &planned, gate, &patched);
                self.enter(key, None, Mutant { name: format!("{} (floor)", mutant.name), ..entry }, attempt, start)
            }
        }
    }

    /// Where automatic mutants run first.
    fn screen(&self) -> &'a dyn Executor {
        self.executor.screen().unwrap_or(self.executor)
    }
}
