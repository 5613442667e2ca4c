//! Decides whether an earlier access is ordered before what a thread does now.
//!
//! Blocks run one at a time, and one clock ticks at every synchronisation, so a time also identifies a block. The
//! answer rests on the barriers, fences and atomics that were executed, never on the order that threads happened
//! to run in.

use crate::WARP;
use std::collections::HashMap;

/// Who touched a piece of memory and when: the time, four flags, and ten bits of thread.
#[derive(Clone, Copy, PartialEq, Eq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(transparent)]
pub struct Stamp(pub u64);

impl Stamp {
    pub const NEVER: Self = Self(0);
    pub const HOST: Self = Self(1 << 16);
    /// Stands also for earlier reads by other lanes of its warp.
    pub const MANY_LANES: u64 = 1 << 10;
    /// Stands also for earlier reads by other warps of its block.
    pub const MANY_WARPS: u64 = 1 << 11;
    pub const ATOMIC: u64 = 1 << 12;
    /// An asynchronous copy that has not been waited for.
    pub const IN_FLIGHT: u64 = 1 << 13;

    #[inline]
    pub fn time(self) -> u64 {
        self.0 >> 16
    }

    #[inline]
    pub fn thread(self) -> usize {
        self.0 as usize % 1024
    }

    #[inline]
    pub fn warp(self) -> usize {
        self.thread() / WARP
    }

    #[inline]
    pub fn has(self, flags: u64) -> bool {
        self.0 & flags != 0
    }

    #[inline]
    pub fn with(self, flags: u64) -> Self {
        Self(self.0 | flags)
    }
}

/// A `__threadfence()`, with the times of the last `__syncwarp` and `__syncthreads` before it.
#[derive(Clone, Copy)]
struct Fence {
    stamp: Stamp,
    warp_synced: u64,
    block_synced: u64,
}

/// What an atomic publishes to later atomics on its address.
struct Release {
    block_started: u64,
    time: u64,
    /// Everything that the block did before this time.
    block_before: u64,
    /// The same for each thread.
    thread_before: Vec<u64>,
    /// What the block had itself acquired by its fences.
    inherited: Vec<Acquire>,
}

/// An atomic that came after the first `releases` on `address`. Once it is fenced, the stamp is the fence's.
#[derive(Clone, Copy)]
struct Acquire {
    stamp: Stamp,
    address: usize,
    releases: usize,
}

#[derive(Default)]
pub struct History {
    now: u64,
    threads: usize,
    pub launch_started: u64,
    pub block_started: u64,
    block_synced: u64,
    warp_synced: [u64; WARP],
    /// The last warp operation of any kind. It can pass on an atomic's result, but orders no plain access.
    warp_met: [u64; WARP],
    fences: Vec<Fence>,
    /// Each counts only once a fence has followed its atomic.
    unfenced: Vec<Acquire>,
    acquires: Vec<Acquire>,
    releases: HashMap<usize, Vec<Release>>,
    /// When each block of the launch started.
    blocks: Vec<(u64, [u32; 3])>,
}

impl History {
    pub fn tick(&mut self) -> u64 {
        self.now = self.now.max(Stamp::HOST.time()) + 1;
        self.now
    }

    #[inline]
    pub fn stamp(&self, thread: usize) -> Stamp {
        Stamp(self.now << 16 | thread as u64)
    }

    pub fn begin_launch(&mut self, threads: usize) {
        self.threads = threads;
        self.launch_started = self.tick();
        self.releases.clear();
        self.blocks.clear();
    }

    pub fn begin_block(&mut self, index: [u32; 3]) {
        self.block_started = self.tick();
        self.block_synced = self.block_started;
        self.blocks.push((self.block_started, index));
        self.fences.clear();
        self.unfenced.clear();
        self.acquires.clear();
    }

    pub fn barrier(&mut self) {
        self.block_synced = self.tick();
    }

    pub fn warp_meeting(&mut self, warp: usize, orders_memory: bool) {
        self.warp_met[warp] = self.tick();
        if orders_memory {
            self.warp_synced[warp] = self.now;
        }
    }

    pub fn fence(&mut self, thread: usize) {
        self.tick();
        let (warp_synced, block_synced) = (self.warp_synced[thread / WARP], self.block_synced);
        self.fences.push(Fence { stamp: self.stamp(thread), warp_synced, block_synced });
        let seen = self.unfenced.iter().filter(|acquire| self.ordered_in_block(acquire.stamp, thread));
        let fenced = Vec::from_iter(seen.map(|&acquire| Acquire { stamp: self.stamp(thread), ..acquire }));
        self.acquires.extend(fenced);
    }

