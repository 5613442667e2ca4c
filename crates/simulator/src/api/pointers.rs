//! What a program can ask about a pointer.

use super::devices::CONTEXT;
use super::{Failure, INVALID_VALUE, Result, Server, unsupported};
use crate::memory::Kind;
use std::ops::Range;

impl Server {
    pub(super) fn pointer_call(&mut self, name: &str, [a, b, c, ..]: [u64; 24]) -> Result {
        match name {
            "cudaHostGetDevicePointer" | "cuMemHostGetDevicePointer" => {
                self.around(b).filter(|(_, kind)| kind.is_host_visible()).ok_or(INVALID_VALUE)?;
                self.give(a, b)
            }
            "cudaPointerGetAttributes" => {
                let attributes = match self.around(b) {
                    None => [u64::from(-2i32 as u32) << 32, 0, b],
                    Some((_, Kind::Pinned)) => [1, b, b],
                    Some((_, Kind::Managed)) => [3, b, b],
                    Some(_) => [2, b, 0],
                };
                self.give(a, attributes)
            }
            "cuPointerGetAttribute" => {
                let (range, kind) = self.around(c).ok_or(INVALID_VALUE)?;
                match b as u32 {
                    1 => self.give(a, CONTEXT),
                    2 => self.give(a, if kind == Kind::Pinned { 1 } else { 2 }), // memory type
                    3 => self.give(a, c),                                        // device pointer
                    4 if kind.is_host_visible() => self.give(a, c),              // host pointer
                    4 => Err(INVALID_VALUE),
                    8 => self.give(a, u32::from(kind == Kind::Managed)),
                    9 => self.give(a, 0), // device
                    11 => self.give(a, range.start),
                    12 => self.give(a, range.end - range.start),
                    attribute => unsupported(format!("{name} of attribute {attribute}")),
                }
            }
            "cuMemGetAddressRange" => {
                let (range, _) = self.around(c).ok_or(Failure::Code(500))?;
                self.program.write(a, range.start);
                self.program.write(b, range.end - range.start);
                Ok(())
            }
            _ => Err(Failure::Unknown),
        }
    }

    /// The allocation that holds an address, or the registered memory.
    fn around(&mut self, address: u64) -> Option<(Range<u64>, Kind)> {
        let Some(index) = self.device.memory.find(address, 1) else {
            return Some((self.registered_around(address)?, Kind::Pinned));
        };
        let allocation = &self.device.memory.allocations[index];
        Some((allocation.start..allocation.start + allocation.len, allocation.kind))
    }
}
