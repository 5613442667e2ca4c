//! The built-in gates' side of the runner, against a worker that only pretends.

mod automatic;

use std::fs;
use std::path::Path;
use std::time::Duration;

use exl3_mutants::Manifest;
use exl3_record::{Baseline, Device, DeviceKind, Measurement, Outcome, Reason, Run, Status};
use exl3_runner::{BuiltIn, BuiltInGate, DeviceChoice, Observer, Options, Plan, Project, Selection};
use tempfile::TempDir;

/// Each of these replaces the kernel with its own name, which tells the worker how to behave.
const BEHAVIOURS: [&str; 10] =
    ["double", "subtle", "typo", "crash", "breaks", "hang", "compiles-slowly", "panic", "quits", "dies-early"];

const CATALOGUE: &str = "
gates.g = { mutants = ['double', 'subtle'], floor = 'scale' }
gates.other.mutants = ['elsewhere']
mutants.scale = { file = 'k.cu', find = 'real', replace = '{eps}' }
mutants.comment = { file = 'k.cu', append = '// nothing' }
mutants.elsewhere = { file = 'other.cu', append = '// nothing' }
mutants.orphan = { file = 'k.cu', append = 'orphan', unlaunched = true }
mutants.unproven = { file = 'k.cu', append = 'orphan' }
mutants.known-hang = { file = 'k.cu', find = 'real', replace = 'hang', hangs = true }
mutants.known-fault = { file = 'k.cu', find = 'real', replace = 'crash', faults = true }
mutants.race = { file = 'k.cu', find = 'real', replace = 'double', only_on = 'cpu' }
";

/// The runner with none of the rest of the lab, which workers do not need.
#[derive(Debug)]
struct Alone;

impl exl3_runner::Services for Alone {
    fn code_hash(&self, _: &[u8], _: fn(&str) -> bool) -> u64 {
        unreachable!()
    }

    fn write_cases(&self, _: &serde_json::Map<String, serde_json::Value>, _: &Path) -> anyhow::Result<()> {
        unreachable!()
    }

    fn judge(&self, _: &Path, _: &Path) -> anyhow::Result<Vec<Measurement>> {
        unreachable!()
    }

    fn diagnose(&self, _: &Path, _: &Path) -> anyhow::Result<Baseline> {
        unreachable!()
    }

    fn simulate(&self, _: &mut exl3_runner::Variables, _: &Path, _: &Path, _: u64) -> anyhow::Result<()> {
        unreachable!()
    }

    fn read_simulated(&self, _: &Path) -> anyhow::Result<Option<exl3_runner::Simulated>> {
        unreachable!()
    }
}

impl Observer for Alone {
    fn begin(&self, _: &Run) -> anyhow::Result<()> {
        Ok(())
    }

    fn save(&self, _: &Run) {}
}

fn run(project: &Project, selection: &Selection, options: &Options) -> Run {
    exl3_runner::run(&Plan::new(project, selection, None, 0).unwrap(), options, &Alone).unwrap().concluded()
}

struct Lab {
    folder: TempDir,
    project: Project,
    options: Options,
}

impl Lab {
    fn on(kind: DeviceKind) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let plain =
            BEHAVIOURS.map(|name| format!("mutants.{name} = {{ file = 'k.cu', find = 'real', replace = '{name}' }}\n"));
        let text = CATALOGUE.to_owned() + &plain.concat();
        let catalogue = Manifest::merge(&[("test.toml".into(), text.as_bytes())], &|_| Ok(Vec::new())).unwrap();
        let gate = |name: &str, file: &str| BuiltInGate {
            name: name.into(),
            about: String::new(),
            files: vec![file.into()],
            whole_model: false,
        };
        let kernels = [("k.cu", "real\n#include \"ptx.cuh\"\n"), ("other.cu", ""), ("ptx.cuh", "")];
        let built_in = BuiltIn {
            gates: vec![gate("g", "k.cu"), gate("other", "other.cu")],
            kernels: kernels.map(|(file, text)| (file.into(), text.into())).into(),
            folder: "engine/kernels".into(),
            worker: "/bin/sh".into(),
            worker_arguments: vec![
                concat!(env!("CARGO_MANIFEST_DIR"), "/tests/runner/worker.sh").into(),
                folder.path().into(),
            ],
        };
        let device = Device { kind, name: "fake".into(), arch: None };
        let mut options =
            Options::new(DeviceChoice::Auto, device, folder.path().join("out"), folder.path().join("scratch"), &Alone);
        options.timeout = Some(Duration::from_secs(2));
        Self { project: Project::built_in(built_in, catalogue).unwrap(), folder, options }
    }

    fn run(&self, selection: &Selection) -> Run {
        run(&self.project, selection, &self.options)
    }

    fn gate(&self, mutants: &[&str], floor: bool) -> Run {
        let mutate = mutants.iter().map(|name| (*name).to_owned()).collect();
        self.run(&Selection::Gate { name: "g".into(), mutate, patches: Vec::new(), floor })
    }

    /// "device kernel" for each worker so far.
    fn requests(&self) -> Vec<String> {
        fs::read_to_string(self.folder.path().join("requests")).unwrap().lines().map(str::to_owned).collect()
    }
}

