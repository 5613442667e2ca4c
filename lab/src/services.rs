//! The device's and the gates' part in a `lab.toml`.

use std::path::Path;

use anyhow::Result;
use exl3_gates::outside::{self, CaseOptions};
use exl3_record::{Baseline, Measurement};
use serde_json::{Map, Value};

#[derive(Debug)]
pub struct Services;

impl exl3_runner::Services for Services {
    fn code_hash(&self, image: &[u8], wanted: fn(&str) -> bool) -> u64 {
        exl3_device::code_hash(image, wanted)
    }

    fn write_cases(&self, oracle: &Map<String, Value>, folder: &Path) -> Result<()> {
        let options: CaseOptions = serde_json::from_value(oracle.clone().into())?;
        outside::write_cases(&options, folder).map(drop)
    }

    fn judge(&self, cases: &Path, outputs: &Path) -> Result<Vec<Measurement>> {
        outside::judge_without_diagnosis(cases, outputs)
    }

    fn diagnose(&self, cases: &Path, outputs: &Path) -> Result<Baseline> {
        let cases = outside::judge(cases, outputs)?;
        Ok(Baseline { note: outside::summary(&cases), ..Baseline::from_cases(cases) })
    }
}
