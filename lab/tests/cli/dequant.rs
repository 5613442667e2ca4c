//! `lab dequant`.

use exl3_checkpoint::Checkpoint;
use exl3_fixtures::{self as fixtures, Draft};
use exl3_oracle::Rows;

use crate::sandbox::{Ran, Sandbox};

#[test]
fn dequant_writes_exllamav3s_decode_and_a_weight_that_gives_its_product() {
    let (sandbox, reference) = (Sandbox::with(&[]), fixtures::open("linear.safetensors"));
    let rows = |file: &Checkpoint, name: &str| Rows::from_tensor(&file.tensor(name).unwrap());
    for layer in ["k3_mcg", "k2_5_mul1", "k8_3inst"] {
        let mut command = sandbox.command("dequant --json -o out.safetensors");
        let ran = Ran::from(command.arg(fixtures::path("linear.safetensors")).arg(layer));
        assert_eq!(ran.is(0, layer).json()["n"], 256);
        let written = Checkpoint::open(sandbox.path("out.safetensors")).unwrap();
        let inner = written.tensor("inner").unwrap();
        assert_eq!(
            format!("{inner:?} {:?}", written.tensor("weight").unwrap()),
            "inner F16 [128, 256] weight F32 [256, 128]"
        );
        assert_eq!(fixtures::digest(inner.bytes()), fixtures::stored_digest("linear", &format!("{layer}.inner")));

        let (x, weight) = (rows(&reference, "x"), rows(&written, "weight"));
        let products = x.iter().flat_map(|x| weight.iter().map(move |w| x.iter().zip(w).map(|(x, w)| x * w).sum()));
        let error = Rows::new(256, products.collect()).relative_rms(&rows(&reference, &format!("{layer}.y")));
        assert!(error < 1e-3, "{layer}: {error:e}");
    }
}

#[test]
fn dequant_takes_any_architecture_and_refuses_what_it_cannot_do() {
    let (sandbox, mut draft) = (Sandbox::with(&[]), Draft::tiny());
    draft.config = serde_json::json!({"architectures": ["LlamaForCausalLM"]});
    draft.write(&sandbox.path("llama"));
    let before = sandbox.snapshot("llama");
    sandbox.lab("dequant llama head -o out").is(0, "256 inputs, 768 outputs, 6 bits, mcg");
    sandbox.lab("dequant llama head").is(1, "-o FILE");
    sandbox.lab("dequant llama layers.0.attn.wo_a -o out").is(1, "layers.0.attn.wo_a.slice.0");
    sandbox.lab("dequant llama embed -o out").is(1, "plain `.weight`");
    sandbox.lab("dequant llama head -o llama/model.safetensors").is(1, "part of the checkpoint");
    sandbox.lab("dequant llama head -o nowhere/out").is(1, "nowhere/out: cannot be written");
    assert!(sandbox.snapshot("llama") == before);
}
