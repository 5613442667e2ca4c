//! The cuda device: one stream on a GPU's primary context.

mod cubin;
mod cublaslt;
mod driver;
mod launch;
mod locate;
mod nvrtc;
mod staging;

use crate::backend::{Backend, Call, Loaded, compile_all};
use crate::{Error, Info, Kernel, Matmul, Options, Result, Source};
pub use cubin::{Resources, compile_for};
use cublaslt::{CublasLt, Multiplier};
use cudarc::driver::sys::{self, CUresult};
pub use driver::stub_driver;
use driver::{Driver, check, output};
use nvrtc::Nvrtc;
use staging::Staging;
use std::{collections::BTreeSet, sync::Arc, time::Duration};

const DEPENDENT_LAUNCH_SINCE_ARCH: u32 = 90;
const HOST_RESERVE_BYTES: usize = 4 << 30;

pub(crate) fn usable() -> bool {
    nvrtc_for(0).is_ok()
}

fn nvrtc_for(ordinal: usize) -> Result<&'static Nvrtc> {
    let driver = Driver::find()?;
    Nvrtc::choose(driver.gpu(ordinal)?.1.arch.unwrap_or_default(), Some(driver.version))
}

pub(crate) fn info(ordinal: usize) -> Result<Info> {
    Ok(Driver::find()?.gpu(ordinal)?.1)
}

pub(crate) fn gpus() -> Vec<Result<Info>> {
    let Ok(driver) = Driver::find() else { return Vec::new() };
    (0..driver.gpus).map(|ordinal| Ok(driver.gpu(ordinal)?.1)).collect()
}

pub(crate) fn describe_driver() -> Result<String> {
    Driver::find().map(|found| format!("for CUDA {}", driver::version_name(found.version)))
}

/// The one that the first GPU would get; with no GPU, the first found.
pub(crate) fn describe_nvrtc() -> Result<String> {
    if info(0).is_ok() { nvrtc_for(0) } else { Nvrtc::first() }.map(Nvrtc::describe)
}

/// The one that the first GPU uses, if any.
pub(crate) fn describe_cublaslt() -> Option<Result<String>> {
    let path = |(cuda, _): (Cuda, _)| Some(cuda.multiplier.as_ref()?.library.path.display().to_string());
    usable().then(|| Cuda::open(0, &Options::default()).map(path).transpose())?
}

/// What a GPU that shares the host's memory may still take. Its driver counts the file cache as used, and would grant
/// the last byte, at which such a machine hangs.
fn spare_host_memory() -> usize {
    let (available, total) = crate::host_memory();
    available.saturating_sub(HOST_RESERVE_BYTES.min(total / 8))
}

pub(crate) struct Cuda {
    driver: Driver,
    nvrtc: &'static Nvrtc,
    arch: u32,
    shares_host_memory: bool,
    context: sys::CUcontext,
    stream: sys::CUstream,
    modules: Vec<launch::Module>,
    staging: Option<Staging>,
    multiplier: Option<Multiplier>,
    /// The buffers that lie in host memory.
    pinned: BTreeSet<u64>,
    dependent_launch: bool,
    synchronous: bool,
    /// Only a launch that directly follows another is dependent, so copies and graphs keep the stream's plain order.
    after_kernel: bool,
    last_launched: Option<Arc<Loaded>>,
}

// SAFETY: the driver's handles belong to the context and not to a thread, and each call makes the context current.
unsafe impl Send for Cuda {}

impl Cuda {
    pub fn open(ordinal: usize, options: &Options) -> Result<(Self, Info)> {
        let driver = Driver::find()?;
        let (device, info) = driver.gpu(ordinal)?;
        let nvrtc = nvrtc_for(ordinal)?;
        // SAFETY: the driver is initialised. The context is never released: making it again takes far longer than
        // the rest of opening a device.
        let start = || unsafe {
            let context = output(|context| sys::cuDevicePrimaryCtxRetain(context, device))?;
            check(sys::cuCtxSetCurrent(context))?;
            let flags = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
            Ok((context, output(|stream| sys::cuStreamCreate(stream, flags))?))
        };
        let (context, stream) =
            start().map_err(|code| Error::NoDevice(format!("cuda:{ordinal}: {}", driver::describe(code))))?;
        let arch = info.arch.unwrap_or_default();
        let mut cuda = Self {
            driver,
            nvrtc,
            arch,
            shares_host_memory: info.shares_host_memory,
            context,
            stream,
            modules: Vec::new(),
            staging: None,
            multiplier: None,
            pinned: BTreeSet::new(),
            dependent_launch: arch >= DEPENDENT_LAUNCH_SINCE_ARCH && !options.plain_launches,
            synchronous: options.synchronous,
            after_kernel: false,
            last_launched: None,
        };
        if let Some(library) = CublasLt::choose(arch, nvrtc.version.0)? {
            let doing = format!("starting {} on sm_{arch}, as LAB_CUBLASLT asks", library.path.display());
            let started = cuda.with_context(doing, |_| Multiplier::new(library));
            cuda.multiplier = if CublasLt::is_named() { Some(started?) } else { started.ok() };
        }
        Ok((cuda, info))
    }

