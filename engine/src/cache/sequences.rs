//! The open sequences, with their pages and rings, and the snapshots that outlive them.

use std::sync::atomic::{AtomicU64, Ordering};

use exl3_checkpoint::Weights;
use exl3_device::{Buffer, Device};

use super::snapshots::{MOST_SNAPSHOTS, Snapshots};
use super::{Capacity, LayerCache, PAGE_TOKENS, PageAllocator, ROLLBACK_TOKENS, Ring};
use crate::context::View;
use crate::{Error, Result, limits};

/// An open sequence, from [`Engine::begin`](crate::Engine::begin).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Sequence {
    slot: usize,
    /// Unique in the process, so that a handle kept after its end cannot reach another sequence.
    serial: u64,
}

impl Sequence {
    pub(crate) fn slot(self) -> usize {
        self.slot
    }
}

#[derive(Clone, Copy)]
struct Open {
    serial: u64,
    length: usize,
    /// The rings have been overwritten as far as the greatest length, which bounds a rollback.
    greatest_length: usize,
}

/// A sequence that starts from a snapshot, or from nothing.
pub struct Opened {
    pub sequence: Sequence,
    pub length: usize,
    /// How far some snapshot's tokens agree with the prompt's, in whole pages.
    pub fork: usize,
}

pub struct Cache {
    layers: Vec<LayerCache>,
    /// The KV cache's tables, one row for each sequence.
    tables: Buffer<u32>,
    pages: PageAllocator,
    open: Vec<Option<Open>>,
    longest_sequence: usize,
    snapshots: Snapshots,
    /// The snapshots' rings.
    store: Option<Buffer<u8>>,
}

/// Every ring, with where it starts in a snapshot; and a snapshot's size.
fn layout<'a>(layers: &'a [LayerCache], others: &[&'a Ring]) -> (Vec<(&'a Ring, usize)>, usize) {
    let (mut rings, mut bytes) = (Vec::new(), 0);
    for ring in layers.iter().flat_map(LayerCache::rings).chain(others.iter().copied()) {
        rings.push((ring, bytes));
        bytes += ring.carried_bytes();
    }
    (rings, bytes)
}

impl Cache {
    pub(crate) fn new(device: &Device, weights: &Weights, capacity: Capacity, snapshot_bytes: usize) -> Result<Self> {
        let (config, Capacity { pages, sequences }) = (&weights.config, capacity);
        let longest_sequence = limits::longest_sequence(config).min(pages * PAGE_TOKENS);
        let layers = weights.layers.iter().map(|it| LayerCache::new(device, &it.attn, config.sliding_window, capacity));
        Ok(Self {
            layers: layers.collect::<Result<_>>()?,
            tables: device.alloc(sequences * longest_sequence.div_ceil(PAGE_TOKENS))?,
            pages: PageAllocator::new(pages, sequences),
            open: vec![None; sequences],
            longest_sequence,
            snapshots: Snapshots::default(),
            store: (snapshot_bytes > 0).then(|| device.alloc(snapshot_bytes)).transpose()?,
        })
    }

    pub fn layers(&self) -> &[LayerCache] {
        &self.layers
    }

    pub fn tables(&self) -> View<u32> {
        View::new(self.tables.ptr(), self.tables.len() / self.slots())
    }

    pub fn slots(&self) -> usize {
        self.open.len()
    }

    /// The most tokens that the model and the KV cache allow one sequence.
    pub fn longest_sequence(&self) -> usize {
        self.longest_sequence
    }

    pub fn total_pages(&self) -> usize {
        self.pages.total_pages()
    }

    /// Those that no sequence holds. Snapshots give up theirs when they are needed.
    pub fn free_pages(&self) -> usize {
        self.pages.free_pages()
    }

    pub fn snapshots(&self) -> usize {
        self.snapshots.count()
    }

    pub(crate) fn pages_of(&self, sequence: Sequence) -> Result<&[u32]> {
        self.state(sequence).map(|_| self.pages.table(sequence.slot))
    }

    /// Whether this many more sequences can be opened.
    pub(crate) fn check_slots(&self, count: usize) -> Result<()> {
        if count > self.open.iter().filter(|open| open.is_none()).count() {
            let most = self.slots();
            return Err(Error::Invalid(format!("the engine was loaded for at most {most} sequences at once")));
        }
        Ok(())
    }

    /// Whether the KV cache could hold `tokens` if it were empty.
    pub(crate) fn check_capacity(&self, tokens: usize) -> Result<()> {
        let (needed, free) = (tokens.div_ceil(PAGE_TOKENS), self.total_pages());
        if needed > free { Err(Error::PoolFull { needed, free }) } else { Ok(()) }
    }

    pub(crate) fn begin(&mut self) -> Result<Sequence> {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        self.check_slots(1)?;
        let slot = self.open.iter().take_while(|open| open.is_some()).count();
        let serial = SERIAL.fetch_add(1, Ordering::Relaxed);
        self.open[slot] = Some(Open { serial, length: 0, greatest_length: 0 });
        Ok(Sequence { slot, serial })
    }

    pub(crate) fn end(&mut self, sequence: Sequence) -> Result<()> {
        self.state(sequence)?;
        self.pages.shrink(sequence.slot, 0);
        self.open[sequence.slot] = None;
        Ok(())
    }

    pub(crate) fn length(&self, sequence: Sequence) -> Result<usize> {
        Ok(self.state(sequence)?.length)
    }

    /// Counts `tokens` more, and returns the position of the first.
    pub(crate) fn extend(&mut self, sequence: Sequence, tokens: usize) -> Result<usize> {
        let state = self.state(sequence)?;
        let length = state.length + tokens;
        self.open[sequence.slot] = Some(Open { length, greatest_length: state.greatest_length.max(length), ..state });
        Ok(state.length)
    }

