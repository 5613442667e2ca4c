//! `lab run`, `lab doctor` and `lab bench`.

use std::fs;
use std::os::unix::fs::{FileTypeExt, symlink};
use std::process::Command;

use exl3_fixtures as fixtures;
use exl3_oracle::Rows;
use serde_json::json;

use crate::models::{cut_down, with_model};
use crate::sandbox::{Ran, Sandbox};

#[test]
fn tiny_prints_the_true_ending_and_writes_the_references_logits() {
    let (sandbox, case) = (Sandbox::with(&[]), &fixtures::cases()[0]);
    sandbox.write("prompt.txt", &case.prompt);
    let ran = sandbox.on_model("run --prompt-file prompt.txt --logits logits", &fixtures::path("tiny"));
    assert_eq!(ran.is(0, "tokens/s").stdout, format!("{}\n", case.truth));
    let reference = Rows::from_tensor(&fixtures::open("tiny-logits.safetensors").tensor("case0.logits").unwrap());
    let logits = sandbox.logits("logits");
    assert_eq!(logits.count(), case.greedy_ids.len() + 1);
    let mut errors =
        Vec::from_iter((0..logits.count()).map(|t| logits.select([t]).relative_rms(&reference.select([t]))));
    errors.sort_by(f64::total_cmp);
    assert!(errors[errors.len() / 2] < 1e-3, "{errors:?}");
}

#[test]
fn prompts_of_every_kind_come_out_in_the_order_given_as_the_oracle_continues_them() {
    let sandbox = with_model(&cut_down(2));
    sandbox.write("story.txt", "\u{FEFF}A story.");
    sandbox.write("ids.json", "\u{FEFF}[0, 34, 357, 15, 40]\r\n");
    let words = "run model --json --max-tokens 2 --prompt-ids ids.json --prompt A --prompt-file story.txt --prompt";
    let run =
        |more: &str| Ran::from(sandbox.engine_command(words).arg("A story.").args(more.split(' '))).is(0, "").json();
    let oracle = run("--device oracle --logits oracle")["outputs"].clone();
    assert_eq!([0, 1, 2].map(|prompt| &oracle[prompt]["prompt_tokens"]), [5, 2, 4]);
    assert_eq!(oracle[2], oracle[3]);
    assert!(oracle[0]["text"].is_string() && oracle[0]["end"] == "length" && oracle[1]["ids"] != oracle[2]["ids"]);
    for chunk in [3, 2048] {
        assert_eq!(run(&format!("--chunk {chunk} --logits engine"))["outputs"], oracle);
        let error = sandbox.logits("engine").relative_rms(&sandbox.logits("oracle"));
        assert!(error > 0.0 && error < 2e-3, "--chunk {chunk}: {error:e}");
    }
}

#[test]
fn sampling_follows_its_seed() {
    let sandbox = with_model(&cut_down(1));
    let ids = |flags: &str| {
        sandbox.engine(&format!("run model --prompt A --max-tokens 3 --json {flags}")).is(0, "").json()["outputs"]
            .clone()
    };
    let first = ids("--temperature 50 --seed 1");
    assert_eq!(first, ids("--temperature 50 --seed 1"));
    assert_ne!(first, ids("--temperature 50 --seed 2"));
    assert_eq!(ids("--temperature 0 --seed 2"), ids(""));
}

#[test]
fn bad_prompts_and_options_exit_1_and_name_the_cause() {
    let mut draft = cut_down(1);
    draft.config["max_position_embeddings"] = json!(4);
    let sandbox = with_model(&draft);
    let files =
        [("past", "[0, 768]"), ("none", "[]"), ("long", "[0, 5, 5, 5, 5]"), ("minus", "[-1]"), ("bom", "\u{FEFF}")];
    files.iter().for_each(|(name, text)| sandbox.write(name, text));
    for (words, says) in [
        ("--prompt-ids past", "past: token id 768, at position 1, is past the vocabulary of 768"),
        ("--prompt-ids none", "none: the prompt is empty"),
        ("--prompt-file bom", "bom: the prompt is empty"),
        ("--prompt A --prompt=", "--prompt: the prompt is empty"),
        ("--prompt-ids long", "long: a context of 5 tokens is past the model's limit of 4"),
        ("--prompt-ids long --device oracle", "past the model's limit of 4"),
        ("--prompt-ids minus", "minus: expected a JSON array of token ids"),
        ("--prompt-file gone", "gone: cannot be read"),
        ("--prompt A --chunk 0", "chunk is 0"),
        ("--prompt A --temperature -1", "the temperature is -1"),
        ("--prompt A --seed 1 --device oracle", "is greedy"),
        ("--prompt A --logits model/model.safetensors", "part of the checkpoint"),
        ("", "--prompt"),
    ] {
        sandbox.engine(&format!("run model {words}")).is(1, says);
    }
}

