//! The cpu device: CUDA source built by the host's compiler, with a fiber for each thread. Work is done when its
//! call returns.

mod abi;
mod block;
mod checks;
mod compiler;
mod journal;
mod module;
mod pages;
mod thread;

use crate::arch::{MAX_STATIC_SHARED_BYTES, PORTABLE_SHARED_BYTES};
use crate::backend::{Backend, Call, Loaded, compile_all, cores};
use crate::{Error, Info, Kernel, Kind, Options, Result, Source};
use abi::Marks;
use block::{Job, Worker};
use checks::Checks;
use compiler::Compiler;
use exl3_checker::Order;
use module::Module;
use pages::Pages;
pub use pages::host_memory;
use std::collections::HashMap;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

/// Unused addresses around a checked buffer, so that an overrun does not reach the next one.
const MARGIN_BYTES: usize = 256 * 1024;
/// Below this, waking other threads costs more than they save.
const WORTH_SHARING: Duration = Duration::from_micros(200);

pub(crate) fn info() -> Info {
    let name = format!("{} host", std::env::consts::ARCH);
    Info {
        kind: Kind::Cpu,
        name,
        arch: None,
        multiprocessors: 4,
        max_shared_bytes: PORTABLE_SHARED_BYTES,
        shares_host_memory: false,
    }
}

pub(crate) fn describe_compiler() -> Result<String> {
    Compiler::find().map(Compiler::describe)
}

pub(crate) struct Cpu {
    compiler: &'static Compiler,
    /// Each with the time that a block of it last took.
    modules: Vec<(Module, Duration)>,
    buffers: HashMap<u64, Pages>,
    checks: Option<Checks>,
    /// The threads beside the caller's, started at the first launch that is worth sharing.
    pool: OnceLock<Option<rayon::ThreadPool>>,
    threads: usize,
    seed: u64,
    poison: Option<u8>,
    variant: u32,
    marks: Box<Marks>,
    opened: Instant,
}

impl Cpu {
    pub fn open(options: &Options) -> Result<Self> {
        Ok(Self {
            compiler: Compiler::find()?,
            modules: Vec::new(),
            buffers: HashMap::new(),
            checks: options.checks.then(|| Checks::new(!options.plain_launches)),
            pool: OnceLock::new(),
            threads: if options.threads == 0 { cores() } else { options.threads },
            seed: options.seed,
            poison: options.poison.filter(|_| !options.checks),
            variant: 0,
            marks: Box::new([const { AtomicBool::new(false) }; _]),
            opened: Instant::now(),
        })
    }

    /// Returns the time that a block took.
    fn run_unchecked(&self, job: &Job, blocks: u64, block_time: Duration) -> Result<Duration> {
        let (order, next, failure) = (Order::new(job.seed, blocks), AtomicU64::new(0), OnceLock::new());
        let work = || {
            let (start, mut done) = (Instant::now(), 0);
            let outcome = Worker::with(|worker| {
                loop {
                    let position = next.fetch_add(1, Ordering::Relaxed);
                    if position >= blocks || failure.get().is_some() {
                        return Ok(());
                    }
                    worker.run(job, order.at(position), None)?;
                    done += 1;
                }
            });
            if let Err(error) = outcome {
                let _ = failure.set(error);
            }
            start.elapsed().div_f64(f64::max(done as f64, 1.0))
        };
        let helpers = (self.threads as u64).min(blocks) - 1;
        let start_pool = || rayon::ThreadPoolBuilder::new().num_threads(self.threads - 1).build().ok();
        let worth_sharing = helpers > 0 && block_time.as_secs_f64() * blocks as f64 >= WORTH_SHARING.as_secs_f64();
        let block_time = match worth_sharing.then(|| self.pool.get_or_init(start_pool)) {
            Some(Some(pool)) => pool.in_place_scope(|scope| {
                (0..helpers).for_each(|_| scope.spawn(|_| _ = work()));
                work()
            }),
            _ => work(),
        };
        failure.into_inner().map_or(Ok(block_time), Err)
    }
}

impl Backend for Cpu {
    fn load(&mut self, source: &Source, kernels: &[&Kernel]) -> Result<Vec<Loaded>> {
        let (compiler, checks) = (self.compiler, self.checks.is_some());
        let modules = compile_all(kernels, |kernel| Module::load(compiler.compile(source, kernel, checks)?))?;
        let register = |(module, kernel): (Module, &&Kernel)| {
            let (kernel, static_shared_bytes) = (Kernel::clone(kernel), module.static_shared_bytes());
            if static_shared_bytes > MAX_STATIC_SHARED_BYTES {
                let log = format!("{static_shared_bytes} bytes of __shared__ arrays exceed {MAX_STATIC_SHARED_BYTES}");
                return Err(Error::Compile { kernel, log });
            }
            let (code_hash, param_bytes) = (module.code_hash, Some(module.param_bytes));
            self.modules.push((module, WORTH_SHARING));
            Ok(Loaded { kernel, module: self.modules.len() - 1, code_hash, param_bytes, static_shared_bytes })
        };
        modules.into_iter().zip(kernels).map(register).collect()
    }

