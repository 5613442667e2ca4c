//! Runs a launch under the checker. If its blocks met at an atomic, it runs again in the opposite order of blocks,
//! and must write the same bits.

use super::block::{Job, Worker};
use super::journal::Journal;
use crate::{Error, Result};
use exl3_checker::{Checker, Finding, Kind, Note, Order, Rules, Space, Verdict};

pub struct Checks {
    pub checker: Checker,
    journal: Journal,
    blocks_met: bool,
    /// The second run's races are the first's, so only its writes are looked at.
    is_rerun: bool,
}

impl Checks {
    pub fn new(dependent_launch: bool) -> Self {
        let checker = Checker::new(Rules { no_unwritten_reads: true, dependent_launch });
        Self { checker, journal: Journal::default(), blocks_met: false, is_rerun: false }
    }

    #[inline(always)]
    pub fn note(&mut self, thread: usize, note: Note, address: usize, amount: usize) -> Verdict {
        if !self.is_rerun {
            self.checker.note(thread, note, address, amount)?;
        }
        if matches!(note, Note::Write | Note::Atomic) { self.before_write(note, address, amount) } else { Ok(()) }
    }

    fn before_write(&mut self, note: Note, address: usize, bytes: usize) -> Verdict {
        match self.checker.space_of(address, bytes) {
            Some(Space::Shared) => {}
            Some(Space::Global) => {
                self.blocks_met |= note == Note::Atomic;
                // SAFETY: these bytes lie in a buffer, which outlives the launch, at whose start the journal is emptied.
                unsafe { self.journal.save(address, bytes) }
            }
            _ => return Err(Finding::new(Kind::Fault, format!("writes {}", self.checker.describe(address)))),
        }
        Ok(())
    }

    pub fn run(&mut self, job: &Job, blocks: u64) -> Result<()> {
        (self.journal, self.blocks_met, self.is_rerun) = (Journal::default(), false, false);
        let order = Order::new(job.seed, blocks);
        let found = |Finding { kind, what }| Error::found(kind, format!("{}: {what}", job.call.code.kernel));
        Worker::with(|worker| {
            let (shared, params) = (worker.shared_memory(job), job.params.as_ptr() as usize);
            let untracked = [params..params + job.call.params.len(), job.module.image.clone()];
            self.checker.begin_launch(job.call.launch.block as usize, &shared, &untracked)?;
            let mut run_in = |order: Order, checks: &mut Self| {
                (0..blocks).try_for_each(|position| worker.run(job, order.at(position), Some(checks)))
            };
            let outcome = run_in(order, self).and_then(|()| {
                if blocks == 1 || !self.blocks_met {
                    return Ok(None);
                }
                self.first_difference(|checks| run_in(order.reversed(), checks))
            });
            let ending = self.checker.end_launch();
            if let Some(address) = outcome? {
                let what = format!("{} depends on the order in which blocks run", self.checker.describe(address));
                return Err(found(Finding { kind: Kind::Race, what }));
            }
            ending.map_err(|finding| found(*finding))
        })
    }

    /// Takes back the run that has just ended, and finds a byte that `rerun` leaves otherwise. The first run's results stay.
    fn first_difference(&mut self, rerun: impl FnOnce(&mut Self) -> Result<()>) -> Result<Option<usize>> {
        let first = std::mem::take(&mut self.journal).undo();
        self.is_rerun = true;
        rerun(self)?;
        let in_first = first.first_difference();
        let second = std::mem::take(&mut self.journal).undo();
        first.restore();
        Ok(in_first.or_else(|| second.first_difference()))
    }
}
