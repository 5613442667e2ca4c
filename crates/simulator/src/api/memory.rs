//! Allocations, copies and fills.

use super::work::{Rows, Work};
use super::{Failure, INVALID_VALUE, Result, Server, unsupported};
use crate::memory::Kind;

const OUT_OF_MEMORY: Failure = Failure::Code(2);
const PITCH_ALIGNMENT: u64 = 512;
const POOL: u64 = 0x200;
/// An attribute of the pool.
const RELEASE_THRESHOLD: u32 = 4;
/// `cudaMemcpyKind`.
const TO_DEVICE: u64 = 1;
const TO_HOST: u64 = 2;
const WITHIN_DEVICE: u64 = 3;
const BY_ADDRESS: u64 = 4;

impl Server {
    pub(super) fn memory_call(&mut self, name: &str, [a, b, c, d, ..]: [u64; 24]) -> Result {
        match name {
            "cudaMalloc" | "cuMemAlloc" => self.outside_capture().and_then(|()| self.allocate(a, b, Kind::Device)),
            "cudaMallocAsync" | "cuMemAllocAsync" => self.allocate_on(c, a, b),
            "cudaMallocFromPoolAsync" | "cuMemAllocFromPoolAsync" => self.allocate_on(d, a, b),
            "cudaMallocHost" | "cudaHostAlloc" | "cuMemHostAlloc" | "cuMemAllocHost" => {
                self.allocate(a, b, Kind::Pinned)
            }
            "cudaMallocManaged" | "cuMemAllocManaged" => self.allocate(a, b, Kind::Managed),
            "cudaMallocPitch" | "cuMemAllocPitch" => {
                let pitch = c.checked_next_multiple_of(PITCH_ALIGNMENT).ok_or(OUT_OF_MEMORY)?;
                self.give(b, pitch).and_then(|()| self.allocate(a, pitch.saturating_mul(d), Kind::Device))
            }
            "cudaMalloc3D" => {
                // A struct of three words goes on the stack, after the six registers, or else by its address.
                let [width, height, depth]: [u64; 3] = match cfg!(target_arch = "x86_64") {
                    true => std::array::from_fn(|index| self.call.arguments[6 + index]),
                    false => self.program.read(b),
                };
                let pitch = width.checked_next_multiple_of(PITCH_ALIGNMENT).ok_or(OUT_OF_MEMORY)?;
                self.give(a, [0, pitch, width, height])?;
                self.allocate(a, pitch.saturating_mul(height).saturating_mul(depth), Kind::Device)
            }
            "cudaFree" | "cuMemFree" | "cudaFreeHost" | "cuMemFreeHost" | "cudaFreeAsync" | "cuMemFreeAsync"
                if a == 0 =>
            {
                Ok(())
            }
            "cudaFree" | "cuMemFree" | "cudaFreeHost" | "cuMemFreeHost" => {
                let index = self.freeable(a, name.ends_with("Host"))?;
                self.wait_for_device().map(|()| self.free(index))
            }
            "cudaFreeAsync" | "cuMemFreeAsync" => self.freeable(a, false).and_then(|_| self.submit(b, Work::Free(a))),
            "cudaHostRegister" | "cuMemHostRegister" => self.register(a, b),
            "cudaHostUnregister" | "cuMemHostUnregister" => self.unregister(a),
            "cudaDeviceGetDefaultMemPool"
            | "cuDeviceGetDefaultMemPool"
            | "cudaDeviceGetMemPool"
            | "cuDeviceGetMemPool"
            | "cudaMemPoolCreate" => self.give(a, POOL),
            "cudaMemPoolSetAttribute" | "cuMemPoolSetAttribute" => {
                if b as u32 == RELEASE_THRESHOLD {
                    self.release_threshold = self.program.read(c);
                }
                Ok(())
            }
            "cudaMemPoolGetAttribute" | "cuMemPoolGetAttribute" => match b as u32 {
                RELEASE_THRESHOLD => self.give(c, self.release_threshold),
                attribute => unsupported(format!("{name} of attribute {attribute}")),
            },
            "cudaMemcpyBatchAsync" => {
                let stream = self.call.arguments[if self.call.version == 12 { 8 } else { 7 }];
                let [to, from, bytes] = [a, b, c].map(|list| self.program.read_words(list, d as usize));
                (0..d as usize).try_for_each(|at| {
                    let copy = self.linear_copy(to[at], from[at], bytes[at], BY_ADDRESS)?;
                    self.submit(stream, copy)
                })
            }
            "cuStreamWriteValue32" | "cuStreamWriteValue64" => {
                let bytes = if name.ends_with("32") { 4 } else { 8 };
                self.fill(Rows::flat(b, 0, bytes, 1), c, bytes as usize).and_then(|fill| self.submit(a, fill))
            }
            "cuMemAdvise"
            | "cuMemPrefetchAsync"
            | "cudaMemPoolTrimTo"
            | "cudaMemPoolDestroy"
            | "cudaDeviceSetMemPool"
            | "cudaMemAdvise"
            | "cudaMemPrefetchAsync"
            | "cudaStreamAttachMemAsync" => Ok(()),
            _ => self.transfer_call(name, self.call.arguments),
        }
    }

