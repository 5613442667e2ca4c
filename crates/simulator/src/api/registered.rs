//! The program's own memory, pinned by `cudaHostRegister`. A kernel works on a copy, which is then copied back.

use super::{Failure, Result, Server};
use crate::machine::{Launch, Stop};
use crate::memory::{Kind, Mirror};
use std::ops::Range;

/// A copy lies as its original does, up to this alignment.
const ALIGNMENT: u64 = 256;

impl Server {
    pub(super) fn register(&mut self, start: u64, bytes: u64) -> Result {
        if self.is_registered(start) {
            return Err(Failure::Code(712));
        }
        self.registered.insert(start, bytes);
        self.device.reaches_host_memory = true;
        Ok(())
    }

    pub(super) fn unregister(&mut self, start: u64) -> Result {
        let memory = &mut self.device.memory;
        if let Some(at) = memory.mirrors.iter().position(|mirror| mirror.original.start == start) {
            let copy = memory.mirrors.remove(at).copy;
            memory.starting_at(copy / ALIGNMENT * ALIGNMENT).into_iter().for_each(|index| memory.free(index));
        }
        self.registered.remove(&start).map(drop).ok_or(Failure::Code(713))
    }

    pub(super) fn is_registered(&self, address: u64) -> bool {
        self.registered_around(address).is_some()
    }

    pub(super) fn registered_around(&self, address: u64) -> Option<Range<u64>> {
        self.registered
            .iter()
            .map(|(&start, &bytes)| start..start.saturating_add(bytes))
            .find(|it| it.contains(&address))
    }

    /// Memory is mirrored from the first launch that is given a pointer to it. Most is only ever copied from.
    pub(super) fn run_kernel(&mut self, launch: &Launch) -> std::result::Result<(), Stop> {
        for word in launch.params.as_chunks::<8>().0 {
            let Some(original) = self.registered_around(u64::from_ne_bytes(*word)) else { continue };
            let (memory, offset) = (&mut self.device.memory, original.start % ALIGNMENT);
            if memory.mirrors.iter().all(|mirror| mirror.original != original)
                && let Some(start) = memory.allocate(offset + (original.end - original.start), Kind::Variable)
            {
                memory.mirrors.push(Mirror { original, copy: start + offset });
            }
        }
        let mirrors = self.device.memory.mirrors.clone();
        let before = Vec::from_iter(mirrors.iter().map(|Mirror { original, copy }| {
            let bytes = self.device.memory.bytes(*copy, original.end - original.start);
            self.program.read_into(original.start, bytes);
            bytes.to_vec()
        }));
        let outcome = self.device.run(launch);
        for (Mirror { original, copy }, before) in mirrors.into_iter().zip(before) {
            let after = self.device.memory.bytes(copy, before.len() as u64);
            let differs = |at: &usize| before[*at] != after[*at];
            if let (Some(first), Some(last)) = ((0..before.len()).find(differs), (0..before.len()).rfind(differs)) {
                self.program.write_bytes(original.start + first as u64, &after[first..=last]);
            }
        }
        outcome
    }
}
