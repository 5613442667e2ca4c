//! `lab init`, `lab reach`, one build and JUnit on the examples, with real tools.

use std::path::Path;

use serde_json::{Value, json};

use crate::exec::CACHE;
use crate::reach::reached;
use crate::sandbox::{Ran, Sandbox};

fn copy_of(example: &str) -> Sandbox {
    let (sandbox, folder) =
        (Sandbox::with(&[]), Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples").join(example));
    assert!(
        std::process::Command::new("cp")
            .arg("-R")
            .arg(folder.join("."))
            .arg(sandbox.path("project"))
            .status()
            .unwrap()
            .success()
    );
    sandbox
}

fn mutants(record: &Value) -> impl Iterator<Item = &Value> {
    record["gates"].as_array().unwrap().iter().flat_map(|gate| gate["mutants"].as_array().unwrap())
}

#[test]
#[ignore = "needs cmake, ninja and doctest; with nvcc its kernels are CUDA"]
fn reach_finds_the_forward_pass_and_the_kernel_that_only_tests_run() {
    let sandbox = copy_of("reach");
    let ran = Ran::from(sandbox.command("reach --json -d project --scratch scratch").env("LAB_CACHE", CACHE));
    let expected = [
        "scale production",
        "activate production",
        "scale_and_activate tests",
        "forward production",
        "forward_fused tests",
        "is_finite tests",
        "dump_tensor nothing",
        "main production",
    ];
    assert_eq!(reached(ran.is(2, "")), expected);
}

#[test]
#[ignore = "needs cmake, make and doctest"]
fn init_finds_the_test_its_cases_and_its_library_and_probes_give_a_first_verdict() {
    let sandbox = copy_of("reach");
    std::fs::remove_file(sandbox.path("project/lab.toml")).unwrap();
    let found = sandbox.lab("init --json -d project").is(0, "").json();
    assert_eq!(found["gates"].as_array().unwrap().len(), 1);
    assert_eq!(found["gates"][0]["artifacts"], json!(["build/test_model", "build/libmodel.so"]));
    assert_eq!(found["gates"][0]["test_cases"], json!(["fused values", "fused shape"]));
    assert_eq!(found["kernels"], json!(["scale", "activate", "scale_and_activate"]));
    assert!(!sandbox.path("project/build").exists());

    sandbox
        .lab("matrix --probe -d project")
        .is(2, "no test runs it")
        .is(2, "1 of 2 test cases caught nothing: fused shape");
    let record = sandbox.record("lab.out");
    let caught: Vec<_> = mutants(&record).filter(|it| it["outcome"] == "caught").map(|it| &it["caught_by"]).collect();
    assert_eq!(caught, [&json!(["fused values"]); 3]);
}

#[test]
#[ignore = "needs pytest"]
fn init_asks_pytest_and_pythons_automatic_mutants_are_caught_by_named_cases() {
    let sandbox = copy_of("pytest");
    std::fs::remove_file(sandbox.path("project/lab.toml")).unwrap();
    let found = sandbox.lab("init --json -d project").is(0, "").json();
    assert_eq!(found["gates"][0]["test_cases"], json!(["test_direction", "test_values"]));
    let record = sandbox.lab("matrix --auto --sample 3 --json -d project").json();
    assert!(mutants(&record).any(|it| it["caught_by"] == json!(["test_norm.test_values"])), "{record}");
}

/// The simulator stands in for the GPU here, behind the one that screens for it.
#[test]
#[ignore = "needs nvcc"]
fn cuda_mutants_share_one_build_and_one_that_faults_never_reaches_the_gpu() {
    let program = "#include <cuda_fp16.h>
        __global__ void copy(half2* to, const half2* from, long far) {
            const half2 pair = __hadd2(from[threadIdx.x + (far - far)], from[0]);
            to[threadIdx.x] = pair;
        }
        int main() {
            unsigned host[4] = {0x3c003c00, 0x40003c00, 0, 0}, *on;
            cudaMalloc(&on, 16), cudaMemcpy(on, host, 16, cudaMemcpyHostToDevice);
            copy<<<1, 2>>>((half2*)on + 2, (half2*)on, 1l << 40);
            cudaMemcpy(host, on, 16, cudaMemcpyDeviceToHost), cudaDeviceReset();
            return host[2] != 0x40004000 || host[3] != 0x42004000;
        }";
    let manifest = "build = 'echo >>$SANDBOX/builds; nvcc -D__CUDA_NO_HALF2_OPERATORS__ -D__CUDA_NO_HALF_OPERATORS__ k.cu -o k'\n\
                    [gates.g]\nrun = './k'\nauto = [{ file = 'k.cu' }]";
    let sandbox = Sandbox::with(&[("k.cu", program), ("lab.toml", manifest)]);
    let mut command = sandbox.command("exec --no-checks --");
    command
        .arg(env!("CARGO_BIN_EXE_lab"))
        .args("gate g --mutate auto --device cuda -d project --scratch scratch".split(' '));
    let ran = Ran::from(command.env("LAB_CACHE", CACHE));
    let record = sandbox.record("lab.out");
    let named = |part: &str| mutants(&record).find(|it| it["about"].as_str().unwrap().contains(part)).unwrap();
    assert_eq!(
        (&named("stored doubled")["outcome"], &named("stored doubled")["settled_on_cpu"]),
        (&json!("caught"), &json!(false)),
        "{ran:?}"
    );
    assert_eq!((&named("far + far")["reason"], &named("far + far")["settled_on_cpu"]), (&json!("fault"), &json!(true)));
    let survivors = mutants(&record).filter(|it| it["outcome"] != "caught").count();
    // The others are for the baseline, the schemata, and the control at the end.
    assert_eq!(sandbox.read("builds").len(), 3 + survivors, "{ran:?}");
}

#[test]
#[ignore = "needs triton, numpy and pytest"]
fn triton_mutants_are_caught_under_the_interpreter_and_one_that_triton_refuses_is_no_catch() {
    let sandbox = copy_of("triton");
    let listed = sandbox.lab("list --auto --json -d project").json();
    let mut words = "gate linear --mutate refused".to_owned();
    for about in ["`product` becomes `2 * product`", "keeps its sum in fp16", "masks nothing"] {
        let is_meant = |it: &&Value| it["about"].as_str().unwrap().contains(about);
        words += &format!(
            " --mutate {}",
            listed["automatic"].as_array().unwrap().iter().rfind(is_meant).unwrap()["name"].as_str().unwrap()
        );
    }
    let refused =
        "\n[mutants.refused]\nfile = 'linear.py'\nfind = 'tl.arange(0, BLOCK)[:'\nreplace = 'tl.arange(1, BLOCK)[:'";
    sandbox.write("project/lab.toml", &(sandbox.read("project/lab.toml") + refused));
    sandbox.on_project(&words).is(5, "failed while compiling");
    let outcomes = Vec::from_iter(mutants(&sandbox.record("lab.out")).map(|it| it["outcome"].clone()));
    assert_eq!(outcomes, ["unviable", "caught", "caught", "caught"]);
}
