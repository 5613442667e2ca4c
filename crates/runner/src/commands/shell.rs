//! A gate's commands, run one after another in the scratch copy, with one log.

use std::time::Duration;

use anyhow::Result;
use exl3_mutants::GateSpec;
use exl3_record::{Baseline, Measurement, Reason, Status};

use super::environment::Environment;
use super::junit::TestCases;
use super::oracle::OracleFiles;
use super::skips;
use super::test_output::{self, TestOutput};
use crate::executor::{LONG_ENOUGH, Reference};
use crate::process::{self, Deadline, Ending, Finished, Limits, abridged, memory_share};
use crate::{Options, Simulated};

pub(super) struct Shell<'a> {
    pub options: &'a Options,
    pub environment: Environment,
    pub build_timeout: Duration,
    pub deadline: Deadline,
    pub log: String,
    /// The processor time after which a test is taken to hang.
    pub processor_seconds: Option<f64>,
}

/// One run of a gate's test.
pub(super) struct Tested {
    pub result: Baseline,
    /// The time of its longest command.
    pub slowest: Duration,
    pub compile_errors: Vec<String>,
    pub simulated: Option<Simulated>,
    /// Those of the JUnit that it printed.
    pub cases: TestCases,
}

impl Shell<'_> {
    /// How the first command that failed ended.
    pub fn build(&mut self, lines: &[String]) -> Result<Option<Ending>> {
        for line in lines {
            let limits =
                Limits { time: self.build_timeout, memory: None, watches_machine: false, deadline: self.deadline };
            let ending = self.run(line, limits, None)?.0.ending;
            if ending != Ending::Exit(0) {
                return Ok(Some(ending));
            }
        }
        Ok(None)
    }

    /// What a command printed, if it succeeded in this time.
    pub fn ask(&mut self, line: &str, time: Duration) -> Result<Option<String>> {
        let limits = Limits { time, memory: None, watches_machine: false, deadline: self.deadline };
        let (finished, _) = self.run(line, limits, None)?;
        Ok((finished.ending == Ending::Exit(0)).then_some(finished.output))
    }

    pub fn time_limit(&self, gate: &GateSpec, against: Option<&Reference>) -> Duration {
        // With no `build` the test may compile for itself, which a baseline that was cached did not have to.
        let slack = Duration::from_secs(if gate.build.is_empty() { 300 } else { 30 });
        // The simulator runs a launch four times if it reads unwritten memory.
        let factor = |reference: &Reference| if reference.simulated.is_some() { 20 } else { 5 };
        let usual = against.map_or(LONG_ENOUGH, |reference| slack + factor(reference) * reference.slowest);
        self.options.timeout.or(gate.timeout).unwrap_or(usual)
    }

    /// Runs the test, as far as its first red command.
    pub fn test_within(&mut self, gate: &GateSpec, against: Option<&Reference>, time: Duration) -> Result<Tested> {
        let limits = Limits {
            time,
            memory: self.options.memory_limit.or_else(|| memory_share(1)),
            watches_machine: self.options.shares_host_memory,
            deadline: self.deadline,
        };
        let passes_without_gpu = against.is_some_and(|reference| skips::no_gpu(&reference.baseline.log).is_some());
        let oracle = OracleFiles::of(gate, &self.environment.copy);
        if let Some(files) = &oracle {
            files.clear_outputs()?;
            self.environment.name_oracle_files(files);
        }
        let (mut outputs, mut simulated, mut cases) = (Vec::new(), None::<Simulated>, TestCases::default());
        for line in &gate.run {
            let (finished, report) = self.run(line, limits, self.processor_seconds)?;
            cases.read(&finished.output);
            let mut output = TestOutput::new(line, &finished, passes_without_gpu);
            if let Some(report) = report {
                output.unsupported = report.unsupported.into_iter().next();
                simulated.get_or_insert_default().findings.extend(report.findings);
            }
            let is_red = output.measure(gate).status == Status::Red;
            outputs.push(output);
            if is_red {
                break;
            }
        }
        let compile_errors = outputs.iter().flat_map(|output| output.compile_errors(gate)).map(str::to_owned).collect();
        let commands = Baseline::from_cases(test_output::cases(gate, &outputs));
        let slowest = Duration::from_secs_f64(commands.cases.iter().map(|case| case.seconds).fold(0.0, f64::max));
        let result = match oracle.filter(|_| commands.status == Status::Green) {
            Some(files) if against.is_some() => {
                let judged = self.options.services.judge(&files.cases, &files.outputs)?;
                // The baseline answered or declined every case, and `lab judge` fails on one that is neither.
                let is_absent = |case: &Measurement| case.status == Status::NotRun && case.declined.is_none();
                let red = |case: Measurement| Measurement::red(&case.name, Reason::Exit, "it gave no output");
                Baseline::from_cases(judged.into_iter().map(|it| if is_absent(&it) { red(it) } else { it }).collect())
            }
            Some(files) => self.options.services.diagnose(&files.cases, &files.outputs)?,
            None => commands,
        };
        Ok(Tested { result, slowest, compile_errors, simulated, cases })
    }

    fn run(
        &mut self,
        line: &str,
        limits: Limits,
        processor_seconds: Option<f64>,
    ) -> Result<(Finished, Option<Simulated>)> {
        self.environment.clear_torch_locks();
        let report = self.environment.report.as_ref();
        report.map_or(Ok(()), |report| report.clear())?;
        let mut command = self.environment.command(line);
        processor_seconds.into_iter().for_each(|seconds| process::limit_command(&mut command, seconds));
        let finished = process::run(command, limits, None)?;
        self.log += &format!("$ {line}\n{}", abridged(&finished.output));
        if !self.log.ends_with('\n') {
            self.log.push('\n');
        }
        let Some(report) = report else { return Ok((finished, None)) };
        let simulated = self.options.services.read_simulated(&report.0)?;
        report.clear()?;
        self.log.extend(simulated.as_ref().map(Simulated::lines));
        Ok((finished, simulated))
    }
}
