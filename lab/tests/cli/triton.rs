//! Automatic mutants of a Triton kernel, under Triton's interpreter.

use serde_json::Value;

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
