//! `lab check`.

use std::io::Write;

use exl3_checkpoint::{Dtype, Tensor};
use serde_json::{Map, Value, json};

use crate::models::{cut_down, with_model};
use crate::sandbox::Sandbox;

/// The names of the operations with this status.
pub fn operations(record: &Value, status: &str) -> Vec<String> {
    let parts = record["gates"].as_array().unwrap().iter();
    let cases = parts.flat_map(|part| part["baseline"]["cases"].as_array().unwrap());
    cases.filter(|case| case["status"] == status).map(|case| case["name"].as_str().unwrap().to_owned()).collect()
}

/// Two layers, the second with an indexer, whose window and top-k 18 tokens pass.
fn short_sighted() -> Sandbox {
    let mut draft = cut_down(2);
    (draft.config["sliding_window"], draft.config["index_topk"]) = (json!(8), json!(2));
    with_model(&draft)
}

pub fn write_broken_kernels(sandbox: &Sandbox, file: &str, find: &str, replace: &str) {
    let source = exl3_engine::kernel_source();
    source.files().iter().for_each(|(name, text)| sandbox.write(&format!("kernels/{name}"), text));
    assert!(source.files()[file].contains(find), "{file} has changed");
    sandbox.write(&format!("kernels/{file}"), &source.files()[file].replace(find, replace));
}

#[test]
fn a_sound_checkpoint_is_green_in_every_operation_and_gets_the_usual_run_folder() {
    let sandbox = short_sighted();
    let printed = sandbox.engine("check model --tokens 18 --all --json").is(0, "").json();
    let record = sandbox.record("lab.out");
    assert_eq!((&printed["gates"], &printed["first_divergence"]), (&record["gates"], &Value::Null));
    assert_eq!(printed["checkpoint"]["memory"]["fits"], true);
    let green = operations(&record, "green");
    for name in ["embed", "layers.1.attn.compressor", "layers.1.attn.indexer", "layers.1.attn.heads", "head"] {
        assert!(green.contains(&name.to_owned()), "{name} is not among {green:?}");
    }
    assert_eq!(green.iter().filter(|name| name.contains(".experts.")).count(), 16);
    assert!(
        ["index.html", "junit.xml"].iter().all(|file| sandbox.read(&format!("lab.out/{file}")).contains("layers.1"))
    );
    sandbox.lab("report lab.out -o again").is(0, "layers.1");
}

#[test]
fn experts_are_sampled_and_boundaries_that_were_not_passed_are_named() {
    let sandbox = with_model(&cut_down(1));
    sandbox.engine("check model --tokens 2").is(0, "Too few tokens to pass the window").is(0, "agree on every");
    assert_eq!(operations(&sandbox.record("lab.out"), "green").iter().filter(|it| it.contains(".experts.")).count(), 4);
}

#[test]
fn a_broken_kernel_is_named_and_the_operations_after_it_stay_green() {
    let sandbox = short_sighted();
    write_broken_kernels(&sandbox, "router.cu", "args.scale *", "1.001f * args.scale *");
    let ran = sandbox.engine("check model --tokens 2 --kernels kernels");
    ran.is(4, "The first operation that diverges is layers.0.ffn.gate.weights: ");
    assert_eq!(operations(&sandbox.record("lab.out"), "red"), [0, 1].map(|n| format!("layers.{n}.ffn.gate.weights")));
}

#[test]
fn an_overflow_of_fp16_is_named_and_ends_the_check() {
    let mut draft = cut_down(2);
    draft.put(Tensor::from_f32("layers.0.ffn_norm.weight", Dtype::Bf16, [256], &[1e5; 256]));
    let sandbox = with_model(&draft);
    sandbox.engine("run model --prompt A --max-tokens 1").is(1, "`lab check` finds the operation");
    let ran = sandbox.engine("check model --tokens 2");
    ran.is(4, "diverges is layers.0.ffn_norm: the output at position 0 is not finite");
    let parts = &sandbox.record("lab.out")["gates"];
    assert_eq!([&parts[1]["baseline"]["reason"], &parts[2]["baseline"]["status"]], ["nan", "not-run"]);
}

