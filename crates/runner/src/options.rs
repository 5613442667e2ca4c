//! How a run is made, whatever it selects.

use std::path::PathBuf;
use std::time::Duration;

use exl3_record::{Device, DeviceKind};

use crate::DeviceChoice;

pub const DEFAULT_SAMPLE: usize = 2000;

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
    /// At most this many automatic mutants are run, chosen by the seed.
    pub sample: usize,
    /// After the sweep of the automatic mutants, builds and runs each alone.
    pub compare_alone: bool,
    /// The words of the command line, for the record.
    pub command: Vec<String>,
}

impl Options {
    pub fn new(choice: DeviceChoice, device: Device, out: PathBuf) -> Self {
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
            sample: DEFAULT_SAMPLE,
            compare_alone: false,
            command: Vec::new(),
        }
    }

    pub(crate) fn on_gpu(&self) -> bool {
        self.device.kind == DeviceKind::Cuda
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
    let part = |part: &str| {
        let (number, unit) = split_unit(part.trim())?;
        Some(number * [("", 1.0), ("s", 1.0), ("m", 60.0), ("h", 3600.0)].iter().find(|known| known.0 == unit)?.1)
    };
    let seconds: Option<f64> = text.split_inclusive(['h', 'm', 's']).map(part).sum();
    let seconds = seconds.filter(|seconds| *seconds > 0.0 && *seconds <= 1e8);
    seconds.map(Duration::from_secs_f64).ok_or_else(|| "expected a time such as 90s, 20m or 1h30m".to_owned())
}

/// Reads `512M` or `8GiB`; the units are powers of 1024.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let bytes = split_unit(text).and_then(|(number, unit)| {
        let unit = unit.trim().to_uppercase();
        let power = ["K", "M", "G", "T"].iter().position(|known| *known == unit.trim_end_matches(['I', 'B']))?;
        Some((number * (1024u64 << (10 * power)) as f64) as u64)
    });
    bytes.filter(|bytes| *bytes > 0).ok_or_else(|| "expected a size such as 512M or 8G".to_owned())
}

fn split_unit(text: &str) -> Option<(f64, &str)> {
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    Some((number.parse().ok()?, unit))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_and_sizes_read_their_units_and_refuse_others() {
        assert_eq!(parse_duration("1h30m"), Ok(Duration::from_secs(5400)));
        assert_eq!(parse_duration("0.5"), Ok(Duration::from_millis(500)));
        assert_eq!(parse_size("1.5GiB"), Ok(3 << 29));
        for bad in ["", "0", "-1", "10ms", "soon", "1e99", "3d"] {
            assert!(parse_duration(bad).is_err() && parse_size(bad).is_err(), "{bad}");
        }
    }
}
