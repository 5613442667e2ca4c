//! The state behind a device's lock: its kernels, buffers and log, and what becomes of a launch.

use crate::arch::MAX_BLOCK_THREADS;
use crate::backend::{Backend, Call, Loaded};
use crate::{Error, Info, Kernel, Launch, LogEntry, Memory, Options, Result, Source};
use std::collections::{BTreeMap, HashMap};
use std::{sync::Arc, time::Duration};

/// A multiple of the buffers' alignment.
const GUARD_BYTES: usize = 4096;
const MAX_GRID: [u32; 3] = [i32::MAX as u32, 65535, 65535];

pub(crate) struct Stream {
    backend: Box<dyn Backend>,
    source: Source,
    options: Options,
    pub kernels: HashMap<Kernel, Arc<Loaded>>,
    buffers: BTreeMap<u64, Allocation>,
    allocated: usize,
    peak: usize,
    /// What went wrong while a buffer was dropped, where no error can be returned.
    deferred: Option<Error>,
    pub log: Vec<LogEntry>,
    pub capture: Option<Vec<Call>>,
    /// The kernels that a rehearsal would have launched.
    pub rehearsal: Option<Vec<Kernel>>,
    pub profile: Option<Profile>,
}

#[derive(Clone, Copy)]
struct Allocation {
    bytes: usize,
    counted_bytes: usize,
    poison: Option<u8>,
}

/// Launches are held back and then timed in one batch, so that the host leaves no gaps between them.
#[derive(Default)]
pub(crate) struct Profile {
    held: Vec<Call>,
    pub times: Vec<(Kernel, Launch, Duration)>,
    pub failure: Option<Error>,
}

impl Stream {
    pub fn new(backend: Box<dyn Backend>, source: Source, options: Options) -> Self {
        Self {
            backend,
            source,
            options,
            kernels: HashMap::new(),
            buffers: BTreeMap::new(),
            allocated: 0,
            peak: 0,
            deferred: None,
            log: Vec::new(),
            capture: None,
            rehearsal: None,
            profile: None,
        }
    }

    pub fn prepare(&mut self, kernels: &[Kernel]) -> Result<()> {
        let mut missing: Vec<_> = kernels.iter().filter(|kernel| !self.kernels.contains_key(kernel)).collect();
        missing.sort();
        missing.dedup();
        for loaded in self.backend.load(&self.source, &missing)? {
            self.kernels.insert(loaded.kernel.clone(), Arc::new(loaded));
        }
        Ok(())
    }

    pub fn code(&mut self, kernel: &Kernel) -> Result<Arc<Loaded>> {
        if let Some(code) = self.kernels.get(kernel) {
            return Ok(code.clone());
        }
        self.prepare(std::slice::from_ref(kernel))?;
        Ok(self.kernels[kernel].clone())
    }

    pub fn launch(&mut self, info: &Info, kernel: &Kernel, launch: Launch, params: &[u8]) -> Result<()> {
        if launch.grid.contains(&0) {
            return Ok(());
        }
        if let Some(kernels) = &mut self.rehearsal {
            kernels.push(kernel.clone());
            return Ok(());
        }
        let call = Call { code: self.code(kernel)?, launch, params: params.to_vec() };
        if let Some(reason) = refusal(info, &call) {
            return Err(Error::Invalid(format!("cannot launch {kernel}: {reason}")));
        }
        self.submit(&[call], None, false)
    }

    /// Records, holds back or runs the calls; `graph` is a faster way to run them all.
    pub fn submit(&mut self, calls: &[Call], graph: Option<u64>, replayed: bool) -> Result<()> {
        if let Some(capture) = &mut self.capture {
            capture.extend_from_slice(calls);
            return Ok(());
        }
        let one_by_one = self.profile.is_none() && graph.is_none();
        for call in calls {
            if self.options.log {
                let Launch { grid, block, .. } = call.launch;
                let (kernel, code_hash) = (call.code.kernel.clone(), call.code.code_hash);
                self.log.push(LogEntry::Launch { kernel, grid, block, code_hash, replayed });
            }
            if one_by_one {
                self.backend.launch(call)?;
            }
        }
        match (&mut self.profile, graph) {
            (Some(profile), _) => profile.held.extend_from_slice(calls),
            (None, Some(graph)) => self.backend.launch_graph(graph)?,
            (None, None) => {}
        }
        Ok(())
    }

    /// The backend, once every launch so far has reached it.
    pub fn backend(&mut self) -> Result<&mut dyn Backend> {
        if let Some(profile) = self.profile.as_mut().filter(|profile| !profile.held.is_empty()) {
            let calls = std::mem::take(&mut profile.held);
            let times = self.backend.launch_timed(&calls).inspect_err(|error| profile.failure = Some(error.clone()))?;
            profile
                .times
                .extend(calls.iter().zip(times).map(|(call, time)| (call.code.kernel.clone(), call.launch, time)));
        }
        Ok(self.backend.as_mut())
    }

