//! The built-in gates, from the command line to the cpu device.

use exl3_checkpoint::Config;
use exl3_checkpoint::random::{Formats, Random};

use crate::sandbox::Sandbox;

#[test]
fn moe_fused_is_green_and_catches_a_doubled_intermediate_far_above_rounding() {
    let sandbox = Sandbox::with(&[]);
    sandbox.lab("gate moe-fused --mutate double-intermediate").is(0, "double-intermediate");
    let record = sandbox.record("lab.out");
    let (baseline, mutant) = (&record["gates"][0]["baseline"], &record["gates"][0]["mutants"][0]);
    assert_eq!(baseline["status"], "green");
    assert!(baseline["cases"].as_array().unwrap().iter().any(|case| case["name"] == "real-weights"));
    assert_eq!([&mutant["outcome"], &mutant["reason"]], ["caught", "numeric"]);
    assert!(mutant["ratio"].as_f64().unwrap() >= 100.0, "{mutant}");
    assert!(sandbox.read("lab.out/index.html").contains("double-intermediate"));

    // The same sandbox, since its compiled kernels are most of the cost.
    let config = Config { n_routed_experts: 12, ..Config::tiny().with_layers(&[0, 0]) };
    let formats = Formats::converter(3.0, 5.0, 6.0, Some(exl3_checkpoint::Marker::Mcg));
    Random::new(1).weights(&config, &formats).write(sandbox.path("model")).unwrap();
    sandbox.lab("gate moe-fused --checkpoint model --mutate null-scale-pointer --mutate swap-gate-up").is(0, "fault");
    assert_eq!(sandbox.outcomes("lab.out"), ["moe-fused/null-scale-pointer caught", "moe-fused/swap-gate-up caught"]);
    assert!(sandbox.read("lab.out/run.json").contains("layers.1.ffn"));
}

#[test]
fn full_size_cases_are_refused_without_a_gpu() {
    Sandbox::with(&[]).lab("gate router --full-size").is(1, "--full-size needs a GPU");
}

#[test]
fn every_case_that_a_mutant_tries_first_is_one_of_its_gates() {
    let catalogue = exl3_mutants::catalogue().unwrap();
    for mutant in &catalogue.mutants {
        let gates = catalogue.gates.iter().filter(|gate| gate.mutants.contains(&mutant.name));
        let cases = gates.flat_map(|gate| (exl3_gates::gate(&gate.name).unwrap().cases)(&Default::default()).unwrap());
        let names = Vec::from_iter(cases.map(|case| case.name));
        assert!(mutant.try_first.iter().all(|name| names.contains(name)), "{}", mutant.name);
    }
}
