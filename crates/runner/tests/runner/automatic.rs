//! Which workers automatic mutants start.

use std::fs;

use exl3_mutants::Manifest;
use exl3_record::{Device, DeviceKind, Mutant, Outcome};
use exl3_runner::{BuiltIn, BuiltInGate, DeviceChoice, Options, Project, Selection};

/// The mutant's entry, and "device build cases" for each worker after the one that ran variant 0.
fn try_one_site(kind: DeviceKind, behaviour: &str) -> (Mutant, Vec<String>) {
    let (mut mutants, workers) = try_sites(1, kind, behaviour);
    (mutants.remove(0), workers.into_iter().skip_while(|line| line != "cpu 0 all").skip(1).collect())
}

fn try_sites(sites: usize, kind: DeviceKind, behaviour: &str) -> (Vec<Mutant>, Vec<String>) {
    let kernel = (0..sites).map(|site| format!("int k{site}(int a, int b) {{ return a + b; }}\n")).collect();
    let folder = tempfile::tempdir().unwrap();
    let (script, requests) =
        (concat!(env!("CARGO_MANIFEST_DIR"), "/tests/runner/automatic_worker.sh"), folder.path().join("requests"));
    let built_in = BuiltIn {
        gates: vec![BuiltInGate {
            name: "g".into(),
            about: String::new(),
            files: vec!["k.cu".into()],
            whole_model: false,
        }],
        kernels: [("k.cu".into(), kernel)].into(),
        folder: "kernels".into(),
        worker: "/bin/sh".into(),
        worker_arguments: vec![script.into(), requests.clone().into(), behaviour.into()],
    };
    let device = Device { kind, name: "fake".into(), arch: None };
    let options = Options::new(
        DeviceChoice::Auto,
        device,
        folder.path().join("out"),
        folder.path().join("scratch"),
        &crate::Alone,
    );
    let selection =
        Selection::Matrix { gates: Vec::new(), probe: false, auto: true, floor: false, shard: None, in_diff: None };
    let run = crate::run(&Project::built_in(built_in, Manifest::default()).unwrap(), &selection, &options);
    let requests = fs::read_to_string(requests).unwrap();
    (run.gates[0].mutants.clone(), requests.lines().map(str::to_owned).collect())
}

#[test]
fn only_cases_that_reach_the_site_run_cheapest_first_and_only_a_survivor_is_built() {
    let (caught, workers) = try_one_site(DeviceKind::Cpu, "numeric");
    assert_eq!(caught.outcome, Outcome::Caught);
    assert_eq!(workers, ["cpu 1 cheap", "cpu 1 dear"]);
    let (survivor, workers) = try_one_site(DeviceKind::Cpu, "none");
    assert_eq!(survivor.outcome, Outcome::Missed);
    assert_eq!(workers, ["cpu 1 cheap", "cpu 1 dear", "cpu own cheap"]);
}

#[test]
fn many_mutants_try_the_first_case_and_those_left_get_switches_anew() {
    // The stand-in's cases reach only variant 1, which is another mutant in each round.
    let (mutants, workers) = try_sites(200, DeviceKind::Cpu, "numeric");
    assert_eq!(workers, ["cpu real all", "cpu 0 dear", "cpu 1 dear", "cpu 0 all", "cpu 1 cheap", "cpu 1 dear"]);
    let count = |outcome| mutants.iter().filter(|mutant| mutant.outcome == outcome).count();
    assert_eq!([Outcome::Caught, Outcome::Uncovered].map(count), [2, 198]);
}

#[test]
fn variants_that_are_red_when_off_catch_nothing() {
    let (mutant, workers) = try_one_site(DeviceKind::Cpu, "rewriting");
    assert_eq!(mutant.outcome, Outcome::Missed);
    assert_eq!(workers, ["cpu own all", "cpu own all"]);
}

#[test]
fn a_gpu_gets_a_mutant_only_if_it_ran_to_its_end_on_the_cpu_device() {
    for reason in ["fault", "timeout", "guard", "race", "uninit", "undefined"] {
        let (mutant, workers) = try_one_site(DeviceKind::Cuda, reason);
        assert_eq!((mutant.outcome, mutant.settled_on_cpu), (Outcome::Caught, true), "{reason}");
        assert_eq!(workers, ["cpu 1 cheap", "cpu 1 dear"], "{reason}");
    }
    let (mutant, workers) = try_one_site(DeviceKind::Cuda, "numeric");
    assert_eq!((mutant.outcome, mutant.settled_on_cpu), (Outcome::Caught, false));
    assert_eq!(workers[2..], ["cuda own dear"]);
    let (mutant, workers) = try_one_site(DeviceKind::Cuda, "none");
    assert_eq!(mutant.outcome, Outcome::Missed);
    assert_eq!(workers[3..], ["cuda own cheap", "cuda own dear"]);
}
