//! Records to render.

use std::io::read_to_string;

use exl3_record::*;
use flate2::read::GzDecoder;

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

/// Twenty gates with 1,000 automatic mutants each, of which one in a hundred is missed.
pub fn many_mutants() -> Run {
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
    Run { gates: (0..20).map(with_mutants).collect(), ..run }
}

/// The cpu device merged with an H100, as the first release wrote it.
pub fn released() -> Run {
    let packed = include_bytes!("../../../fixtures/released/run.json.gz");
    Run::from_json(&read_to_string(GzDecoder::new(&packed[..])).unwrap()).unwrap()
}

/// A test that prints an error of 1e-6, and lets ten mutants past for four reasons.
pub fn survivors() -> Run {
    let printing = |error| Measurement::green("test").with_metric(Deviation::new(error, 1e-2));
    let mut mutants = Vec::new();
    for (name, line, errors) in [
        ("scale", 7, &[Some(1e-4), Some(1e-3), Some(4e-3)][..]),
        ("nan", 7, &[Some(f64::NAN); 2]),
        ("buried", 5, &[Some(1.1e-6)]),
        ("idle", 9, &[None; 4]),
    ] {
        for (index, error) in errors.iter().enumerate() {
            let sites = vec![Site { file: "moe.cu".into(), line, end_line: line }];
            let mut mutant = Mutant { sites, ..Mutant::new(format!("{name}-{index}")) };
            mutant.judge(Status::Green, error.map_or(Seen::Unreached, |error| Seen::Ran(printing(error).into())));
            mutants.push(mutant);
        }
    }
    let baseline = Baseline::from_cases(vec![printing(1e-6)]);
    let function = |name: &str, line, end_line| FunctionLines { name: name.into(), line, end_line };
    Run {
        commit: Some("0123abc + 4567def-dirty".into()),
        gates: vec![GateResult { baseline, mutants, ..GateResult::new("logits", Scope::Gate) }],
        source_functions: [("moe.cu".into(), vec![function("fused", 2, 8), function("tail", 9, 9)])].into(),
        ..main_job()
    }
}

pub fn probed() -> Run {
    let probe =
        |(name, outcome)| Mutant { operator: Some("probe".into()), outcome, ..Mutant::new(format!("moe.cu:{name}")) };
    let mut run = main_job();
    let missed = ["fused:probe:double", "tail:probe:double", "tail:probe:nan"].map(|name| (name, Outcome::Missed));
    run.gates[0].mutants = missed.into_iter().chain([("fused:probe:nan", Outcome::Caught)]).map(probe).collect();
    run
}

/// Someone's outputs, with the last block of the last row wrong in three cases.
pub fn judged() -> Run {
    let red = |name, diagnosis: Option<&str>| Measurement {
        diagnosis: diagnosis.map(Into::into),
        heat_map: Some(HeatMap::new(2, 2, |row, column| (50 * row * column) as f64)),
        ..Measurement::compared(name, Deviation::new(50.0, 1.0), None)
    };
    let clamp = Some("the clamp is missing");
    let cases = vec![
        Measurement::declined("biased", "no bias"),
        red("tail", None),
        red("a", clamp),
        red("b", clamp),
        Measurement::green("c"),
    ];
    let baseline = Baseline { left_out: [("too large".into(), 2)].into(), ..Baseline::from_cases(cases) };
    Run {
        device: exl3_record::Device::files(),
        gates: vec![GateResult { baseline, ..GateResult::new("moe-fused", Scope::Gate) }],
        ..main_job()
    }
}

pub fn reach() -> Run {
    use exl3_record::{Reach, ReachedBy};
    let function = |name: &str, reached_by, tests: &[&str]| Reach {
        name: name.into(),
        file: "moe.cu".into(),
        line: 1,
        kernel: name == "fused",
        reached_by,
        tests: tests.iter().map(|&name| name.into()).collect(),
        allowed: None,
    };
    let functions =
        vec![function("forward", ReachedBy::Production, &[]), function("fused", ReachedBy::Tests, &["moe"])];
    let mut run = Run { functions, ..main_job() };
    run.gates[0].mutants.clear();
    run
}

pub fn test_cases() -> Run {
    let mut run = main_job();
    run.gates[0].baseline.test_cases = vec!["values".into(), "shape".into()];
    run.gates[0].mutants[0].caught_by = vec!["values".into()];
    run
}
