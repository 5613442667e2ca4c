//! Internal: plans, scratch copies and worker processes.

mod device;

pub use device::DeviceChoice;