#[test]
fn a_mutant_is_caught_only_with_proof_that_it_ran() {
    let expected = [
        ("double", Outcome::Caught, Some(Reason::Numeric)),
        ("subtle", Outcome::Missed, None),
        ("comment", Outcome::NotBuilt, None),
        ("unproven", Outcome::NotBuilt, None),
        ("orphan", Outcome::Caught, Some(Reason::NotLaunched)),
        ("typo", Outcome::Unviable, None),
        ("crash", Outcome::Caught, Some(Reason::Fault)),
        ("hang", Outcome::Caught, Some(Reason::Timeout)),
        ("compiles-slowly", Outcome::Missed, None),
        ("panic", Outcome::NotRun, None),
        ("quits", Outcome::NotRun, None),
        ("dies-early", Outcome::NotRun, None),
    ];
    let run = Lab::on(DeviceKind::Cpu).gate(&expected.map(|(name, ..)| name), false);
    let gate = &run.gates[0];
    assert_eq!(gate.mutants.iter().map(|it| (it.name.as_str(), it.outcome, it.reason)).collect::<Vec<_>>(), expected);
    assert_eq!((gate.baseline.ratio, gate.mutants[0].ratio, run.exit_code), (Some(0.3), Some(480.0), 5));
    assert_eq!(
        (&gate.baseline.kernels[..], gate.baseline.log.as_str()),
        (&["k".to_owned()][..], "a kernel's printf\n")
    );
    assert!(gate.mutants[5].log.contains("error: typo"));
    assert_eq!(gate.mutants[6].case.as_ref().unwrap().name, "small");
}

#[test]
fn the_main_job_takes_two_workers_and_clears_its_own_and_abandoned_scratch() {
    let lab = Lab::on(DeviceKind::Cpu);
    let scratch = lab.options.scratch_home.clone();
    fs::create_dir_all(scratch.join("built-in-killed")).unwrap();
    fs::write(scratch.join("built-in-killed/lab-scratch.lock"), "").unwrap();
    assert_eq!(lab.gate(&["double"], false).exit_code, 0);
    assert_eq!(lab.requests(), ["cpu real", "cpu double"]);
    assert_eq!(fs::read_dir(scratch).unwrap().count(), 0);
}

#[test]
fn a_fault_that_breaks_the_device_voids_the_gate_and_a_red_baseline_saves_tensors() {
    let lab = Lab::on(DeviceKind::Cuda);
    let run = lab.gate(&["double", "breaks", "subtle"], false);
    assert_eq!((run.exit_code, run.gates[0].baseline.status), (4, Status::Red));
    assert!(run.mutants().all(|(_, mutant)| mutant.outcome == Outcome::NotRun));
    assert_eq!(lab.requests(), ["cuda real", "cuda double", "cuda breaks", "cuda real"]);
    assert!(lab.gate(&[], false).gates[0].baseline.note.as_ref().unwrap().contains("red/g"));
    assert!(lab.options.out.join("red/g").is_dir());
}

#[test]
fn a_hang_is_settled_on_the_cpu_device_and_a_named_fault_runs_on_the_gpu() {
    let lab = Lab::on(DeviceKind::Cuda);
    let run = lab.gate(&["known-hang", "known-fault", "race"], false);
    let [hang, fault, race] = &run.gates[0].mutants[..] else { panic!("three mutants") };
    assert!(hang.settled_on_cpu && !fault.settled_on_cpu && race.is_left_out());
    assert_eq!((hang.reason, fault.reason, run.exit_code), (Some(Reason::Timeout), Some(Reason::Fault), 0));
    assert_eq!(
        lab.requests(),
        ["cuda real", "cpu real", "cpu hang", "cpu hang", "cuda crash", "cuda real", "cuda crash", "cuda real"]
    );
}

#[test]
fn the_floor_is_found_and_reused_on_resuming_but_not_on_another_device() {
    let mut lab = Lab::on(DeviceKind::Cpu);
    let floor = lab.gate(&["double"], true).gates[0].floor.unwrap();
    assert!((0.002..=0.0021).contains(&floor), "{floor}");
    let workers = lab.requests().len();
    lab.options.resume = true;
    let resumed = lab.gate(&["double"], true);
    assert_eq!((resumed.gates[0].floor, resumed.exit_code, lab.requests().len()), (Some(floor), 0, workers));
    lab.options.device.kind = DeviceKind::Cuda;
    lab.gate(&["double"], true);
    assert_eq!(lab.requests().len(), 2 * workers);
}

#[test]
fn in_diff_follows_kernel_headers_and_takes_host_code_to_touch_every_gate() {
    let lab = Lab::on(DeviceKind::Cpu);
    for (file, gates) in [("engine/kernels/ptx.cuh", 1), ("engine/kernels/other.cu", 1), ("gates/src/lib.rs", 2)] {
        let diff = lab.folder.path().join("change.diff");
        fs::write(&diff, format!("--- a/{file}\n+++ b/{file}\n@@ -0,0 +1 @@\n+new\n")).unwrap();
        let run = lab.run(&Selection::Matrix {
            gates: Vec::new(),
            probe: false,
            auto: false,
            floor: false,
            shard: None,
            in_diff: Some(diff),
        });
        assert_eq!((run.gates.len(), run.gates[0].name == "other"), (gates, file.ends_with("other.cu")), "{file}");
    }
}