    /// The backend, for a copy or a wait. A graph would leave those out, so they are refused during capture.
    pub fn backend_for(&mut self, event: LogEntry) -> Result<&mut dyn Backend> {
        if self.capture.is_some() {
            return Err(Error::Invalid(format!("a graph holds launches only, but its capture asked for {event:?}")));
        }
        if self.options.log {
            self.log.push(event);
        }
        self.backend()
    }

    /// The backend, for what is neither work nor an event.
    pub fn annotated(&mut self) -> &mut dyn Backend {
        self.backend.as_mut()
    }

    pub fn drop_graph(&mut self, graph: u64) {
        self.backend.drop_graph(graph);
    }

    pub fn memory(&mut self) -> Result<Memory> {
        let (free, total) = self.backend.memory()?;
        let limit = self.options.memory_limit.unwrap_or(usize::MAX);
        let free = free.min(limit.saturating_sub(self.allocated));
        Ok(Memory { free, total: total.min(limit), allocated: self.allocated, peak: self.peak })
    }

    /// `counted_bytes` is what the buffer takes of the device's memory, which is nothing for sparse pages on the host.
    pub fn alloc(&mut self, bytes: usize, counted_bytes: usize, poisoned: bool) -> Result<u64> {
        let within_limit =
            self.allocated.saturating_add(counted_bytes) <= self.options.memory_limit.unwrap_or(usize::MAX);
        if !within_limit || bytes > isize::MAX as usize / 8 {
            return Err(Error::OutOfMemory { bytes });
        }
        let allocation = Allocation { bytes, counted_bytes, poison: self.options.poison.filter(|_| poisoned) };
        let address = self.backend.alloc(bytes, allocation.guard(), allocation.poison)?;
        self.buffers.insert(address, allocation);
        self.allocated += counted_bytes;
        self.peak = self.peak.max(self.allocated);
        if self.options.log {
            self.log.push(LogEntry::Alloc { bytes });
        }
        Ok(address)
    }

    pub fn pin(&mut self, bytes: &[u8]) -> Option<u64> {
        let address = self.backend.pin(bytes)?;
        self.buffers.insert(address, Allocation { bytes: bytes.len(), counted_bytes: 0, poison: None });
        Some(address)
    }

    pub fn free(&mut self, address: u64) {
        let Some(allocation) = self.buffers.remove(&address) else { return };
        if let Err(error) = self.check_guard(address, allocation) {
            self.deferred.get_or_insert(error);
        }
        self.backend.free(address, allocation.guard());
        self.allocated -= allocation.counted_bytes;
    }

    pub fn check_guards(&mut self) -> Result<()> {
        self.deferred.take().map_or(Ok(()), Err)?;
        self.buffers.clone().into_iter().try_for_each(|(address, allocation)| self.check_guard(address, allocation))
    }

    fn check_guard(&mut self, address: u64, Allocation { bytes, poison, .. }: Allocation) -> Result<()> {
        let backend = self.backend()?;
        let Some(poison) = poison else { return Ok(()) };
        let mut band = [0; GUARD_BYTES];
        for start in [bytes as i64, -(GUARD_BYTES as i64)] {
            backend.read(address.wrapping_add_signed(start), &mut band)?;
            if let Some(offset) = band.iter().position(|&byte| byte != poison) {
                let offset = start + offset as i64;
                return Err(Error::Guard(format!("byte {offset} of a buffer of {bytes} bytes was overwritten")));
            }
        }
        Ok(())
    }
}

impl Allocation {
    fn guard(&self) -> usize {
        self.poison.map_or(0, |_| GUARD_BYTES)
    }
}

fn refusal(info: &Info, Call { code, launch, params }: &Call) -> Option<String> {
    let shared = code.static_shared_bytes + launch.shared_bytes as usize;
    if !launch.block.is_multiple_of(32) || !(32..=MAX_BLOCK_THREADS).contains(&launch.block) {
        Some(format!("a block of {} threads is not a multiple of 32 up to {MAX_BLOCK_THREADS}", launch.block))
    } else if launch.grid.iter().zip(MAX_GRID).any(|(&size, most)| size > most) {
        Some(format!("the grid {:?} exceeds {MAX_GRID:?}", launch.grid))
    } else if shared > info.max_shared_bytes {
        Some(format!("it needs {shared} bytes of shared memory, and the device has {}", info.max_shared_bytes))
    } else {
        let expected = code.param_bytes.filter(|&expected| expected != params.len())?;
        Some(format!("its parameter struct has {expected} bytes, and {} were given", params.len()))
    }
}