    /// Runs driver calls with the context current. `doing` names them in an error.
    fn with_context<T>(
        &mut self,
        doing: impl std::fmt::Display,
        calls: impl FnOnce(&mut Self) -> Result<T, CUresult>,
    ) -> Result<T> {
        self.after_kernel = false;
        // SAFETY: the context is never released.
        check(unsafe { sys::cuCtxSetCurrent(self.context) }).and_then(|()| calls(self)).map_err(|code| {
            let what = driver::describe(code);
            match &self.last_launched {
                Some(last) if driver::is_fault(code) => {
                    let or_earlier = if self.synchronous { "" } else { ", or a kernel before it" };
                    Error::Fault(format!("{}{or_earlier}: {what}", last.kernel))
                }
                None if driver::is_fault(code) => {
                    Error::Fault(format!("a kernel of a graph, or of another device: {what}"))
                }
                _ => Error::System(format!("{doing}: {what}")),
            }
        })
    }

    fn drain(&self) -> Result<(), CUresult> {
        // SAFETY: the stream lives as long as `self`.
        check(unsafe { sys::cuStreamSynchronize(self.stream) })
    }

    /// Makes one call on the stream, unless it is about no bytes.
    fn transfer(&mut self, doing: &str, bytes: usize, call: impl FnOnce(sys::CUstream) -> CUresult) -> Result<()> {
        self.with_context(doing, |cuda| if bytes == 0 { Ok(()) } else { check(call(cuda.stream)) })
    }
}

impl Backend for Cuda {
    fn load(&mut self, source: &Source, kernels: &[&Kernel]) -> Result<Vec<Loaded>> {
        let (nvrtc, arch) = (self.nvrtc, self.arch);
        let compiled = compile_all(kernels, |kernel| cubin::compile_with(nvrtc, arch, source, kernel))?;
        let load = |(kernel, compiled): (&&Kernel, _)| {
            self.with_context(format_args!("loading {kernel}"), |cuda| cuda.load_module(kernel, compiled))
        };
        kernels.iter().zip(&compiled).map(load).collect()
    }

    fn has_cublaslt(&self) -> bool {
        self.multiplier.is_some()
    }

