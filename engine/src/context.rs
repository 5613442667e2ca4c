//! What every operation runs with: the device, scratch memory, tuning, and the observer.

use std::sync::{Mutex, MutexGuard, PoisonError};

use bytemuck::Pod;
use exl3_device::{Buffer, Device, Kernel, Launch, Ptr};

use crate::Result;
use crate::observer::{Observation, Observer, Stage, Value};
use crate::scratch::Memory;
pub use crate::scratch::{Kept, Scratch};
use crate::step::Row;

/// The most GEMM tiles that one launch may split.
pub(crate) const ARRIVAL_COUNTERS: usize = 4096;

/// With this, V4-Flash's attention takes no more memory than its experts do, even for 512 rows.
pub(crate) const SCORE_BYTES: usize = 48 << 20;

/// Expanding a layer's weights once then costs less than decoding them for every tile: 2% of a prefill, on an H100.
const EXPANDING_ROWS: usize = 512;
/// All of V4-Flash's layers fit but the head.
const EXPANDED_BYTES: usize = 128 << 20;

/// How work is cut up. No choice here changes a result by more than rounding.
#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    /// How many multiprocessors a launch should fill.
    pub multiprocessors: usize,
    /// An expert with more rows than this takes the per-expert arm, in a pass longer than a round.
    pub fused_rows: usize,
    /// The indexer takes as many rows at a time as have their scores fit in this.
    pub score_bytes: usize,
    /// A linear layer with this many rows or more has its weights expanded for a library's GEMM.
    pub expanding_rows: usize,
    /// It takes as many outputs at a time as have their weights fit in this.
    pub expanded_bytes: usize,
}

impl Tuning {
    pub fn for_device(device: &Device) -> Self {
        Self {
            multiprocessors: device.info().multiprocessors,
            fused_rows: 128,
            score_bytes: SCORE_BYTES,
            expanding_rows: if device.has_cublaslt() { EXPANDING_ROWS } else { usize::MAX },
            expanded_bytes: EXPANDED_BYTES,
        }
    }
}

/// Rows of a matrix on the device, `pitch` elements apart.
#[derive(Clone, Copy)]
pub struct View<T> {
    pub start: Ptr<T>,
    pub pitch: usize,
}

impl<T: Pod> View<T> {
    pub fn new(start: Ptr<T>, pitch: usize) -> Self {
        Self { start, pitch }
    }

    pub fn from_column(self, column: usize) -> Self {
        Self { start: self.start.add(column), ..self }
    }

    pub fn from_row(self, row: usize) -> Self {
        self.from_column(row * self.pitch)
    }
}

pub(crate) fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A graph captured in a context stays valid until its arena is replaced.
pub struct Context {
    pub device: Device,
    pub tuning: Tuning,
    pub(crate) observer: Option<Observer>,
    layer: Mutex<usize>,
    memory: Memory,
    arrivals: Buffer<u32>,
}

impl Context {
    pub fn new(device: &Device) -> Result<Self> {
        Ok(Self {
            device: device.clone(),
            tuning: Tuning::for_device(device),
            observer: None,
            layer: Mutex::new(0),
            memory: Memory::default(),
            arrivals: device.zeros(ARRIVAL_COUNTERS)?,
        })
    }

    pub fn observed_by(self, observer: Option<Observer>) -> Self {
        Self { observer, ..self }
    }

    /// Compiles `work`'s kernels and sizes its scratch memory, and runs nothing. It comes first.
    pub fn rehearse(&self, work: impl FnOnce() -> Result<()>) -> Result<()> {
        self.measure(work).and_then(|bytes| self.reserve(bytes))
    }

    /// Compiles `work`'s kernels, and returns how large an arena it needs. Observed work needs none.
    pub(crate) fn measure(&self, work: impl FnOnce() -> Result<()>) -> Result<usize> {
        if self.observer.is_some() {
            return Ok(0);
        }
        self.memory.measure(&self.device, || self.device.rehearse(work))
    }

    pub(crate) fn arena_bytes(&self) -> usize {
        self.memory.arena_bytes()
    }

    /// Replaces the arena if it is smaller than `bytes`.
    pub(crate) fn reserve(&self, bytes: usize) -> Result<()> {
        self.memory.reserve(&self.device, bytes)
    }

    /// Unwritten memory.
    pub fn scratch<T: Pod>(&self, rows: usize, width: usize) -> Result<Scratch<T>> {
        self.memory.take(&self.device, rows, width)
    }

    /// A counter for each tile of a split launch. An odd number are the first ones and an even number the last, so that
    /// a stray index leaves the buffer in some small case.
    pub(crate) fn arrivals(&self, tiles: usize) -> Ptr<u32> {
        assert!(tiles <= ARRIVAL_COUNTERS, "a launch of {tiles} tiles was split");
        self.arrivals.ptr().add(if tiles.is_multiple_of(2) { ARRIVAL_COUNTERS - tiles } else { 0 })
    }

    pub(crate) fn launch(&self, kernel: &Kernel, shape: Shape, args: &impl Pod) -> Result<()> {
        let launch = Launch {
            grid: shape.grid.map(|size| size as u32),
            block: shape.threads as u32,
            shared_bytes: shape.shared as u32,
        };
        Ok(self.device.launch(kernel, launch, args)?)
    }

    pub(crate) fn enter_layer(&self, layer: usize) {
        *lock(&self.layer) = layer;
    }

    pub(crate) fn show_rows(&self, rows: &[Row]) {
        if let Some(observer) = &self.observer {
            let values = u32::values(bytemuck::cast_slice(rows).to_vec());
            lock(observer)(Observation { layer: 0, stage: Stage::Rows, width: Row::WORDS, values });
        }
    }

    /// Shows an operation's output to the observer. With none, this costs nothing.
    pub(crate) fn show<T: Value>(&self, stage: Stage, output: &Scratch<T>) -> Result<()> {
        if let Some(observer) = &self.observer {
            let (layer, values) = (*lock(&self.layer), T::values(output.read()?));
            lock(observer)(Observation { layer, stage, width: output.view().pitch, values });
        }
        Ok(())
    }
}

/// A launch's grid, threads a block and dynamic shared bytes.
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    pub grid: [usize; 3],
    pub threads: usize,
    pub shared: usize,
}

impl Shape {
    pub fn new(x: usize, y: usize, threads: usize) -> Self {
        Self { grid: [x, y, 1], threads, shared: 0 }
    }

    /// `items` warps for each `x`, in blocks of up to eight.
    pub fn of_warps(x: usize, items: usize) -> Self {
        Self::new(x, items.div_ceil(8), 32 * items.min(8))
    }

    pub fn with_shared(self, shared: usize) -> Self {
        Self { shared, ..self }
    }
}
