//! The part of the device, the gates and the simulator in a `lab.toml`.

use std::env;
use std::ffi::OsStr;
use std::path::Path;

use anyhow::Result;
use exl3_device::code_hash;
use exl3_gates::outside::{self, CaseOptions};
use exl3_record::{Baseline, Measurement};
use exl3_runner::{Simulated, Variables};
use exl3_simulator::{FAT_BINARY_SECTION, PROJECT_VARIABLE, REPORT_VARIABLE, Report, Simulation, device_code};
use serde_json::{Map, Value};

#[derive(Debug)]
pub struct Services;

impl exl3_runner::Services for Services {
    fn code_hash(&self, image: &[u8], wanted: fn(&str) -> bool) -> u64 {
        // The simulator's builds hold lines and columns, which would hide that a mutant is equivalent.
        let Some(code) = device_code(image) else { return code_hash(image, wanted) };
        code_hash(image, |section| wanted(section) && section != FAT_BINARY_SECTION) ^ code_hash(&code, |_| false)
    }

    fn write_cases(&self, oracle: &Map<String, Value>, folder: &Path) -> Result<()> {
        let options: CaseOptions = serde_json::from_value(oracle.clone().into())?;
        outside::write_cases(&options, folder).map(drop)
    }

    fn judge(&self, cases: &Path, outputs: &Path) -> Result<Vec<Measurement>> {
        outside::judge_without_diagnosis(cases, outputs)
    }

    fn diagnose(&self, cases: &Path, outputs: &Path) -> Result<Baseline> {
        outside::judge(cases, outputs)
    }

    fn simulate(&self, variables: &mut Variables, project: &Path, report: &Path, seed: u64) -> Result<()> {
        let current = |name: &str| variables.get(OsStr::new(name)).cloned().unwrap_or_else(|| env::var_os(name));
        let simulation = Simulation { seed, ..Simulation::default() };
        let mut added =
            simulation.environment(&exl3_device::cache_folder("stand-ins")?, &env::current_exe()?, current)?;
        added.extend([(PROJECT_VARIABLE.into(), project.into()), (REPORT_VARIABLE.into(), report.into())]);
        variables.extend(added.into_iter().map(|(name, value)| (name, Some(value))));
        Ok(())
    }

    fn read_simulated(&self, report: &Path) -> Result<Option<Simulated>> {
        Ok(Report::read(report)?.map(|Report { findings, unsupported }| Simulated { findings, unsupported }))
    }
}