    fn memory(&mut self) -> Result<(usize, usize)> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: it only writes the two sizes.
        self.with_context("measuring memory", |_| check(unsafe { sys::cuMemGetInfo_v2(&mut free, &mut total) }))?;
        Ok((if self.shares_host_memory { spare_host_memory().min(total) } else { free }, total))
    }

    fn alloc(&mut self, bytes: usize, guard: usize, poison: Option<u8>) -> Result<u64> {
        let whole = (bytes + 2 * guard).max(1);
        if self.shares_host_memory && whole > spare_host_memory() {
            return Err(Error::OutOfMemory { bytes });
        }
        // SAFETY: it only writes the address.
        let start =
            self.with_context("allocating", |_| match unsafe { output(|start| sys::cuMemAlloc_v2(start, whole)) } {
                Err(CUresult::CUDA_ERROR_OUT_OF_MEMORY) => Ok(None),
                other => other.map(Some),
            })?;
        let start = start.ok_or(Error::OutOfMemory { bytes })?;
        if let Some(poison) = poison {
            self.fill(start, whole, poison)?;
        }
        Ok(start + guard as u64)
    }

    fn pin(&mut self, bytes: &[u8]) -> Option<u64> {
        if self.shares_host_memory {
            return None;
        }
        // SAFETY: the new memory has room for the bytes. With unified addressing, kernels know it by the same address.
        let copy = |_: &mut Self| unsafe {
            let start = output(|start| sys::cuMemHostAlloc(start, bytes.len(), sys::CU_MEMHOSTALLOC_DEVICEMAP))?;
            start.cast::<u8>().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
            Ok(start as u64)
        };
        let address = self.with_context("pinning", copy).ok()?;
        self.pinned.insert(address);
        Some(address)
    }

    fn free(&mut self, address: u64, guard: usize) {
        self.multiplier.iter_mut().for_each(Multiplier::forget_outputs);
        // A fault found here stays with the context, and the next call reports it.
        let _ = self.with_context("freeing", |cuda| {
            cuda.drain()?;
            // SAFETY: `pin` or `alloc` made it, and nothing queued uses it.
            check(unsafe {
                if cuda.pinned.remove(&address) {
                    sys::cuMemFreeHost(address as *mut _)
                } else {
                    sys::cuMemFree_v2(address - guard as u64)
                }
            })
        });
    }

    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<()> {
        // SAFETY: the range lies in a live buffer, and `drop` lets go of the ring as it asks.
        self.with_context("uploading", |cuda| unsafe {
            let staging = match &mut cuda.staging {
                Some(staging) => staging,
                empty => empty.insert(Staging::new()?),
            };
            staging.upload(cuda.stream, address, bytes)
        })
    }

    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<()> {
        let (to, len) = (bytes.as_mut_ptr().cast(), bytes.len());
        // SAFETY: the range lies in a live buffer, and the copy is waited for while `bytes` is borrowed.
        self.transfer("downloading", len, |stream| unsafe { sys::cuMemcpyDtoHAsync_v2(to, address, len, stream) })?;
        self.synchronize()
    }

    fn fill(&mut self, address: u64, bytes: usize, value: u8) -> Result<()> {
        // SAFETY: the range lies in a live buffer.
        self.transfer("filling", bytes, |stream| unsafe { sys::cuMemsetD8Async(address, value, bytes, stream) })
    }

    fn copy(&mut self, to: u64, from: u64, bytes: usize) -> Result<()> {
        // SAFETY: the ranges lie apart, in live buffers.
        self.transfer("copying", bytes, |stream| unsafe { sys::cuMemcpyDtoDAsync_v2(to, from, bytes, stream) })
    }

    fn launch(&mut self, call: &Call) -> Result<()> {
        let dependent = self.dependent_launch && self.after_kernel;
        self.with_context(format_args!("launching {} as {:?}", call.code.kernel, call.launch), |cuda| {
            cuda.allow_shared(call)?;
            if let Some((multiplier, matmul)) = cuda.multiplier.as_mut().zip(Matmul::of(call)) {
                multiplier.poison_new_output(&matmul, cuda.stream)?;
            }
            cuda.enqueue(call, dependent)?;
            cuda.last_launched = Some(call.code.clone());
            cuda.after_kernel = call.may_overlap();
            if cuda.synchronous { cuda.drain() } else { Ok(()) }
        })
    }

    fn launch_timed(&mut self, calls: &[Call]) -> Result<Vec<Duration>> {
        self.last_launched = None;
        self.with_context("profiling", |cuda| cuda.run_timed(calls))
    }

    fn build_graph(&mut self, calls: &[Call]) -> Result<Option<u64>> {
        if calls.is_empty() || self.synchronous {
            return Ok(None);
        }
        self.with_context("building a graph", |cuda| Ok(Some(cuda.instantiate(calls, &[])? as u64)))
    }

    fn launch_graph(&mut self, graph: u64) -> Result<()> {
        self.last_launched = None;
        // SAFETY: `build_graph` made it, and it has not been dropped.
        self.with_context("replaying a graph", |cuda| check(unsafe { sys::cuGraphLaunch(graph as _, cuda.stream) }))
    }

    fn drop_graph(&mut self, graph: u64) {
        // SAFETY: `build_graph` made it. If it is running, the driver frees it afterwards.
        let _ = self.with_context("freeing a graph", |_| check(unsafe { sys::cuGraphExecDestroy(graph as _) }));
    }

    fn synchronize(&mut self) -> Result<()> {
        self.with_context("waiting for the GPU", |cuda| cuda.drain())
    }

    fn start_timer(&mut self) -> Result<u64> {
        self.with_context("timing", |cuda| Ok(cuda.record_event()? as u64))
    }

    fn stop_timer(&mut self, timer: u64) -> Result<Duration> {
        self.with_context("timing", |cuda| cuda.time_since(timer as _))
    }
}

impl Drop for Cuda {
    fn drop(&mut self) {
        // This also makes the context current. After a fault every call fails, harmlessly.
        let _ = self.synchronize();
        self.staging = None;
        self.multiplier = None;
        // SAFETY: the handles are ours, and the stream is idle.
        unsafe {
            for module in &self.modules {
                sys::cuModuleUnload(module.handle);
            }
            sys::cuStreamDestroy_v2(self.stream);
        }
    }
}
