//! What the two devices each provide. Addresses and ranges have been checked by the time they arrive here.

use crate::{Error, Kernel, Launch, Matmul, Result, Source};
use std::{sync::Arc, time::Duration};

/// A kernel that is ready to launch.
pub(crate) struct Loaded {
    pub kernel: Kernel,
    /// Its place among the backend's modules.
    pub module: usize,
    pub code_hash: u64,
    pub param_bytes: Option<usize>,
    pub static_shared_bytes: usize,
}

/// A launch with its arguments.
#[derive(Clone)]
pub(crate) struct Call {
    pub code: Arc<Loaded>,
    pub launch: Launch,
    pub params: Vec<u8>,
}

impl Call {
    /// Nothing says when cuBLASLt's kernels wait for the one before, or release the next.
    pub fn may_overlap(&self) -> bool {
        Matmul::of(self).is_none()
    }
}

pub(crate) trait Backend: Send {
    /// Compiles the kernels side by side, and loads them.
    fn load(&mut self, source: &Source, kernels: &[&Kernel]) -> Result<Vec<Loaded>>;
    fn has_cublaslt(&self) -> bool {
        false
    }
    /// Free and total bytes.
    fn memory(&mut self) -> Result<(usize, usize)>;
    /// `bytes` with `guard` more on either side, all filled with `poison` but still counting as unwritten.
    fn alloc(&mut self, bytes: usize, guard: usize, poison: Option<u8>) -> Result<u64>;
    /// A copy of `bytes` in host memory that kernels can read, if that spares the device's own. `free` takes it too.
    fn pin(&mut self, _bytes: &[u8]) -> Option<u64> {
        None
    }
    fn free(&mut self, address: u64, guard: usize);
    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<()>;
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<()>;
    fn fill(&mut self, address: u64, bytes: usize, value: u8) -> Result<()>;
    fn copy(&mut self, to: u64, from: u64, bytes: usize) -> Result<()>;
    fn launch(&mut self, call: &Call) -> Result<()>;
    /// Runs the calls in order, and times each.
    fn launch_timed(&mut self, calls: &[Call]) -> Result<Vec<Duration>>;
    /// A handle that replays the calls faster than launching them, if the device has such a thing.
    fn build_graph(&mut self, _calls: &[Call]) -> Result<Option<u64>> {
        Ok(None)
    }
    fn launch_graph(&mut self, _graph: u64) -> Result<()> {
        unreachable!("this device builds no graphs")
    }
    fn drop_graph(&mut self, _graph: u64) {}
    fn synchronize(&mut self) -> Result<()>;
    /// These two only inform the checks.
    fn make_constant(&mut self, _address: u64) {}
    fn discard(&mut self, _address: u64, _bytes: usize) {}
    /// Every timer is stopped once.
    fn start_timer(&mut self) -> Result<u64>;
    fn stop_timer(&mut self, timer: u64) -> Result<Duration>;
    fn set_variant(&mut self, _variant: u32) -> Result<()> {
        Err(Error::Invalid("only the cpu device has variants".into()))
    }
    fn take_marks(&mut self) -> Result<Vec<u16>> {
        Err(Error::Invalid("only the cpu device has marks".into()))
    }
}

/// Maps on all cores. These are plain threads: a rayon worker that waited here could steal a job that wants the
/// device's lock.
pub(crate) fn compile_all<T: Send>(
    kernels: &[&Kernel],
    compile: impl Fn(&Kernel) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    use std::sync::atomic::{AtomicUsize, Ordering};
    let next = AtomicUsize::new(0);
    let work = || {
        let claimed = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        claimed.map_while(|index| Some((index, compile(kernels.get(index)?)))).collect::<Vec<_>>()
    };
    let mut results = std::thread::scope(|scope| {
        let helpers: Vec<_> = (1..cores().min(kernels.len())).map(|_| scope.spawn(work)).collect();
        let mut results = work();
        for helper in helpers {
            results.extend(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        results
    });
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}

pub(crate) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}
