//! Random words made on the device, for benchmarks of models that would take minutes to send.

use crate::{Buffer, Kernel, Launch, Result, Source};
use std::ops::Range;

const FILE: &str = "device-noise.cu";
const BLOCKS_PER_MULTIPROCESSOR: u32 = 8;

pub(crate) fn added_to(source: &Source) -> Source {
    Source::new(source.files().clone().into_iter().chain([(FILE.into(), include_str!("noise.cu").into())]))
}

impl Buffer<u32> {
    /// The same seed gives the same words on every device.
    pub fn fill_noise(&self, range: Range<usize>, seed: u64) -> Result<()> {
        let (device, (address, bytes)) = (&self.device, self.span(range)?);
        let blocks = BLOCKS_PER_MULTIPROCESSOR * device.info().multiprocessors as u32;
        let launch = Launch { grid: [blocks, 1, 1], block: 256, shared_bytes: 0 };
        // The kernel takes no part in dependent launch, so nothing may overlap it.
        device.synchronize()?;
        device.launch(&Kernel::new(FILE, "noise"), launch, &[address, bytes as u64 / 4, exl3_checker::mix(seed)])?;
        device.synchronize()
    }
}
