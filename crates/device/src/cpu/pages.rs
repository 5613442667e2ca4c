//! Zeroed host memory that costs nothing until it is touched.

use crate::{Error, Result};
use memmap2::{MmapOptions, MmapRaw};

pub struct Pages(MmapRaw);

impl Pages {
    pub fn new(bytes: usize) -> Result<Self> {
        let map = MmapOptions::new().len(bytes.max(1)).no_reserve_swap().map_anon();
        Ok(Self(map.map_err(|_| Error::OutOfMemory { bytes })?.into()))
    }

    pub fn start(&self) -> *mut u8 {
        self.0.as_mut_ptr()
    }
}

/// The host's available and total bytes.
pub fn host_memory() -> (usize, usize) {
    // SAFETY: `sysconf` only reads its argument.
    let (pages, page_bytes) = unsafe { (libc::sysconf(libc::_SC_PHYS_PAGES), libc::sysconf(libc::_SC_PAGESIZE)) };
    let total = (pages as usize).saturating_mul(page_bytes as usize);
    let available = std::fs::read_to_string("/proc/meminfo").ok().and_then(|text| {
        let line = text.lines().find_map(|line| line.strip_prefix("MemAvailable:"))?;
        Some(line.split_whitespace().next()?.parse::<usize>().ok()? * 1024)
    });
    (available.unwrap_or(total), total)
}
