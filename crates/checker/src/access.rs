//! Judges one access to one cell of the shadow.

use crate::cells::Cell;
use crate::history::{History, Stamp};
use crate::{Finding, Kind, Note};
use std::ops::Range;

/// What is wrong with an access to one cell.
pub enum Conflict {
    Unwritten,
    InFlight,
    TooEarly,
    NotConstant(Stamp),
    Write(Stamp),
    Read(Stamp),
}

/// One access, with the times against which the stamps of its cells are judged.
pub struct Access<'a> {
    pub history: &'a History,
    pub thread: usize,
    pub note: Note,
    /// An older write does not count as one: shared memory is unwritten anew in each block.
    pub written_since: u64,
    /// An older access cannot race with this one.
    pub relevant_since: u64,
    /// The times of the writes that this thread may rely on, which are few until it has waited for the previous kernel.
    pub settled: Range<u64>,
}

impl Access<'_> {
    #[inline(always)]
    fn races_with(&self, earlier: Stamp) -> bool {
        earlier.time() >= self.relevant_since && !self.history.ordered(earlier, self.thread)
    }

    #[inline(always)]
    fn check_last_write(&self, write: Stamp, needs_value: bool) -> Result<(), Conflict> {
        if !self.settled.contains(&write.time()) {
            Err(Conflict::TooEarly)
        } else if needs_value && write.time() < self.written_since {
            Err(Conflict::Unwritten)
        } else if write.time() < self.relevant_since {
            Ok(())
        } else if write.has(Stamp::IN_FLIGHT) {
            Err(Conflict::InFlight)
        } else if self.note == Note::ReadConstant {
            Err(Conflict::NotConstant(write))
        } else if self.note == Note::Atomic && write.has(Stamp::ATOMIC) || self.history.ordered(write, self.thread) {
            Ok(())
        } else {
            Err(Conflict::Write(write))
        }
    }

    #[inline(always)]
    pub fn read(&self, Cell { write, read }: Cell) -> Result<Cell, Conflict> {
        self.check_last_write(write, true)?;
        let now = self.history.stamp(self.thread);
        let read = if read.time() < self.relevant_since {
            now
        } else if read.time() < self.history.block_started {
            // One stamp cannot stand for two blocks. The other block's is the likelier to race with a write.
            read
        } else if self.history.ordered_in_block(read, self.thread) {
            now
        } else if read.warp() == now.warp() && !read.has(Stamp::MANY_WARPS) {
            now.with(Stamp::MANY_LANES)
        } else {
            now.with(Stamp::MANY_WARPS)
        };
        Ok(Cell { write, read })
    }

    #[inline(always)]
    pub fn write(&self, Cell { write, read }: Cell) -> Result<Cell, Conflict> {
        self.check_last_write(write, self.note == Note::Atomic)?;
        if self.races_with(read) {
            return Err(Conflict::Read(read));
        }
        let now = self.history.stamp(self.thread);
        Ok(match self.note {
            Note::StartCopy => Cell { write: now.with(Stamp::IN_FLIGHT), read: Stamp::NEVER },
            // Later atomics must still be ordered after the last plain access, so that is kept as the read.
            Note::Atomic if write.has(Stamp::ATOMIC) || read.time() > write.time() => {
                Cell { write: now.with(Stamp::ATOMIC), read }
            }
            Note::Atomic => Cell { write: now.with(Stamp::ATOMIC), read: write },
            _ => Cell { write: now, read: Stamp::NEVER },
        })
    }
}

#[cold]
pub fn action(note: Note, bytes: usize, place: &str) -> String {
    let verb = match note {
        Note::Write => "writes",
        Note::Atomic => "atomically updates",
        Note::StartCopy => "starts a copy of",
        _ => "reads",
    };
    format!("{verb} {bytes} bytes at {place}")
}

#[cold]
pub fn explain(history: &History, conflict: Conflict, action: &str) -> Box<Finding> {
    let why = match conflict {
        Conflict::Unwritten => return Finding::new(Kind::Uninit, format!("{action}, which nothing has written")),
        Conflict::InFlight => "before the asynchronous copy to it has been waited for".into(),
        Conflict::TooEarly => "before wait_for_previous_kernel()".into(),
        Conflict::NotConstant(stamp) => {
            format!("as a constant, but {} wrote it in this launch", history.describe(stamp))
        }
        Conflict::Write(stamp) => format!("with nothing to order it after the write by {}", history.describe(stamp)),
        Conflict::Read(stamp) => format!("with nothing to order it after the access by {}", history.describe(stamp)),
    };
    Finding::new(Kind::Race, format!("{action}, {why}"))
}
