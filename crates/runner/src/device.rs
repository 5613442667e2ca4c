//! The device that the user asked for.

use std::fmt;
use std::str::FromStr;

use anyhow::bail;
use exl3_record::Device;
use serde::{Deserialize, Serialize};

/// The value of `--device`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum DeviceChoice {
    /// The first GPU if there is one, else the cpu device.
    #[default]
    Auto,
    Cpu,
    /// The GPU with this ordinal. Its absence is an error, never a fallback.
    Cuda(usize),
    /// The f64 reference, which only `lab run` takes.
    Oracle,
}

impl FromStr for DeviceChoice {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "auto" => Ok(Self::Auto),
            "cpu" => Ok(Self::Cpu),
            "cuda" => Ok(Self::Cuda(0)),
            "oracle" => Ok(Self::Oracle),
            _ => text
                .strip_prefix("cuda:")
                .and_then(|ordinal| ordinal.parse().ok())
                .map(Self::Cuda)
                .ok_or_else(|| "expected auto, cpu, cuda or cuda:N (`lab run` also takes oracle)".to_owned()),
        }
    }
}

impl fmt::Display for DeviceChoice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Auto => f.write_str("auto"),
            Self::Cpu => f.write_str("cpu"),
            Self::Cuda(0) => f.write_str("cuda"),
            Self::Cuda(ordinal) => write!(f, "cuda:{ordinal}"),
            Self::Oracle => f.write_str("oracle"),
        }
    }
}

/// Fails unless the device has this architecture, so that a job on the wrong card, or on none, cannot pass.
pub fn require_arch(device: &Device, arch: &str) -> anyhow::Result<()> {
    if device.arch.as_deref() != Some(arch) {
        bail!("--require-arch {arch}: the device is {device}");
    }
    Ok(())
}
