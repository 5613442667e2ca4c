//! The handle through which all work reaches a device, in order, on one stream.

use crate::backend::{Backend, Call};
use crate::stream::{Profile, Stream};
use crate::{
    Buffer, Error, Info, Kernel, Kind, Launch, LogEntry, Matmul, Memory, Options, Result, Source, Target, cpu, cuda,
};
use bytemuck::Pod;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

#[derive(Clone)]
pub struct Device(Arc<Shared>);

struct Shared {
    info: Info,
    options: Options,
    stream: Mutex<Stream>,
}

impl Device {
    pub fn open(target: Target, source: Source, mut options: Options) -> Result<Self> {
        let (backend, info): (Box<dyn Backend>, _) = match target {
            Target::Auto if cuda::usable() => return Self::open(Target::Cuda(0), source, options),
            Target::Auto | Target::Cpu => (Box::new(cpu::Cpu::open(&options)?), cpu::info()),
            Target::Cuda(ordinal) => {
                let (backend, info) = cuda::Cuda::open(ordinal, &options)?;
                (Box::new(backend), info)
            }
        };
        if info.kind == Kind::Cpu {
            // The host grants any amount and kills the process later, so the limit has to be ours.
            options.memory_limit.get_or_insert(cpu::host_memory().1);
        }
        let stream = Mutex::new(Stream::new(backend, Matmul::add_stand_in(source), options.clone()));
        Ok(Self(Arc::new(Shared { info, options, stream })))
    }

    pub(crate) fn stream(&self) -> MutexGuard<'_, Stream> {
        self.0.stream.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn info(&self) -> &Info {
        &self.0.info
    }

    pub fn options(&self) -> &Options {
        &self.0.options
    }

    pub fn memory(&self) -> Result<Memory> {
        self.stream().memory()
    }

