//! Ahead of a GPU, a test runs under the simulator, where a mutant may hang or fault without harm.

use std::time::Duration;

use anyhow::Result;
use exl3_mutants::GateSpec;
use exl3_record::{Measurement, Reason, Status};

use super::shell::{Shell, Tested};
use crate::executor::Reference;

/// A test that takes the simulator longer than this is not screened.
const LONGEST: Duration = Duration::from_secs(120);
const SLACK: Duration = Duration::from_secs(30);

impl Shell<'_> {
    fn simulated(&self, gate: &GateSpec, time: Duration) -> Result<(Tested, String)> {
        let environment = self.environment.simulated(self.options)?;
        let mut shell = Self { environment, log: String::new(), processor_seconds: None, ..*self };
        Ok((shell.test_within(gate, Some(&Reference::default()), time)?, shell.log))
    }

    /// How long the real code takes there, or why it cannot run there.
    pub fn try_screen(&self, gate: &GateSpec) -> Result<Result<Duration, String>> {
        let (tested, _) = self.simulated(gate, LONGEST)?;
        let detail = Measurement::deciding(&tested.result.cases).and_then(|case| case.detail.clone());
        Ok(match (tested.result.status, tested.simulated) {
            (Status::Green, Some(simulated)) if !simulated.findings.iter().any(|it| is_fault(it)) => Ok(tested.slowest),
            (Status::Green, Some(_)) => Err("it faults there".to_owned()),
            (Status::Green, None) => Err("it launches no kernel there".to_owned()),
            _ => Err(detail.unwrap_or_default()),
        })
    }

    /// The red case, if the mutant hangs or faults there. A wrong number is for the GPU to judge.
    pub fn screen(&mut self, gate: &GateSpec, usual: Duration) -> Result<Option<Measurement>> {
        let slack = self.options.timeout.or(gate.timeout).unwrap_or(SLACK);
        let (tested, log) = self.simulated(gate, slack + 20 * usual)?;
        let Some(case) = Measurement::deciding(&tested.result.cases).filter(|it| it.status == Status::Red) else {
            return Ok(None);
        };
        let fault = tested.simulated.and_then(|simulated| simulated.findings.into_iter().find(|it| is_fault(it)));
        let harm = match fault {
            Some(finding) => Some(Measurement::red(&case.name, Reason::Fault, finding)),
            None => matches!(case.reason, Some(Reason::Fault | Reason::Timeout)).then(|| case.clone()),
        };
        self.log.extend(harm.is_some().then_some(log));
        Ok(harm)
    }
}

fn is_fault(finding: &str) -> bool {
    finding.starts_with("fault:")
}
