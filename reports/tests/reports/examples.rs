//! Records to render.

use exl3_record::*;

pub const HOSTILE: &str =
    "</script><!--<script>x=1</script><img src=x onerror=\"x=1\">'`&amp;]]>|\x1b[2J\0\u{202e}\n::stop::";

/// Two devices, and every outcome.
pub fn mixed() -> Run {
    Run::from_json(include_str!("../../../crates/record/tests/record/version-1.json")).unwrap()
}

/// One gate, and the mutant that it catches.
pub fn main_job() -> Run {
    let mut run = Run { state: State::Finished, skipped: vec![], ..mixed() };
    run.gates.truncate(1);
    run.gates[0] = GateResult { device: None, scope: Scope::Gate, floor: None, ..run.gates[0].clone() };
    run.gates[0].mutants.truncate(1);
    run
}

/// The control alone, asked for by name.
pub fn blind() -> Run {
    Run { gates: vec![GateResult { device: None, scope: Scope::Gate, ..mixed().gates.remove(1) }], ..main_job() }
}

/// [`HOSTILE`] in every text that a user can supply.
pub fn hostile() -> Run {
    let text = || HOSTILE.to_string();
    let site = Site { file: text(), line: 1, end_line: 1 };
    let case = Measurement { detail: Some(text()), ..Measurement::green(text()) };
    let mutant = Mutant {
        outcome: Outcome::Missed,
        case: Some(case.clone()),
        about: Some(text()),
        class: Some(text()),
        operator: Some(text()),
        note: Some(text()),
        sites: vec![site.clone()],
        diff: format!("+{HOSTILE}"),
        log: text(),
        command: text(),
        ..Mutant::new(text())
    };
    let baseline =
        Baseline { kernels: vec![text()], log: text(), note: Some(text()), ..Baseline::from_cases(vec![case]) };
    Run {
        state: State::Finished,
        command: Some(text()),
        project: Some(text()),
        commit: Some(text()),
        gates: vec![GateResult {
            about: Some(text()),
            baseline,
            mutants: vec![mutant],
            ..GateResult::new(text(), Scope::Gate)
        }],
        skipped: vec![Skipped { site, why: text() }],
        sources: [(text(), text())].into(),
        ..Run::new(Device { kind: DeviceKind::Cpu, name: text(), arch: Some(text()) }, text())
    }
}

/// Ten gates with 1,000 automatic mutants each, of which one in a hundred is missed.
pub fn sweep() -> Run {
    let mut run = main_job();
    let gate = run.gates.remove(0);
    let mutant = |index: usize| {
        let ratio = if index % 100 == 99 { 0.5 } else { 2.0 + (index % 977).pow(2) as f64 };
        let heat_map = Some(HeatMap::new(16, 32, |_, _| ratio));
        let case = Measurement { heat_map, ..Measurement::compared("case", Deviation::new(ratio, 1.0), None) };
        let mut mutant =
            Mutant { name: format!("store-{index}"), operator: Some("store".into()), ..gate.mutants[0].clone() };
        mutant.judge(Status::Green, Seen::Ran(case.into()));
        mutant
    };
    let with_mutants = |index: usize| GateResult {
        name: format!("gate-{index}"),
        mutants: (index * 1000..(index + 1) * 1000).map(mutant).collect(),
        ..gate.clone()
    };
    Run { gates: (0..10).map(with_mutants).collect(), ..run }
}
