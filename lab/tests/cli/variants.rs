//! Checkpoints as they really come, through every command that takes one.

use std::collections::HashMap;
use std::fs::File;
use std::path::Path;
use std::process::Command;

use exl3_fixtures::variants::{ACCEPTED, Pair, Pass, REFUSED};
use exl3_fixtures::{self as fixtures, Draft};
use exl3_oracle::Rows;
use serde_json::{Value, json};

use crate::models::with_model;
use crate::sandbox::{Ran, Sandbox};

/// What the three commands make of a checkpoint. Each must succeed.
#[derive(Debug, PartialEq)]
struct Results {
    outputs: Value,
    logits: Rows,
    /// The name and ratio of each operation of `lab check`, and of the gate's case.
    cases: Vec<(String, Value)>,
}

impl Results {
    fn of(checkpoint: &Path) -> Self {
        let sandbox = Sandbox::with(&[("prompt", "A story. On")]);
        let words = "run --json --prompt-file project/prompt --max-tokens 1 --logits logits";
        let outputs = sandbox.on_model(words, checkpoint).is(0, "").json()["outputs"].clone();
        let record = sandbox.on_model("check --json --tokens 1", checkpoint).is(0, "").json();
        let parts = record["gates"].as_array().unwrap().iter();
        let mut cases: Vec<Value> =
            parts.flat_map(|part| part["baseline"]["cases"].as_array().unwrap().clone()).collect();
        cases.push(gate_case(&sandbox, checkpoint));
        assert!(cases.iter().all(|case| case["status"] == "green"), "{:#}", cases[cases.len() - 1]);
        let cases = cases.iter().map(|case| (case["name"].to_string(), case["ratio"].clone())).collect();
        Self { outputs, logits: sandbox.logits("logits"), cases }
    }
}

/// The case that `lab gate moe-fused --checkpoint` makes of the last layer, from the worker that it starts. The gate's
/// seeded cases, which take far longer, do not read the checkpoint.
fn gate_case(sandbox: &Sandbox, checkpoint: &Path) -> Value {
    let request = json!({
        "gate": "moe-fused", "cases": ["layers.3.ffn"], "checkpoint": checkpoint, "kernels": fixtures::path("../engine/kernels"),
        "device": exl3_runner::DeviceChoice::Cpu, "seed": 0, "full_size": false, "stop_at_red": true, "oracle_cache": "project"
    });
    sandbox.write("request", &request.to_string());
    let ran = Ran::from(sandbox.engine_command("worker").stdin(File::open(sandbox.path("request")).unwrap()));
    let mut events = ran.is(0, "\"done\"").stdout.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    events.find_map(|event| event.get("case").cloned()).unwrap()
}

/// With `own_weights`, the forms that hold other numbers than `tiny`, and otherwise the rest.
fn assert_forms_agree(own_weights: bool) {
    let (mut known, mut tried) = (HashMap::new(), 0);
    for form in ACCEPTED {
        let folder = tempfile::tempdir().unwrap();
        let Pair { variant, clean, exact } = (form.make)(folder.path());
        if own_weights == (clean == fixtures::path("tiny")) {
            continue;
        }
        println!("{}", form.name);
        let (variant, clean) = (Results::of(&variant), &*known.entry(clean).or_insert_with_key(|it| Results::of(it)));
        if exact {
            assert!(variant == *clean, "{}: {:?} and {:?}", form.name, variant.cases, clean.cases);
        } else {
            let error = variant.logits.relative_rms(&clean.logits);
            assert!(variant.outputs == clean.outputs && error < 2e-3, "{}: {error:e}", form.name);
            assert!(variant.cases.iter().map(|case| &case.0).eq(clean.cases.iter().map(|case| &case.0)));
        }
        tried += 1;
    }
    assert!(tried > 0);
}

#[test]
fn every_form_of_files_and_config_gives_the_clean_checkpoints_results_exactly() {
    assert_forms_agree(false);
}

#[test]
#[ignore = "needs minutes, to compile kernels for each format"]
fn every_format_of_weights_gives_the_clean_checkpoints_results() {
    assert_forms_agree(true);
}

#[test]
#[ignore = "needs minutes, to run whole gates"]
fn whole_gates_take_a_checkpoint_and_the_linear_one_takes_any_architecture() {
    let mut draft = Draft::tiny().sharded();
    let sandbox = with_model(&draft);
    let ran = sandbox.engine("gate moe-fused --json --checkpoint model/config.json");
    ran.is(0, "\"layers.0.ffn\"").is(0, "\"layers.3.ffn\"");
    draft.config = json!({"architectures": ["LlamaForCausalLM"]});
    draft.tensors.retain(|name, _| name.starts_with("head."));
    draft.write(&sandbox.path("llama"));
    sandbox.engine("gate exl3-linear --json --checkpoint llama").is(0, "\"name\": \"head\"");
}

const COMMANDS: [&str; 3] = ["run --prompt A", "check --tokens 1", "gate moe-fused --checkpoint"];

#[test]
fn every_fault_gets_exit_1_with_its_file_tensor_and_cause_from_every_command() {
    for fault in REFUSED {
        println!("{}", fault.name);
        let sandbox = Sandbox::with(&[]);
        let checkpoint = (fault.make)(&sandbox.path("project"));
        for command in COMMANDS {
            let ran = sandbox.on_model(command, &checkpoint);
            assert!(
                ran.exit == 1 && fault.mentions.iter().all(|words| ran.stderr.contains(words)),
                "{command}: {ran:?}"
            );
        }
        sandbox.on_model("check --headers-only", &checkpoint).is(i32::from(fault.pass == Pass::Headers), "");
        assert!(!sandbox.path("lab.out").exists());
    }
}

#[test]
fn absurd_sizes_are_refused_under_a_cap_on_memory_and_time() {
    let absurd = REFUSED.iter().filter(|fault| fault.name.contains("absurd") || fault.name.contains("largest"));
    assert_eq!(absurd.clone().count(), 5);
    for fault in absurd {
        let sandbox = Sandbox::with(&[]);
        let checkpoint = (fault.make)(&sandbox.path("project"));
        for command in COMMANDS {
            let script = format!(r#"ulimit -v 500000 && ulimit -t 5 && exec "$0" {command} "$1" --device cpu"#);
            let mut capped = Command::new("sh");
            capped.args(["-c", &script, env!("CARGO_BIN_EXE_lab")]).arg(&checkpoint).current_dir(sandbox.path(""));
            Ran::from(&mut capped).is(1, fault.mentions[fault.mentions.len() - 1]);
        }
    }
}