    /// An atomic releases what lies behind a fence, and lets the next fence acquire what earlier ones released.
    pub fn atomic(&mut self, thread: usize, address: usize) {
        let release = self.release(thread);
        if let Some(releases) = self.releases.get(&address).map(Vec::len) {
            self.unfenced.push(Acquire { stamp: self.stamp(thread).with(Stamp::ATOMIC), address, releases });
        }
        if let Some(release) = release {
            self.releases.entry(address).or_default().push(release);
        }
    }

    fn release(&self, thread: usize) -> Option<Release> {
        let mut fences = self.fences.iter().filter(|fence| self.ordered_in_block(fence.stamp, thread)).peekable();
        fences.peek()?;
        let (mut block_before, mut thread_before, mut latest) = (0, vec![0; self.threads], 0);
        let mut warp_before = [0; WARP];
        for fence in fences {
            (block_before, latest) = (fence.block_synced, fence.stamp.time());
            warp_before[fence.stamp.warp()] = fence.warp_synced;
            thread_before[fence.stamp.thread()] = latest;
        }
        for (thread, before) in thread_before.iter_mut().enumerate() {
            *before = warp_before[thread / WARP].max(*before);
        }
        let inherited = self.acquired(thread).filter(|acquire| acquire.stamp.time() <= latest).collect();
        Some(Release { block_started: self.block_started, time: self.now, block_before, thread_before, inherited })
    }

    fn acquired(&self, thread: usize) -> impl Iterator<Item = Acquire> {
        self.acquires.iter().rev().copied().filter(move |acquire| self.ordered_in_block(acquire.stamp, thread))
    }

    #[inline(always)]
    pub fn ordered(&self, earlier: Stamp, thread: usize) -> bool {
        earlier.time() < self.launch_started
            || earlier.time() >= self.block_started && self.ordered_in_block(earlier, thread)
            || !self.acquires.is_empty() && self.ordered_by_atomics(earlier, thread)
    }

    #[inline(always)]
    pub fn ordered_in_block(&self, earlier: Stamp, thread: usize) -> bool {
        if earlier.time() < self.block_synced {
            return true;
        }
        if earlier.has(Stamp::MANY_WARPS) || earlier.warp() != thread / WARP {
            return false;
        }
        let synced = if earlier.has(Stamp::ATOMIC) { &self.warp_met } else { &self.warp_synced };
        earlier.thread() == thread && !earlier.has(Stamp::MANY_LANES) || earlier.time() < synced[earlier.warp()]
    }

    #[inline(never)]
    fn ordered_by_atomics(&self, earlier: Stamp, thread: usize) -> bool {
        let published = |acquire: Acquire| {
            let chain = &self.releases[&acquire.address][..acquire.releases];
            let later = &chain[chain.partition_point(|release| release.time <= earlier.time())..];
            (later.iter().take_while(|release| release.block_started <= earlier.time()))
                .any(|release| earlier.time() < release.block_before.max(release.thread_before[earlier.thread()]))
        };
        if self.acquired(thread).any(published) {
            return true;
        }
        // Reductions of reductions: follow what the releasing blocks had acquired.
        let mut pending: Vec<_> = self.acquired(thread).collect();
        let mut followed = HashMap::new();
        while let Some(acquire) = pending.pop() {
            let seen: &mut usize = followed.entry(acquire.address).or_default();
            if acquire.releases > *seen {
                if published(acquire) {
                    return true;
                }
                let fresh = &self.releases[&acquire.address][*seen..acquire.releases];
                pending.extend(fresh.iter().flat_map(|release| &release.inherited));
                *seen = acquire.releases;
            }
        }
        false
    }

    /// Names the maker of a stamp of this launch.
    pub fn describe(&self, stamp: Stamp) -> String {
        let others = if stamp.has(Stamp::MANY_LANES | Stamp::MANY_WARPS) { " and others" } else { "" };
        let block = self.blocks.iter().rfind(|(started, _)| *started <= stamp.time());
        match block.filter(|(started, _)| *started != self.block_started) {
            Some((_, index)) => format!("thread {}{others} of block {index:?}", stamp.thread()),
            None => format!("thread {}{others}", stamp.thread()),
        }
    }
}
