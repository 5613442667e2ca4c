//! Real build and test tools: the projects in `examples/`, and a cargo project.

use crate::sandbox::{Ran, Sandbox};

fn run(sandbox: &Sandbox, example: &str, words: &str) -> Ran {
    let folder = format!("{}/../examples/{example}", env!("CARGO_MANIFEST_DIR"));
    Ran::from(sandbox.command(words).args(["-d", &folder]))
}

fn exposes_the_blind_gate(example: &str, blind: &str, twin: &str, advice_for_double: &str) -> Sandbox {
    let sandbox = Sandbox::with(&[]);
    run(&sandbox, example, &format!("gate {blind} --mutate all")).is(2, "swallowed NaN").is(2, advice_for_double);
    assert_eq!(
        sandbox.outcomes("lab.out"),
        ["double missed", "nan missed", "trap caught"].map(|it| format!("{blind}/{it}"))
    );
    run(&sandbox, example, &format!("gate {twin} --mutate all")).is(0, "PASS");
    assert_eq!(sandbox.outcomes("lab.out"), ["double", "nan", "trap"].map(|name| format!("{twin}/{name} caught")));
    sandbox
}

#[test]
#[ignore = "needs cmake, ninja and doctest"]
fn the_cmake_example_exposes_its_blind_test() {
    exposes_the_blind_gate("cmake", "logits", "intermediate", "would separate the baseline");
}

#[test]
#[ignore = "needs cmake, ninja and doctest"]
fn the_cmake_examples_oracle_gate_catches_every_mutant_and_has_a_low_floor() {
    let sandbox = Sandbox::with(&[]);
    run(&sandbox, "cmake", "gate block --mutate all --floor").is(0, "PASS");
    assert_eq!(sandbox.outcomes("lab.out"), ["double", "nan", "trap"].map(|name| format!("block/{name} caught")));
    assert!(sandbox.record("lab.out")["gates"][0]["floor"].as_f64().unwrap() < 0.005);
}

#[test]
#[ignore = "needs pytest"]
fn the_pytest_example_exposes_its_blind_test_and_an_empty_filter_is_no_pass() {
    let sandbox = exposes_the_blind_gate("pytest", "direction", "values", "comparison has to move");
    sandbox.write("project/test_gpu.py", "import pytest\ndef test_gpu(): pytest.skip('no GPU')");
    for filter in ["nothing", "gpu"] {
        sandbox.write("project/lab.toml", &format!("[gates.g]\nrun = 'python3 -m pytest -k {filter}'"));
        sandbox.on_project("gate g").is(4, "no test ran");
    }
}

#[test]
fn a_cargo_project_works_from_what_init_writes() {
    let sandbox = Sandbox::with(&[
        ("Cargo.toml", "[package]\nname = 'small'\nedition = '2021'\n[lib]\ndoctest = false\n[workspace]"),
        ("src/lib.rs", "pub fn twice(x: u8) -> u8 { 2 * x }\n#[test] fn works() { assert_eq!(twice(2), 4) }"),
    ]);
    sandbox.lab("init -d project").is(0, "cargo");
    let mutant = "[mutants.thrice]\nfile = 'src/lib.rs'\nfind = '2 * x'\nreplace = '3 * x'";
    sandbox.write("project/lab.toml", &(sandbox.read("project/lab.toml") + mutant));
    let mut command = sandbox.command("gate tests --mutate thrice -d project");
    Ran::from(command.env("CARGO_TARGET_DIR", sandbox.path("shared"))).is(0, "caught");
    assert!(!sandbox.path("shared").exists());
}
