//! Mutants of Triton kernels, under Triton's interpreter and through its compiler.

use serde_json::Value;

use crate::evidence::{has_outcomes_as_named, project};
use crate::sandbox::{Sandbox, mutants};

#[test]
#[ignore = "needs triton, numpy and pytest"]
fn triton_mutants_are_caught_under_the_interpreter_and_one_that_triton_refuses_is_no_catch() {
    let sandbox = Sandbox::with_example("triton");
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

#[test]
#[ignore = "needs triton"]
fn in_a_compiled_kernel_only_a_line_that_ran_is_missed() {
    let kernel = "\
import triton
import triton.language as tl

@triton.jit
def fill(y, n, WIDE: tl.constexpr):
    i = tl.arange(0, 128)
    value = i * 7 if WIDE else i * 8
    if n > 5:
        value += 9
    tl.store(y + i, value)
";
    let mutants = [["missed", "* 8", "* 80"], ["uncovered-constant", "* 7", "* 70"], ["uncovered", "+= 9", "+= 90"]];
    let keys = format!("[gates.g]\nrun = '{} exec -- python3 test.py'", env!("CARGO_BIN_EXE_lab"));
    let files = [("kernel.py", kernel), ("test.py", include_str!("compiled_triton.py"))];
    let sandbox = project(&keys, "kernel.py", &mutants, &files);
    sandbox.on_project("gate g --mutate all").is(2, "3 mutants got past");
    has_outcomes_as_named(&sandbox);
}