    fn transfer_call(&mut self, name: &str, words @ [a, b, c, d, e, f, g, ..]: [u64; 24]) -> Result {
        let (name, asynchronous) = name.strip_suffix("Async").map_or((name, false), |name| (name, true));
        // The work, and how many arguments come before the stream.
        let (work, arguments) = match name {
            "cudaMemcpy" => (self.linear_copy(a, b, c, d)?, 4),
            "cudaMemcpyPeer" => (self.linear_copy(a, c, e, WITHIN_DEVICE)?, 5),
            "cuMemcpy" => (self.linear_copy(a, b, c, BY_ADDRESS)?, 3),
            "cuMemcpyHtoD" => (self.linear_copy(a, b, c, TO_DEVICE)?, 3),
            "cuMemcpyDtoH" => (self.linear_copy(a, b, c, TO_HOST)?, 3),
            "cuMemcpyDtoD" => (self.linear_copy(a, b, c, WITHIN_DEVICE)?, 3),
            "cudaMemcpyToSymbol" => {
                (self.variable(a).and_then(|(to, _)| self.linear_copy(to.wrapping_add(d), b, c, e))?, 5)
            }
            "cudaMemcpyFromSymbol" => {
                (self.variable(b).and_then(|(from, _)| self.linear_copy(a, from.wrapping_add(d), c, e))?, 5)
            }
            "cudaMemcpy2D" => (self.copy([Rows::flat(a, b, e, f), Rows::flat(c, d, e, f)], g)?, 7),
            "cuMemcpy2D" | "cuMemcpy2DUnaligned" => (self.drivers_flat_copy(a)?, 1),
            "cudaMemcpy3D" => (self.solid_copy(a)?, 1),
            "cudaMemset" | "cuMemsetD8" => (self.fill(Rows::flat(a, c, c, 1), b, 1)?, 3),
            "cuMemsetD16" => (self.fill(Rows::flat(a, 0, c.saturating_mul(2), 1), b, 2)?, 3),
            "cuMemsetD32" => (self.fill(Rows::flat(a, 0, c.saturating_mul(4), 1), b, 4)?, 3),
            "cudaMemset2D" => (self.fill(Rows::flat(a, b, d, e), c, 1)?, 5),
            "cudaMemset3D" => {
                // As for `cudaMalloc3D`, with two structs.
                let by_value = cfg!(target_arch = "x86_64");
                let ([start, pitch, _, rows], [width, height, depth], value): ([u64; 4], [u64; 3], _) = match by_value {
                    true => (std::array::from_fn(|at| words[6 + at]), std::array::from_fn(|at| words[10 + at]), a),
                    false => (self.program.read(a), self.program.read(c), b),
                };
                let to = Rows { layer: pitch.wrapping_mul(rows), depth, ..Rows::flat(start, pitch, width, height) };
                (self.fill(to, value, 1)?, if by_value { 1 } else { 3 })
            }
            _ => return Err(Failure::Unknown),
        };
        let on_host = |rows: &Rows| {
            self.device.memory.near(rows.start).is_none_or(|allocation| allocation.kind.is_host_visible())
        };
        let waits = match &work {
            Work::Copy { to, .. } if asynchronous => {
                !self.device.memory.contains(to.start) && !self.is_registered(to.start)
            }
            Work::Copy { to, from } => on_host(to) || on_host(from),
            Work::Fill { to, .. } => !asynchronous && on_host(to),
            _ => false,
        };
        let stream = if asynchronous { words[arguments] } else { 0 };
        if waits { self.submit_and_wait(stream, work) } else { self.submit(stream, work) }
    }

