//! A GPU ignores a prefetch of the wrong address, and is only slower. Here each must be of a word that is then read.

use super::{Verdict, shadow::Shadow};
use crate::error::{Error, Violation};
use std::{collections::BTreeMap, ops::RangeBounds};

#[derive(Default)]
pub struct Prefetches {
    /// When the launch that last asked for each address started.
    waiting: BTreeMap<usize, u64>,
    first_unread: Option<String>,
}

impl Prefetches {
    pub fn ask(&mut self, memory: &mut Shadow, address: usize, launch_started: u64) -> Verdict {
        if memory.find(address, 1).is_none_or(|region| region.shared) {
            return Err(Violation::new(Error::Fault, format!("prefetches {}", memory.describe_stray(address))));
        }
        self.waiting.insert(address, launch_started);
        Ok(())
    }

    /// For addresses that will be read no more.
    pub fn settle(&mut self, memory: &mut Shadow, addresses: impl RangeBounds<usize>) {
        for (address, asked) in Vec::from_iter(self.waiting.range(addresses).map(|(&at, &asked)| (at, asked))) {
            self.waiting.remove(&address);
            let (Some(region), mut was_read) = (memory.find(address & !3, 4), false) else { continue };
            region.update(address & !3, 4, |cell, _| was_read |= cell.read.time() >= asked);
            if !was_read {
                self.first_unread.get_or_insert_with(|| region.describe(address));
            }
        }
    }

    pub fn verdict(&mut self, memory: &mut Shadow) -> crate::Result<()> {
        self.settle(memory, ..);
        let unread = |place| Error::Fault(format!("a kernel prefetched {place}, which no kernel then read"));
        self.first_unread.take().map(unread).map_or(Ok(()), Err)
    }
}
