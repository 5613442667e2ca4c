//! Small records to test with.

use exl3_record::*;

pub fn device(kind: DeviceKind, name: &str, arch: &str) -> Device {
    Device { kind, name: name.into(), arch: Some(arch.into()) }
}

pub fn cpu() -> Device {
    device(DeviceKind::Cpu, "Zen", "x86_64")
}

pub fn thor() -> Device {
    device(DeviceKind::Cuda, "Thor", "sm_110")
}

pub fn case(ratio: f64) -> Measurement {
    Measurement::compared("case", Deviation::new(ratio, 1.0), None)
}

pub fn mutant(name: &str, outcome: Outcome) -> Mutant {
    Mutant { outcome, ..Mutant::new(name) }
}

pub fn automatic(name: &str, outcome: Outcome) -> Mutant {
    Mutant { operator: Some("store".into()), ..mutant(name, outcome) }
}

pub fn left_out(name: &str) -> Mutant {
    Mutant { left_out: Some("a GPU hides races".into()), ..Mutant::new(name) }
}

pub fn ran(name: &str, case: Measurement) -> Mutant {
    let mut mutant = Mutant::new(name);
    mutant.judge(Status::Green, Seen::Ran(case.into()));
    mutant
}

pub fn gate(name: &str, mutants: impl Into<Vec<Mutant>>) -> GateResult {
    GateResult {
        baseline: Baseline::from_cases(vec![case(0.25)]),
        mutants: mutants.into(),
        ..GateResult::new(name, Scope::Matrix)
    }
}

pub fn run(gates: impl Into<Vec<GateResult>>) -> Run {
    Run { state: State::Finished, gates: gates.into(), ..Run::new(cpu(), "digest") }
}