    fn memory(&mut self) -> Result<(usize, usize)> {
        Ok(host_memory())
    }

    fn alloc(&mut self, bytes: usize, guard: usize, poison: Option<u8>) -> Result<u64> {
        let margin = if self.checks.is_some() { MARGIN_BYTES.max(guard) } else { guard };
        let pages = Pages::new(bytes + 2 * margin).map_err(|_| Error::OutOfMemory { bytes })?;
        let address = pages.start() as usize + margin;
        if let Some(poison) = poison {
            // SAFETY: within the fresh pages.
            unsafe { ((address - guard) as *mut u8).write_bytes(poison, bytes + 2 * guard) }
        }
        if let Some(checks) = &mut self.checks {
            checks.checker.add_buffer(address..address + bytes)?;
        }
        self.buffers.insert(address as u64, pages);
        Ok(address as u64)
    }

    fn free(&mut self, address: u64, _guard: usize) {
        self.buffers.remove(&address);
        if let Some(checks) = &mut self.checks {
            checks.checker.remove_buffer(address as usize);
        }
    }

    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<()> {
        // SAFETY: the range lies in a live buffer, to which no reference exists.
        unsafe { (address as *mut u8).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) }
        if let Some(checks) = &mut self.checks {
            checks.checker.host_wrote(address as usize, bytes.len());
        }
        Ok(())
    }

    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: the range lies in a live buffer or its guard bands.
        unsafe { bytes.as_mut_ptr().copy_from_nonoverlapping(address as *const u8, bytes.len()) }
        Ok(())
    }

    fn fill(&mut self, address: u64, bytes: usize, value: u8) -> Result<()> {
        // SAFETY: the range lies in a live buffer, to which no reference exists.
        unsafe { (address as *mut u8).write_bytes(value, bytes) }
        if let Some(checks) = &mut self.checks {
            checks.checker.host_wrote(address as usize, bytes);
        }
        Ok(())
    }

    fn copy(&mut self, to: u64, from: u64, bytes: usize) -> Result<()> {
        // SAFETY: both ranges lie in live buffers, to which no reference exists.
        unsafe { (to as *mut u8).copy_from(from as *const u8, bytes) }
        if let Some(checks) = &mut self.checks {
            checks.checker.host_copied(to as usize, from as usize, bytes);
        }
        Ok(())
    }

    fn launch(&mut self, call: &Call) -> Result<()> {
        let (module, block_time) = &self.modules[call.code.module];
        let params = bytemuck::pod_collect_to_vec(&call.params);
        let job = Job {
            module,
            call,
            params: &params,
            seed: self.seed,
            poison: self.poison,
            variant: self.variant,
            marks: &self.marks,
        };
        let blocks = call.launch.grid.into_iter().map(u64::from).product();
        if let Some(checks) = &mut self.checks {
            return checks.run(&job, blocks);
        }
        self.modules[call.code.module].1 = self.run_unchecked(&job, blocks, *block_time)?;
        Ok(())
    }

    fn launch_timed(&mut self, calls: &[Call]) -> Result<Vec<Duration>> {
        let time = |call| {
            let start = Instant::now();
            self.launch(call).map(|()| start.elapsed())
        };
        calls.iter().map(time).collect()
    }

    fn synchronize(&mut self) -> Result<()> {
        Ok(())
    }

    fn make_constant(&mut self, address: u64) {
        if let Some(checks) = &mut self.checks {
            checks.checker.make_constant(address as usize);
        }
    }

    fn discard(&mut self, address: u64, bytes: usize) {
        if let Some(checks) = &mut self.checks {
            checks.checker.discard(address as usize, bytes);
        }
    }

    fn set_variant(&mut self, variant: u32) -> Result<()> {
        // Threads that set the same marks would fight over their cache lines.
        (self.variant, self.threads) = (variant, 1);
        Ok(())
    }

    fn take_marks(&mut self) -> Result<Vec<u16>> {
        Ok((0..=u16::MAX).filter(|&place| std::mem::take(self.marks[usize::from(place)].get_mut())).collect())
    }

    fn start_timer(&mut self) -> Result<u64> {
        Ok(self.opened.elapsed().as_nanos() as u64)
    }

    fn stop_timer(&mut self, timer: u64) -> Result<Duration> {
        Ok(self.opened.elapsed() - Duration::from_nanos(timer))
    }
}
