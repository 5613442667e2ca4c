//! A mutant of a `lab.toml` that left no mark is uncovered, unless the compiler has dropped its code or the marks missed it.
//!
//! That is the same for a whole region, so one harmless change is built in place of all the mutants there.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use anyhow::Result;
use exl3_mutants::auto::Automatic;
use exl3_mutants::{DOUBLING, GateSpec, InnerPath};
use exl3_record::Seen;

use super::Scheduler;
use super::coverage::Coverage;
use super::search::{Attempt, Search, Stage};
use crate::executor::Ran;
use crate::plan::Planned;

/// What a stand-in showed, with the note that explains it. `None` if it ran after all.
type Shown = Option<(Seen, Option<String>)>;
/// A file, a region in it, and the gates.
type Region = (InnerPath, usize, Vec<String>);

#[derive(Default)]
pub(super) struct StandIns(Mutex<HashMap<Region, Shown>>);

impl Scheduler<'_> {
    /// `None` if only its own build can tell.
    pub(super) fn unreached<'a>(&self, planned: &Planned<'a>, coverage: &Coverage<'_>) -> Result<Option<Attempt<'a>>> {
        let Some(automatic) = planned.automatic() else { return Ok(None) };
        let mut known = self.stand_ins.0.lock().unwrap_or_else(PoisonError::into_inner);
        let region =
            (automatic.file.clone(), automatic.region, planned.gates.iter().map(|it| it.name.clone()).collect());
        let shown = match known.get(&region).cloned() {
            _ if coverage.compiled.iter().any(|(file, at)| (*file, *at) == (&region.0, region.1)) => {
                Some((Seen::Unreached, None))
            }
            Some(shown) => shown,
            None => known.entry(region).or_insert(self.try_stand_in(planned, automatic)?).clone(),
        };
        Ok(shown.map(|(seen, note)| Attempt {
            gate: planned.gates[0],
            ran: Ran::new(seen, note),
            settled_on_cpu: false,
        }))
    }

    fn try_stand_in(&self, planned: &Planned<'_>, automatic: &Automatic) -> Result<Shown> {
        let Some(mutant) = automatic.stand_in() else { return Ok(None) };
        let (patched, nothing) = (mutant.apply(self.executor.source(), DOUBLING)?, Coverage::default());
        let (mut shown, mut unchanged): (Shown, Vec<&GateSpec>) = (None, Vec::new());
        for &gate in &planned.gates {
            let is_alike =
                |it: &&GateSpec| (&it.build, &it.env, &it.artifacts) == (&gate.build, &gate.env, &gate.artifacts);
            if !gate.artifacts.is_empty() && unchanged.iter().any(is_alike) {
                continue;
            }
            let alone = Planned { gates: vec![gate], ..planned.clone() };
            let attempt = Search::new(self, &alone, &patched).settle(&nothing, Stage::Both)?;
            let Some(Ran { seen, note, .. }) = attempt.map(|it| it.ran) else { return Ok(None) };
            match seen {
                Seen::Unreached => return Ok(Some((seen, note))),
                Seen::Unused => shown = Some((seen, note)),
                Seen::SameCode => {
                    unchanged.push(gate);
                    shown.get_or_insert((seen, note));
                }
                _ => return Ok(None),
            }
        }
        Ok(shown)
    }
}