    fn allocate(&mut self, result: u64, bytes: u64, kind: Kind) -> Result {
        let memory = &mut self.device.memory;
        let fits = bytes <= self.device.gpu.memory.saturating_sub(memory.used);
        let address = if bytes == 0 { Some(0) } else { fits.then(|| memory.allocate(bytes, kind)).flatten() };
        match address {
            None if fits => unsupported(format!("an allocation of {bytes} bytes, for which this machine has no room")),
            address => self.give(result, address.ok_or(OUT_OF_MEMORY)?),
        }
    }

    fn allocate_on(&mut self, handle: u64, result: u64, bytes: u64) -> Result {
        let stream = self.stream(handle)?;
        self.allocate(result, bytes, Kind::Device)?;
        if self.streams.get(stream).capture.is_some() {
            self.graphs.memory.insert(self.program.read(result));
        }
        Ok(())
    }

    /// A graph allocates the same addresses again at its next launch, so those stay.
    pub(super) fn free(&mut self, index: usize) {
        if !self.graphs.memory.contains(&self.device.memory.allocations[index].start) {
            self.device.memory.free(index);
        }
    }

    fn freeable(&mut self, address: u64, pinned: bool) -> Result<usize> {
        let memory = &self.device.memory;
        let suits = |kind| kind != Kind::Variable && (kind == Kind::Pinned) == pinned;
        memory.starting_at(address).filter(|&index| suits(memory.allocations[index].kind)).ok_or(INVALID_VALUE)
    }

    pub(super) fn linear_copy(&mut self, to: u64, from: u64, bytes: u64, kind: u64) -> Result<Work> {
        self.copy([to, from].map(|start| Rows::flat(start, bytes, bytes, 1)), kind)
    }

    pub(super) fn solid_copy(&mut self, parameters: u64) -> Result<Work> {
        let words: [u64; 20] = self.program.read(parameters);
        let [.., width, height, depth, kind] = words;
        let side = |[array, x, y, z, start, pitch, _, rows]: [u64; 8]| {
            let (layer, depth) = (pitch.wrapping_mul(rows), depth);
            let start = start.wrapping_add(z.wrapping_mul(layer)).wrapping_add(y.wrapping_mul(pitch)).wrapping_add(x);
            if array == 0 {
                Ok(Rows { layer, depth, ..Rows::flat(start, pitch, width, height) })
            } else {
                unsupported("a copy of a CUDA array")
            }
        };
        let sides = words.as_chunks::<8>().0;
        self.copy([side(sides[1])?, side(sides[0])?], kind)
    }

    fn drivers_flat_copy(&mut self, parameters: u64) -> Result<Work> {
        let words: [u64; 16] = self.program.read(parameters);
        let [.., width, height] = words;
        let side = |[x, y, memory_type, on_host, on_device, _, pitch]: [u64; 7]| {
            let start = match memory_type as u32 {
                1 => on_host,
                3 => return unsupported("a copy of a CUDA array"),
                _ => on_device,
            };
            Ok(Rows::flat(start.wrapping_add(y.wrapping_mul(pitch)).wrapping_add(x), pitch, width, height))
        };
        let sides = words.as_chunks::<7>().0;
        self.copy([side(sides[1])?, side(sides[0])?], BY_ADDRESS)
    }

    pub(super) fn copy(&mut self, [to, from]: [Rows; 2], kind: u64) -> Result<Work> {
        let kind = u64::from(kind as u32);
        if kind > BY_ADDRESS {
            return Err(Failure::Code(21));
        }
        self.validate(to, kind == TO_DEVICE || kind == WITHIN_DEVICE)?;
        self.validate(from, kind == TO_HOST || kind == WITHIN_DEVICE)?;
        Ok(Work::Copy { to, from })
    }

    pub(super) fn fill(&mut self, to: Rows, value: u64, element_bytes: usize) -> Result<Work> {
        self.validate(to, true)?;
        Ok(Work::Fill { to, pattern: value.to_le_bytes()[..element_bytes].to_vec() })
    }

    fn validate(&mut self, rows: Rows, on_device: bool) -> Result {
        let memory = &mut self.device.memory;
        match rows.span() {
            0 => Ok(()),
            _ if rows.height > 1 && rows.width > rows.pitch => Err(Failure::Code(12)),
            span if memory.contains(rows.start) => memory.find(rows.start, span).map(drop).ok_or(INVALID_VALUE),
            _ if rows.start == 0 => Err(INVALID_VALUE),
            _ if on_device && self.device.reaches_host_memory => {
                unsupported(format!("{} with the host's ordinary memory as device memory", self.call.name))
            }
            _ if on_device => Err(INVALID_VALUE),
            _ => Ok(()),
        }
    }
}
