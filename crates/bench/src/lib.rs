//! Internal: times the engine, through the calls that `lab run` makes. `docs/performance.md` gives the method.

mod generation;
mod operations;
mod round;
mod row;
mod second_turn;
mod timing;

use exl3_device::Device;
use exl3_engine::Result;

pub use row::{KernelTime, Row};

/// A device, with the bandwidth that its rows are measured against.
pub struct Bench {
    device: Device,
    /// Bytes read plus bytes written by a device-to-device copy, a second.
    pub copy_bandwidth: f64,
    /// Weights are rotated through at least this many bytes, so that none is in cache.
    cold_bytes: usize,
}

impl Bench {
    pub fn new(device: &Device) -> Result<Self> {
        let (copied, cold_bytes) = if device.info().arch.is_some() { (1 << 30, 250_000_000) } else { (1 << 26, 0) };
        let (from, to) = (device.zeros::<u8>(copied)?, device.alloc::<u8>(copied)?);
        let seconds = timing::median_seconds(device, || Ok(to.copy_from(0, &from, 0..copied)?))?;
        Ok(Self { device: device.clone(), copy_bandwidth: 2.0 * copied as f64 / seconds, cold_bytes })
    }
}