#[test]
fn cuda_with_no_gpu_is_an_error_and_never_a_fallback() {
    let sandbox = with_model(&cut_down(1));
    for words in ["run model --prompt A", "check model", "bench linear"] {
        let ran = sandbox.engine(&format!("{words} --device cuda --json"));
        assert!(ran.is(1, "").json()["error"].as_str().unwrap().contains("GPU"), "{ran:?}");
    }
}

#[test]
fn doctor_finds_the_cpu_device_and_says_what_cuda_lacks() {
    let sandbox = Sandbox::with(&[]);
    sandbox.engine("doctor").is(0, "Kernels run on the cpu device.").is(0, "missing");
    assert_eq!(sandbox.engine("doctor --json").json()["default_device"], "cpu");
    Ran::from(sandbox.engine_command("doctor").env("CXX", "./no-compiler")).is(1, "No device can run.");
}

#[test]
fn bench_times_a_checkpoints_prefill_and_decoding_on_the_cpu_device() {
    let ran =
        with_model(&cut_down(1)).engine("bench decode --context 2 --prefills 3 --checkpoint model --device cpu --json");
    let rows = ran.is(0, "").json()["rows"].as_array().unwrap().clone();
    assert!(rows.len() == 2 && rows.iter().all(|row| row["tokens_per_second"].as_f64() > Some(0.0)), "{rows:?}");
    let mut runs: Vec<f64> = serde_json::from_value(rows[0]["runs_tokens_per_second"].clone()).unwrap();
    runs.sort_by(f64::total_cmp);
    assert_eq!((runs.len(), rows[0]["tokens_per_second"].as_f64()), (3, Some(runs[1])));
}

#[test]
fn bench_runs_on_weights_that_the_device_makes() {
    let ran = Sandbox::with(&[]).engine("bench decode --context 2 --device cpu --json");
    assert_eq!(ran.is(0, "").json()["rows"][1]["work"], "decode");
}

#[test]
fn a_prompt_that_starts_with_bos_gets_no_second() {
    let sandbox = with_model(&cut_down(1));
    let mut command = sandbox.engine_command("run model --device oracle --json --max-tokens 1");
    let ran = Ran::from(command.args(["--prompt", "A story.", "--prompt", "<｜begin▁of▁sentence｜>A story."]));
    let outputs = &ran.is(0, "").json()["outputs"];
    assert_eq!([&outputs[0]["prompt_tokens"], &outputs[1]["prompt_tokens"]], [4, 4]);
}

#[test]
fn logits_are_written_through_a_link_or_a_pipe_but_never_into_the_checkpoint() {
    let sandbox = with_model(&cut_down(1));
    let run = |to: &str| sandbox.engine(&format!("run model --device oracle --prompt A --max-tokens 1 --logits {to}"));
    let kind = |name: &str| sandbox.path(name).symlink_metadata().unwrap().file_type();
    symlink("real", sandbox.path("link")).unwrap();
    run("link").is(0, "");
    assert!(kind("link").is_symlink() && sandbox.logits("real").count() == 1);

    let pipe = sandbox.path("pipe");
    assert!(Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    let reader = std::thread::spawn(move || fs::read(pipe).unwrap());
    run("pipe").is(0, "");
    assert!(kind("pipe").is_fifo());
    assert_eq!(reader.join().unwrap(), fs::read(sandbox.path("real")).unwrap());

    fs::hard_link(sandbox.path("model/model.safetensors"), sandbox.path("alias")).unwrap();
    run("alias").is(1, "is part of the checkpoint");
}
