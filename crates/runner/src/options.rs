//! How a run is made, whatever it selects.

use std::path::PathBuf;
use std::time::Duration;

use exl3_mutants::GateSpec;
use exl3_record::{Device, DeviceKind};

use crate::{DeviceChoice, Services};

#[derive(Clone, Debug)]
pub struct Options {
    /// What the user asked for.
    pub choice: DeviceChoice,
    /// What that turned out to be.
    pub device: Device,
    pub seed: u64,
    pub checkpoint: Option<PathBuf>,
    /// Adds the built-in gates' cases at V4-Flash's shapes.
    pub full_size: bool,
    /// The run folder.
    pub out: PathBuf,
    pub scratch: Option<PathBuf>,
    /// Workers at a time. By default one on a GPU, and one for each core on the cpu device.
    pub jobs: Option<usize>,
    /// Overrides each gate's time limit.
    pub timeout: Option<Duration>,
    /// Bytes that a test or a worker may keep resident.
    pub memory_limit: Option<u64>,
    pub max_time: Option<Duration>,
    pub resume: bool,
    /// The GPU takes its memory from the host's, where no process is charged for it.
    pub shares_host_memory: bool,
    /// The CUDA of a `lab.toml` runs under `lab exec`.
    pub simulates: bool,
    /// Where scratch folders are made, but for that of a `lab.toml` which `scratch` names.
    pub scratch_home: PathBuf,
    pub services: &'static dyn Services,
    /// The words of the command line, for the record.
    pub command: Vec<String>,
}

impl Options {
    pub fn new(
        choice: DeviceChoice,
        device: Device,
        out: PathBuf,
        scratch_home: PathBuf,
        services: &'static dyn Services,
    ) -> Self {
        Self {
            choice,
            device,
            out,
            seed: 0,
            checkpoint: None,
            full_size: false,
            scratch: None,
            jobs: None,
            timeout: None,
            memory_limit: None,
            max_time: None,
            resume: false,
            shares_host_memory: false,
            simulates: false,
            scratch_home,
            services,
            command: Vec::new(),
        }
    }

    pub(crate) fn on_gpu(&self) -> bool {
        self.device.kind == DeviceKind::Cuda
    }

    /// Why the gate cannot run on this device.
    pub(crate) fn lack(&self, gate: &GateSpec) -> Option<&'static str> {
        let needed = gate.needs.filter(|kind| *kind != self.device.kind)?;
        Some(if needed == DeviceKind::Cuda { "the gate needs a GPU" } else { "the gate needs the cpu device" })
    }

    /// The choice with `auto` settled.
    pub(crate) fn resolved(&self) -> DeviceChoice {
        match self.choice {
            DeviceChoice::Auto if self.on_gpu() => DeviceChoice::Cuda(0),
            DeviceChoice::Auto => DeviceChoice::Cpu,
            choice => choice,
        }
    }
}

/// Reads `90`, `90s`, `20m` or `1h30m`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let time = humantime::parse_duration(text).or_else(|_| humantime::parse_duration(&format!("{text}s")));
    let is_sensible = |time: &Duration| !time.is_zero() && time.as_secs() <= 100_000_000;
    time.ok().filter(is_sensible).ok_or_else(|| "expected a time such as 90s, 20m or 1h30m".to_owned())
}

/// Reads `512M` or `8GiB`; the units are powers of 1024.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let size = format!("{}iB", text.trim_end_matches(['i', 'I', 'b', 'B'])).parse::<bytesize::ByteSize>();
    size.ok()
        .map(|size| size.0)
        .filter(|bytes| *bytes > 0)
        .ok_or_else(|| "expected a size such as 512M or 8G".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_and_sizes_read_their_units_and_refuse_others() {
        assert_eq!(parse_duration("1h30m"), Ok(Duration::from_secs(5400)));
        assert_eq!(parse_duration("0.5"), Ok(Duration::from_millis(500)));
        assert_eq!(parse_size("1.5GiB"), Ok(3 << 29));
        assert_eq!(parse_size("100m"), Ok(100 << 20));
        for bad in ["", "0", "-1", "10x", "soon", "1e99", "9y"] {
            assert!(parse_duration(bad).is_err() && parse_size(bad).is_err(), "{bad}");
        }
    }
}