    /// The sequence keeps its pages.
    pub(crate) fn roll_back(&mut self, sequence: Sequence, tokens: usize) -> Result<()> {
        let state = self.state(sequence)?;
        let most = state.length - state.greatest_length.saturating_sub(ROLLBACK_TOKENS);
        if tokens > most {
            return Err(Error::Invalid(format!(
                "cannot roll back {tokens} tokens: this sequence can go back by {most}"
            )));
        }
        self.open[sequence.slot] = Some(Open { length: state.length - tokens, ..state });
        Ok(())
    }

    /// Returns the pages that a sequence's tokens do not need.
    pub(crate) fn trim(&mut self, sequence: Sequence) -> Result<()> {
        self.length(sequence).map(|length| self.pages.shrink(sequence.slot, length))
    }

    /// The most tokens for which a sequence could get pages now.
    pub(crate) fn room_for(&self, sequence: Sequence) -> Result<usize> {
        Ok((self.pages_of(sequence)?.len() + self.free_pages()) * PAGE_TOKENS)
    }

    /// Takes the pages for each (sequence, tokens in all), or none of them.
    pub(crate) fn reserve(&mut self, lengths: &[(Sequence, usize)]) -> Result<()> {
        let needed = lengths.iter().map(|&(sequence, tokens)| self.pages.shortfall(sequence.slot, tokens)).sum();
        if needed > self.free_pages() {
            return Err(Error::PoolFull { needed, free: self.free_pages() });
        }
        self.snapshots.evict(&mut self.pages, needed);
        for &(sequence, tokens) in lengths {
            let added = self.pages.grow(sequence.slot, tokens);
            self.upload_table(sequence, added)?;
        }
        Ok(())
    }

    fn upload_table(&self, Sequence { slot, .. }: Sequence, part: std::ops::Range<usize>) -> Result<()> {
        if !part.is_empty() {
            self.tables.write(slot * self.tables().pitch + part.start, &self.pages.table(slot)[part])?;
        }
        Ok(())
    }

    fn state(&self, sequence: Sequence) -> Result<Open> {
        let open = self.open.get(sequence.slot).copied().flatten().filter(|open| open.serial == sequence.serial);
        open.ok_or_else(|| Error::Invalid("the sequence has ended, or belongs to another engine".into()))
    }
}

/// Prefix reuse. `others` are the rings outside the trunk, which are the drafter's.
impl Cache {
    pub(crate) fn saves(&self) -> bool {
        self.store.is_some()
    }

    /// Refuses a store in which no snapshot fits, since nothing would ever be reused.
    pub(crate) fn check_store(&self, others: &[&Ring]) -> Result<()> {
        let needed = layout(&self.layers, others).1;
        match self.store.as_ref().map(Buffer::len) {
            Some(given) if given < needed => Err(Error::Invalid(format!(
                "one snapshot takes {needed} bytes, and the snapshot memory is {given}: give more, or 0 for no reuse"
            ))),
            _ => Ok(()),
        }
    }

    pub(crate) fn forget_snapshots(&mut self) {
        self.snapshots.clear(&mut self.pages);
    }

    /// Opens a sequence that holds as much of `prefix` as a snapshot does, and has pages for `room` tokens in all.
    pub(crate) fn resume(&mut self, prefix: &[u32], room: usize, others: &[&Ring]) -> Result<Opened> {
        let (sequence, fork) = (self.begin()?, self.snapshots.shared_with(prefix));
        match self.restore(sequence, prefix, room, others) {
            Ok(length) => Ok(Opened { sequence, length, fork }),
            Err(error) => self.end(sequence).and(Err(error)),
        }
    }

    fn restore(&mut self, sequence: Sequence, prefix: &[u32], room: usize, others: &[&Ring]) -> Result<usize> {
        let hit = self.snapshots.longest_before(prefix).map(|hit| {
            self.pages.share(sequence.slot, &hit.pages);
            (hit.tokens.len(), hit.place)
        });
        // This may drop the snapshot, but nothing writes to the store before the rings are read.
        self.reserve(&[(sequence, room)])?;
        let Some(((length, place), store)) = hit.zip(self.store.as_ref()) else { return Ok(0) };
        let (rings, bytes) = layout(&self.layers, others);
        for (ring, offset) in rings {
            ring.restore(sequence.slot, length, store, place * bytes + offset)?;
        }
        self.upload_table(sequence, 0..length / PAGE_TOKENS)?;
        self.extend(sequence, length).and(Ok(length))
    }

    /// Takes a snapshot after a sequence's first `tokens`, which are whole pages, if its rings still reach that far
    /// back. The sequence must never be rolled back into those pages.
    pub(crate) fn save(&mut self, sequence: Sequence, tokens: &[u32], lasts: bool, others: &[&Ring]) -> Result<()> {
        let is_in_reach = self.state(sequence)?.greatest_length <= tokens.len() + ROLLBACK_TOKENS;
        let Some(store) = self.store.as_ref().filter(|_| is_in_reach) else { return Ok(()) };
        let (rings, bytes) = layout(&self.layers, others);
        let (owner, places) = ((sequence.slot, sequence.serial), (store.len() / bytes.max(1)).min(MOST_SNAPSHOTS));
        if places > 0
            && let Some(place) = self.snapshots.add(&mut self.pages, owner, tokens, lasts, places)
        {
            for (ring, offset) in rings {
                ring.save(sequence.slot, tokens.len(), store, place * bytes + offset)?;
            }
        }
        Ok(())
    }
}