    /// An unwritten buffer, aligned to 256 bytes.
    pub fn alloc<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        let bytes = len.saturating_mul(size_of::<T>());
        let address = self.stream().alloc(bytes, bytes, true)?;
        Ok(Buffer::new(self.clone(), address, len))
    }

    /// A huge buffer of which little will be touched. It is never poisoned, and on the cpu device takes no memory
    /// until it is used.
    pub fn alloc_sparse<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        let bytes = len.saturating_mul(size_of::<T>());
        let address = self.stream().alloc(bytes, if self.info().kind == Kind::Cpu { 0 } else { bytes }, false)?;
        Ok(Buffer::new(self.clone(), address, len))
    }

    pub fn zeros<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        let buffer = self.alloc(len)?;
        buffer.fill_bytes(0..len, 0)?;
        Ok(buffer)
    }

    pub fn upload<T: Pod>(&self, values: &[T]) -> Result<Buffer<T>> {
        let buffer = self.alloc(values.len())?;
        buffer.write(0, values)?;
        Ok(buffer)
    }

    /// See [`Buffer::into_constant`].
    pub fn upload_constant<T: Pod>(&self, values: &[T]) -> Result<Buffer<T>> {
        self.upload(values).map(Buffer::into_constant)
    }

    /// For a large constant table of which a launch reads little. A card with memory of its own reads it from the
    /// host's, if that can be pinned.
    pub fn upload_table(&self, bytes: &[u8]) -> Result<Buffer<u8>> {
        let pinned = self.stream().pin(bytes);
        pinned
            .map_or_else(|| self.upload_constant(bytes), |address| Ok(Buffer::new(self.clone(), address, bytes.len())))
    }

    /// Compiles kernels in parallel. Otherwise each is compiled at its first launch.
    pub fn prepare(&self, kernels: &[Kernel]) -> Result<()> {
        self.stream().prepare(kernels)
    }

    /// How many kernels have been compiled or loaded so far.
    pub fn prepared_kernels(&self) -> usize {
        self.stream().kernels.len()
    }

    /// Compiles, in parallel, the kernels that `work` launches. None of them runs.
    pub fn rehearse<E: From<Error>>(&self, work: impl FnOnce() -> Result<(), E>) -> Result<(), E> {
        self.stream().rehearsal = Some(Vec::new());
        let outcome = work();
        let kernels = self.stream().rehearsal.take().unwrap_or_default();
        outcome?;
        Ok(self.prepare(&kernels)?)
    }

    /// A hash of the kernel's machine code, which comments, line numbers and paths do not affect.
    pub fn code_hash(&self, kernel: &Kernel) -> Result<u64> {
        Ok(self.stream().code(kernel)?.code_hash)
    }

    /// `params` mirrors the kernel's one struct. An empty grid does nothing. A GPU reports faults at a later call.
    pub fn launch(&self, kernel: &Kernel, launch: Launch, params: &impl Pod) -> Result<()> {
        self.stream().launch(self.info(), kernel, launch, bytemuck::bytes_of(params))
    }

    /// Without it, [`Self::matmul`] is right but far too slow for production.
    pub fn has_cublaslt(&self) -> bool {
        self.stream().annotated().has_cublaslt()
    }

    /// It is logged, captured and timed as a launch is.
    pub fn matmul(&self, matmul: &Matmul) -> Result<()> {
        if !matmul.is_aligned() {
            return Err(Error::Invalid(format!("{matmul:?} is not aligned to {} halves", Matmul::ALIGNMENT)));
        }
        self.launch(&Matmul::kernel(), matmul.launch(), matmul)
    }

    /// Records the launches that `work` makes, without running them. Their buffers must outlive every replay.
    pub fn capture<E: From<Error>>(&self, work: impl FnOnce() -> Result<(), E>) -> Result<Graph, E> {
        let mut stream = self.stream();
        if stream.capture.is_some() {
            return Err(Error::Invalid("a capture cannot begin inside another".into()).into());
        }
        stream.capture = Some(Vec::new());
        drop(stream);
        let outcome = work();
        let mut stream = self.stream();
        let calls = stream.capture.take().unwrap_or_default();
        outcome?;
        let handle = stream.backend()?.build_graph(&calls)?;
        Ok(Graph { device: self.clone(), calls, handle })
    }

    pub fn synchronize(&self) -> Result<()> {
        self.stream().backend_for(LogEntry::Synchronize)?.synchronize()
    }

    /// Checks the guard bands of all live buffers, and reports damage to any that were freed since the last check.
    pub fn check_guards(&self) -> Result<()> {
        self.stream().check_guards()
    }

    /// The events since the last call, if `Options::log` is set.
    pub fn take_log(&self) -> Vec<LogEntry> {
        std::mem::take(&mut self.stream().log)
    }

    /// The time from the start of `work` to the end of all that it queued, by the device's clock.
    pub fn time<E: From<Error>>(&self, work: impl FnOnce() -> Result<(), E>) -> Result<Duration, E> {
        let timer = self.stream().backend()?.start_timer()?;
        let outcome = work();
        let elapsed = self.stream().backend().and_then(|backend| backend.stop_timer(timer));
        outcome?;
        Ok(elapsed?)
    }

    /// Runs `work` and times each of its launches, those of graphs included. They do not overlap meanwhile.
    pub fn profile<E: From<Error>>(
        &self,
        work: impl FnOnce() -> Result<(), E>,
    ) -> Result<Vec<(Kernel, Launch, Duration)>, E> {
        let mut stream = self.stream();
        if stream.profile.is_some() {
            return Err(Error::Invalid("a profile cannot begin inside another".into()).into());
        }
        stream.profile = Some(Profile::default());
        drop(stream);
        let outcome = work();
        let mut stream = self.stream();
        let flushed = stream.backend().map(drop);
        let profile = stream.profile.take().unwrap_or_default();
        outcome?;
        profile.failure.map_or(flushed, Err)?;
        Ok(profile.times)
    }

    /// Sets what `cpu::variant()` returns in kernels, 0 at first. With it, one build of a rewritten kernel can hold
    /// many variants. The cpu device only, which from then on runs blocks on one host thread.
    pub fn set_variant(&self, variant: u32) -> Result<()> {
        self.stream().backend()?.set_variant(variant)
    }

    /// The numbers that kernels have passed to `cpu::mark()` since the last call, in order. The cpu device only.
    pub fn take_marks(&self) -> Result<Vec<u16>> {
        self.stream().backend()?.take_marks()
    }

    pub(crate) fn same_as(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

/// Launches recorded once, with their arguments, to be run many times.
pub struct Graph {
    device: Device,
    calls: Vec<Call>,
    handle: Option<u64>,
}

impl Graph {
    pub fn replay(&self) -> Result<()> {
        self.device.stream().submit(&self.calls, self.handle, true)
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        if let Some(handle) = self.handle {
            self.device.stream().drop_graph(handle);
        }
    }
}
