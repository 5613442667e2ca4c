//! Allocations, copies and fills.

use super::work::{Rows, Work};
use super::{Failure, INVALID_VALUE, Result, Server, unsupported};
use crate::memory::Kind;

const OUT_OF_MEMORY: Failure = Failure::Code(2);
const PITCH_ALIGNMENT: u64 = 512;
const POOL: u64 = 0x200;
/// `cudaMemcpyKind`.
const TO_DEVICE: u64 = 1;
const TO_HOST: u64 = 2;
const WITHIN_DEVICE: u64 = 3;
const BY_ADDRESS: u64 = 4;

impl Server {
    pub(super) fn memory_call(&mut self, name: &str, [a, b, c, d, ..]: [u64; 24]) -> Result {
        match name {
            "cudaMalloc" | "cuMemAlloc" => self.outside_capture().and_then(|()| self.allocate(a, b, Kind::Device)),
            "cudaMallocAsync" | "cudaMallocFromPoolAsync" | "cuMemAllocAsync" => self.allocate(a, b, Kind::Device),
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
                self.wait_for_device().map(|()| self.device.memory.free(index))
            }
            "cudaFreeAsync" | "cuMemFreeAsync" => self.freeable(a, false).and_then(|_| self.submit(b, Work::Free(a))),
            "cudaHostRegister" | "cuMemHostRegister" => self.register(a, b),
            "cudaHostUnregister" | "cuMemHostUnregister" => self.unregister(a),
            "cudaHostGetDevicePointer" | "cuMemHostGetDevicePointer" => {
                let known = self.kind_at(b).is_some_and(Kind::is_host_visible) || self.is_registered(b);
                if known { self.give(a, b) } else { Err(INVALID_VALUE) }
            }
            "cudaPointerGetAttributes" => {
                let attributes = match self.kind_at(b) {
                    None if self.is_registered(b) => [1, b, b],
                    None => [u64::from(-2i32 as u32) << 32, 0, b],
                    Some(Kind::Pinned) => [1, b, b],
                    Some(Kind::Managed) => [3, b, b],
                    Some(_) => [2, b, 0],
                };
                self.give(a, attributes)
            }
            "cudaDeviceGetDefaultMemPool" | "cudaDeviceGetMemPool" | "cudaMemPoolCreate" => self.give(a, POOL),
            "cudaMemPoolSetAttribute"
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
            "cudaMemcpy3D" => (self.solid_copy(a)?, 1),
            "cudaMemset" | "cuMemsetD8" => (self.fill(Rows::flat(a, c, c, 1), b, 1)?, 3),
            "cuMemsetD16" => (self.fill(Rows::flat(a, 0, c.saturating_mul(2), 1), b, 2)?, 3),
            "cuMemsetD32" => (self.fill(Rows::flat(a, 0, c.saturating_mul(4), 1), b, 4)?, 3),
            "cudaMemset2D" => (self.fill(Rows::flat(a, b, d, e), c, 1)?, 5),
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

    fn freeable(&mut self, address: u64, pinned: bool) -> Result<usize> {
        let memory = &self.device.memory;
        let suits = |kind| kind != Kind::Variable && (kind == Kind::Pinned) == pinned;
        memory.starting_at(address).filter(|&index| suits(memory.allocations[index].kind)).ok_or(INVALID_VALUE)
    }

    fn kind_at(&mut self, address: u64) -> Option<Kind> {
        self.device.memory.find(address, 1).map(|index| self.device.memory.allocations[index].kind)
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