#[test]
fn the_header_pass_describes_the_checkpoint_and_gives_every_problem_at_once() {
    let mut draft = cut_down(1);
    let sandbox = with_model(&draft);
    let ran = sandbox.engine("check model --headers-only");
    ran.is(0, "the converter's layout").is(0, "EXL3, 3 bits, mcg").is(0, "It fits cpu");
    assert!(!sandbox.path("lab.out").exists());

    draft.take("head.svh");
    draft.put(Tensor::from_f32("norm.weight", Dtype::F32, [1], &[1.0]));
    draft.config["index_topk"] = json!(10_000);
    draft.write(&sandbox.path("model"));
    sandbox.write("model/tokenizer.json", "version https://git-lfs.github.com/spec/v1");
    let ran = sandbox.engine("check model --json");
    ran.is(1, "head.svh: is missing").is(1, "norm.weight: has shape").is(1, "config.json: index_topk is 10000");
    assert_eq!(ran.is(1, "tokenizer.json: is a Git LFS").json()["checkpoint"]["problems"].as_array().unwrap().len(), 4);
}

#[test]
fn a_model_that_does_not_fit_is_still_checked() {
    let ran = with_model(&cut_down(2)).engine("check model --tokens 2 --context 1073741824");
    ran.is(0, "It does NOT fit").is(0, "it needs 343.").is(0, "agree on every");
}

/// One layer with 206 GB of experts, in a sparse file.
#[test]
fn too_little_device_memory_is_refused_from_the_headers_with_how_much_is_needed() {
    let (mut draft, experts, hidden, width) = (cut_down(1), 1024, 2048, 16_384);
    draft.tensors.retain(|name, _| !name.contains("experts."));
    // Eight times the hidden size and both low ranks, so that one layer within the limits is too large.
    let grown = |size: usize| if [128, 256, 1024].contains(&size) { 8 * size } else { size };
    for (name, tensor) in draft.tensors.clone() {
        let shape: Vec<usize> = match *tensor.shape() {
            [rows, columns, words] => vec![grown(16 * rows) / 16, grown(16 * columns) / 16, words],
            ref shape => shape.iter().copied().map(grown).collect(),
        };
        let times = shape.iter().product::<usize>() / tensor.shape().iter().product::<usize>();
        draft.put(Tensor::new(name, tensor.dtype(), shape, tensor.bytes().repeat(times)));
    }
    draft.put(Tensor::new("layers.0.ffn.gate.weight", Dtype::F16, [experts, hidden], vec![0; 2 * experts * hidden]));
    let sizes =
        [("hidden_size", hidden), ("q_lora_rank", 1024), ("o_lora_rank", 1024), ("moe_intermediate_size", width)];
    for (key, value) in sizes.into_iter().chain([("n_routed_experts", experts), ("n_shared_experts", 0)]) {
        draft.config[key] = json!(value);
    }
    let (sandbox, bytes, mut header) = (with_model(&draft), 2 * hidden * width, Map::new());
    for index in 0..3 * experts {
        let shape = if index % 3 == 1 { [hidden, width] } else { [width, hidden] };
        let entry = json!({"dtype": "F16", "shape": shape, "data_offsets": [index * bytes, (index + 1) * bytes]});
        header.insert(format!("layers.0.ffn.experts.{}.w{}.weight", index / 3, index % 3 + 1), entry);
    }
    let header = Value::Object(header).to_string();
    let mut file = std::fs::File::create(sandbox.path("model/experts.safetensors")).unwrap();
    file.write_all(&[&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat()).unwrap();
    file.set_len((8 + header.len() + 3 * experts * bytes) as u64).unwrap();

    sandbox.engine("run model --prompt A").is(1, "too little device memory").is(1, "need about 20");
    sandbox.engine("check model").is(1, "too little device memory").is(1, "one layer needs 20");
}
