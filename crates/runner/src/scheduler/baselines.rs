//! Each gate's baseline, and its controls: later runs of the unpatched source, which show that the machine still works.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;
use exl3_mutants::GateSpec;
use exl3_record::{SideFile, Status};

use crate::executor::{Executor, Reference};
use crate::journal::{Conditions, Entry, Finding, Journal};
use crate::{Options, Plan, Progress, in_parallel};

/// Provisional results wait for a control no longer than this, or ten times the test.
const CONTROL_WITHIN: Duration = Duration::from_secs(300);

/// Which executor a gate runs on.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Place {
    Device,
    /// The cpu device, ahead of a GPU. In a run with no such screen, the same as `Device`.
    Screen,
}

pub(super) struct Baselines<'a> {
    executor: &'a dyn Executor,
    journal: &'a Journal,
    progress: &'a Progress,
    conditions: Conditions,
    gates: Vec<&'a GateSpec>,
    states: HashMap<&'a str, GateState>,
    /// Side files that reused baselines had read.
    read_earlier: Mutex<BTreeSet<String>>,
}

#[derive(Default)]
struct GateState {
    /// Made when first needed, since a resumed run may have no use for them.
    on_device: Mutex<Option<Arc<Reference>>>,
    on_screen: Mutex<Option<Arc<Reference>>>,
    /// As in [`Reference`].
    inputs: Mutex<Option<String>>,
    /// The baseline or a control is not green, or the gate is left out.
    is_void: AtomicBool,
    /// When the first doubtful run since the last control ended.
    doubted_since: Mutex<Option<Instant>>,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<'a> Baselines<'a> {
    pub fn new(
        plan: &Plan<'a>,
        options: &Options,
        executor: &'a dyn Executor,
        journal: &'a Journal,
        progress: &'a Progress,
    ) -> Self {
        let gates: Vec<_> = plan.gates.iter().map(|planned| planned.gate).collect();
        let state = |gate| GateState { is_void: options.lack(gate).is_some().into(), ..GateState::default() };
        let states = gates.iter().map(|gate| (gate.name.as_str(), state(gate))).collect();
        let digests = executor.digests();
        let conditions = Conditions::new(options, &digests.whole).and(&digests.variables);
        Self { executor, journal, progress, conditions, gates, states, read_earlier: Mutex::default() }
    }

    /// Runs or reuses each. They show which side files are source, and so complete the conditions of the other results.
    pub fn establish(&self) -> Result<Conditions> {
        in_parallel(&self.gates, self.executor.jobs(), |gate| {
            match self.journal.reuse(&self.key(gate)) {
                Some(Finding::Baseline(_, read, inputs)) => {
                    locked(&self.read_earlier).extend(read.iter().cloned());
                    locked(&self.states[gate.name.as_str()].inputs).clone_from(inputs);
                }
                _ => {
                    let inputs = self.reference(gate, Place::Device)?.and_then(|it| it.inputs.clone());
                    *locked(&self.states[gate.name.as_str()].inputs) = inputs;
                }
            }
            self.progress.advance(1);
            Ok(())
        })?;
        Ok(self.conditions.and(&Vec::from_iter(self.side_files().into_iter().filter(|(_, file)| file.is_read))))
    }

    pub fn inputs(&self, gate: &GateSpec) -> Option<String> {
        locked(&self.states[gate.name.as_str()].inputs).clone()
    }

    pub fn side_files(&self) -> BTreeMap<String, SideFile> {
        let mut files = self.executor.digests().side_files;
        files.iter_mut().for_each(|(name, file)| file.is_read |= locked(&self.read_earlier).contains(name));
        files
    }

    fn key(&self, gate: &GateSpec) -> String {
        let side_files = self.executor.digests().side_files;
        self.conditions.key(&(gate, Vec::from_iter(side_files.iter().map(|(name, file)| (name, &file.digest)))))
    }

    pub fn executor(&self, place: Place) -> &'a dyn Executor {
        self.executor.screen().filter(|_| place == Place::Screen).unwrap_or(self.executor)
    }

    /// `None` unless the gate is green there, and has stayed so on the run's device.
    pub fn reference(&self, gate: &GateSpec, place: Place) -> Result<Option<Arc<Reference>>> {
        let (state, is_screen) =
            (&self.states[gate.name.as_str()], place == Place::Screen && self.executor.screen().is_some());
        let mut known = locked(if is_screen { &state.on_screen } else { &state.on_device });
        if known.is_none() && !state.is_void.load(Relaxed) {
            self.progress.doing(&format!("{}: baseline", gate.name));
            let reference = self.executor(place).baseline(gate)?;
            if !is_screen {
                let read = self.side_files().into_iter().filter(|(_, file)| file.is_read).map(|(name, _)| name);
                self.enter(
                    gate,
                    reference.baseline.status,
                    Finding::Baseline(reference.baseline.clone(), read.collect(), reference.inputs.clone()),
                )?;
            }
            *known = Some(reference.into());
        }
        Ok(known.clone().filter(|it| it.baseline.status == Status::Green && !state.is_void.load(Relaxed)))
    }

    fn enter(&self, gate: &GateSpec, status: Status, result: Finding) -> Result<()> {
        self.states[gate.name.as_str()].is_void.fetch_or(status != Status::Green, Relaxed);
        self.journal.append(Entry {
            gate: gate.name.clone(),
            key: self.key(gate),
            lasting_key: None,
            result,
            is_provisional: false,
        })
    }

    fn doubted_since(&self, gate: &GateSpec) -> MutexGuard<'_, Option<Instant>> {
        locked(&self.states[gate.name.as_str()].doubted_since)
    }

    pub fn doubt(&self, gate: &GateSpec) {
        self.doubted_since(gate).get_or_insert_with(Instant::now);
    }

    pub fn is_in_doubt(&self, gate: &GateSpec) -> bool {
        self.doubted_since(gate).is_some()
    }

    /// Runs at least this case again. `when` completes "it was green at first but not".
    pub fn control(&self, gate: &GateSpec, case: Option<&str>, when: &str) -> Result<()> {
        let Some(reference) = self.reference(gate, Place::Device)? else { return Ok(()) };
        self.progress.doing(&format!("{}: baseline again", gate.name));
        *self.doubted_since(gate) = None;
        let mut again = self.executor.control(gate, &reference, case)?;
        if again.status != Status::Green {
            let why = format!(
                "The baseline was green at first but not {when}: the test is flaky, or the GPU or the machine broke \
                 midway. No mutant of this gate counts. {}",
                again.note.as_deref().unwrap_or_default()
            );
            again.note = Some(why.trim_end().to_owned());
        }
        self.enter(gate, again.status, Finding::Control(again))
    }

    pub fn control_if_due(&self, gate: &GateSpec) -> Result<()> {
        let Some(waited) = self.doubted_since(gate).map(|since| since.elapsed()) else { return Ok(()) };
        let slowest = self.reference(gate, Place::Device)?.map(|reference| reference.slowest).unwrap_or_default();
        if waited > CONTROL_WITHIN.max(10 * slowest) { self.control(gate, None, "later") } else { Ok(()) }
    }

    pub fn close(&self) -> Result<()> {
        self.gates
            .iter()
            .filter(|gate| self.is_in_doubt(gate))
            .try_for_each(|gate| self.control(gate, None, "at the end"))
    }
}
