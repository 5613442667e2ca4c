//! The cards that a program can be shown.

/// What differs between cards.
#[derive(Debug)]
pub struct Gpu {
    /// As `--gpu` takes it.
    pub key: &'static str,
    pub name: &'static str,
    /// 110 for `sm_110`.
    pub arch: u32,
    pub multiprocessors: u64,
    pub threads_per_multiprocessor: u64,
    pub blocks_per_multiprocessor: u64,
    /// A block may ask for all but the 1 KiB that the driver reserves.
    pub shared_per_multiprocessor: u64,
    pub memory: u64,
    /// Shares the host's memory.
    pub integrated: bool,
}

const fn card(key: &'static str, name: &'static str, arch: u32, sizes: [u64; 5], integrated: bool) -> Gpu {
    let [multiprocessors, threads_per_multiprocessor, blocks_per_multiprocessor, shared_kib, memory_gib] = sizes;
    Gpu {
        key,
        name,
        arch,
        multiprocessors,
        threads_per_multiprocessor,
        blocks_per_multiprocessor,
        shared_per_multiprocessor: shared_kib << 10,
        memory: memory_gib << 30,
        integrated,
    }
}

/// The first is the default.
pub static GPUS: [Gpu; 9] = [
    card("thor", "NVIDIA Thor", 110, [20, 1536, 24, 228, 122], true),
    card("gb10", "NVIDIA GB10", 121, [48, 1536, 24, 100, 119], true),
    card("a100", "NVIDIA A100", 80, [108, 2048, 32, 164, 79], false),
    card("rtx3090", "NVIDIA GeForce RTX 3090", 86, [82, 1536, 16, 100, 23], false),
    card("rtx4090", "NVIDIA GeForce RTX 4090", 89, [128, 1536, 24, 100, 23], false),
    card("h100", "NVIDIA H100", 90, [132, 2048, 32, 228, 79], false),
    card("h200", "NVIDIA H200", 90, [132, 2048, 32, 228, 139], false),
    card("b200", "NVIDIA B200", 100, [148, 2048, 32, 228, 178], false),
    card("rtx5090", "NVIDIA GeForce RTX 5090", 120, [170, 1536, 24, 100, 31], false),
];

impl Gpu {
    pub(crate) const RESERVED_SHARED: u64 = 1024;
    /// What a block may have without asking.
    pub(crate) const DEFAULT_SHARED: u64 = 48 << 10;

    pub fn named(key: &str) -> Option<&'static Self> {
        GPUS.iter().find(|gpu| gpu.key.eq_ignore_ascii_case(key))
    }

    pub(crate) fn max_shared(&self) -> u64 {
        self.shared_per_multiprocessor - Self::RESERVED_SHARED
    }

    /// Blocks on one multiprocessor. PTX does not say how many registers a kernel takes, so a real card may hold fewer.
    pub(crate) fn occupancy(&self, threads: u64, shared: u64) -> u64 {
        let by_threads = self.threads_per_multiprocessor / threads.clamp(1, 1 << 20).next_multiple_of(32);
        let by_shared =
            self.shared_per_multiprocessor / (shared.min(1 << 30) + Self::RESERVED_SHARED).next_multiple_of(128);
        if threads > 1024 { 0 } else { self.blocks_per_multiprocessor.min(by_threads).min(by_shared) }
    }
}
