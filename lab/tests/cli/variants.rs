//! Checkpoints as they really come, through every command that takes one.

use std::path::Path;
use std::process::Command;
use std::sync::OnceLock;

use exl3_fixtures::variants::{ACCEPTED, Pair, Pass, REFUSED};
use exl3_fixtures::{self as fixtures, Draft};
use exl3_oracle::Rows;
use rayon::prelude::*;
use serde_json::{Value, json};

use crate::sandbox::{Ran, Sandbox};

/// What the commands make of a checkpoint. Each must succeed.
#[derive(Debug, PartialEq)]
struct Results {
    outputs: Value,
    logits: Rows,
    /// The name and ratio of each operation of `lab check`, and of each case of the gate.
    cases: Vec<(String, Value)>,
    /// Where the gate is not run, its last case on real weights, as `lab cases` writes it.
    posed: Option<Vec<u8>>,
}

impl Results {
    fn of(checkpoint: &Path, with_gate: bool) -> Self {
        let sandbox = Sandbox::with(&[("prompt", "A story. On")]);
        let words = "run --json --prompt-file project/prompt --max-tokens 1 --logits logits";
        let outputs = sandbox.on_model(words, checkpoint).is(0, "").json()["outputs"].clone();
        let mut cases = Vec::new();
        let posed = (!with_gate).then(|| {
            sandbox.on_model("cases moe-fused -o cases --checkpoint", checkpoint).is(0, "");
            std::fs::read(sandbox.path("cases/layers-3-ffn.safetensors")).unwrap()
        });
        let gate = with_gate.then_some("gate moe-fused --json --checkpoint");
        for words in std::iter::once("check --json --tokens 1").chain(gate) {
            let record = sandbox.on_model(words, checkpoint).is(0, "layers.3.ffn").json();
            let gates = record["gates"].as_array().unwrap().iter();
            let measured = gates.flat_map(|gate| gate["baseline"]["cases"].as_array().unwrap());
            cases.extend(measured.map(|case| (case["name"].to_string(), case["ratio"].clone())));
        }
        Self { outputs, logits: sandbox.logits("logits"), cases, posed }
    }
}

/// With `own_weights`, the forms that hold other numbers than `tiny`, and otherwise the rest.
fn assert_forms_agree(own_weights: bool) {
    let of_tiny = [OnceLock::new(), OnceLock::new()];
    let tried = ACCEPTED.par_iter().filter(|form| {
        let folder = tempfile::tempdir().unwrap();
        let Pair { variant, clean, exact } = (form.make)(folder.path());
        if own_weights == (clean == fixtures::path("tiny")) {
            return false;
        }
        println!("{}", form.name);
        // The gate's seeded cases are slow, so it runs only where the weights, or the way to their folder, differ.
        let (with_gate, of_own) = (own_weights || variant.is_file(), OnceLock::new());
        let known = if own_weights { &of_own } else { &of_tiny[usize::from(with_gate)] };
        let (variant, clean) = (Results::of(&variant, with_gate), known.get_or_init(|| Results::of(&clean, with_gate)));
        if exact {
            assert!(variant == *clean, "{}: {:?} and {:?}", form.name, variant.cases, clean.cases);
        } else {
            let error = variant.logits.relative_rms(&clean.logits);
            assert!(variant.outputs == clean.outputs && error < 2e-3, "{}: {error:e}", form.name);
            assert!(variant.cases.iter().map(|case| &case.0).eq(clean.cases.iter().map(|case| &case.0)));
        }
        true
    });
    assert!(tried.count() > 0);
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
#[ignore = "needs minutes, to compile kernels for each format"]
fn the_linear_gate_takes_any_architecture() {
    let (sandbox, mut draft) = (Sandbox::with(&[]), Draft::tiny());
    draft.config = json!({"architectures": ["LlamaForCausalLM"]});
    draft.tensors.retain(|name, _| name.starts_with("head."));
    draft.write(&sandbox.path("llama"));
    sandbox.engine("gate exl3-linear --json --checkpoint llama").is(0, "\"name\": \"head\"");
    sandbox.engine("gate moe-fused --checkpoint llama").is(1, "LlamaForCausalLM");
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
