//! What `lab init` finds with real tools, and the test cases in their JUnit.

use serde_json::json;

use crate::sandbox::{Sandbox, mutants};

#[test]
#[ignore = "needs cmake, make and doctest"]
fn init_finds_the_test_its_cases_and_its_library_and_probes_give_a_first_verdict() {
    let sandbox = Sandbox::with_example("reach");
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
    let sandbox = Sandbox::with_example("pytest");
    std::fs::remove_file(sandbox.path("project/lab.toml")).unwrap();
    sandbox.write("project/CMakeLists.txt", "add_library(extension MODULE extension.c)");
    sandbox.write("project/docs/conf.py", "show = True");
    let found = sandbox.lab("init --json -d project").is(0, "").json();
    assert_eq!(found["gates"][0]["test_cases"], json!(["test_direction", "test_values"]));
    assert!(!sandbox.read("project/lab.toml").contains("docs/"));
    let record = sandbox.lab("matrix --auto --sample 3 --json -d project").json();
    assert!(mutants(&record).any(|it| it["caught_by"] == json!(["test_norm.test_values"])), "{record}");
}

#[test]
#[ignore = "needs cmake and make"]
fn init_keeps_a_tests_assertions_and_arguments() {
    let test = "#include <assert.h>\n#include <string.h>\nint narrow(int), wide(int);\nint main(int n, char** w) {\n\
        if (n > 1 && !strcmp(w[1], \"--gtest_list_tests\")) return 0;\n\
        assert(n > 1 && !strcmp(w[1], \"wide\") ? wide(3) == -3 : narrow(3) == ~3);\n}";
    let lists = "cmake_minimum_required(VERSION 3.16)\nproject(p C)\nenable_testing()\nadd_executable(t test.c k.c)\n\
        add_test(NAME narrow COMMAND t narrow)\nadd_test(NAME wide COMMAND t wide)";
    let source = "int narrow(int x) { return ~x; }\nint wide(int x) { return -x; }";
    let sandbox = Sandbox::with(&[("CMakeLists.txt", lists), ("test.c", test), ("k.c", source)]);
    sandbox.lab("init -d project").is(0, "");
    assert!(!sandbox.lab("matrix --auto -d project").is(0, "caught all 2").stderr.contains("Copying"));
}

#[test]
fn init_suggests_no_automatic_mutants_where_there_are_none() {
    let sandbox = Sandbox::with(&[("Cargo.toml", ""), ("src/lib.rs", "")]);
    sandbox.lab("init -d project").is(0, "then run `lab gate tests`");
}
