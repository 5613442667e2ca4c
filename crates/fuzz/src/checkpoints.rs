//! The parsers of checkpoints, each with its samples.

use std::hint::black_box;

use exl3_checkpoint::random::{Format, Formats, Random};
use exl3_checkpoint::{Checkpoint, Config, Dtype, Index, Marker, Weights, to_safetensors};

use super::{Parser, shown};

pub fn all() -> Vec<Parser> {
    vec![config(), index(), safetensors(), model()]
}

/// Every accepted config is also used to load a model.
fn config() -> Parser {
    let weights = small_model();
    let samples = [weights.config.to_json(), Config::v4_flash().to_json(), exl3_fixtures::Draft::tiny().config];
    let mut samples: Vec<Vec<u8>> = samples.iter().map(|json| format!("{json:#}").into()).collect();
    samples.push(format!("{:#}", exl3_fixtures::variants::transformers_config()).into());
    let checkpoint = Checkpoint::from_tensors(weights.tensors()).expect("the names are distinct");
    let accepts = move |bytes: &[u8]| {
        shown(Config::parse("config.json", bytes).map(|config| shown(checkpoint.weights_for(&config))))
    };
    Parser { name: "config", samples, accepts: Box::new(accepts) }
}

fn index() -> Parser {
    let sample = r#"{"metadata": {"total_size": 8},
        "weight_map": {"a.weight": "model-00001-of-00002.safetensors", "b.suh": "./part/b.safetensors"}}"#;
    let accepts = |bytes: &[u8]| shown(Index::parse("index.json", bytes).map(|index| index.files().len()));
    Parser { name: "index", samples: vec![sample.into()], accepts: Box::new(accepts) }
}

/// Whole files, the header's length included.
fn safetensors() -> Parser {
    let samples = [Format::Fp8, Format::Dense(Dtype::Bf16), Format::Exl3 { bits: 1.0, marker: Some(Marker::Mcg) }]
        .map(|format| to_safetensors(&Random::new(0).linear("layer", 3, 2, format).tensors()).expect("it is small"));
    Parser { name: "safetensors", samples: samples.into(), accepts: Box::new(|bytes| use_file(bytes.into()).is_some()) }
}

/// A model's header, always given its right length, so that the damage reaches the loader.
fn model() -> Parser {
    let weights = small_model();
    let file = to_safetensors(&weights.tensors()).expect("it is small");
    let (length, rest) = file.split_first_chunk().expect("a file starts with its header's length");
    let (header, data) = rest.split_at(u64::from_le_bytes(*length) as usize);
    let data = data.to_vec();
    let accepts = move |header: &[u8]| {
        let file = [&(header.len() as u64).to_le_bytes(), header, &data].concat();
        use_file(file).is_some_and(|checkpoint| shown(checkpoint.weights_for(&weights.config)))
    };
    Parser { name: "model", samples: vec![header.into()], accepts: Box::new(accepts) }
}

fn use_file(bytes: Vec<u8>) -> Option<Checkpoint> {
    let checkpoint = Checkpoint::from_bytes("file", bytes).map_err(|error| black_box(error.to_string())).ok()?;
    for name in checkpoint.names() {
        black_box(checkpoint.tensor(name).expect("a listed tensor exists").bytes());
        if let Some(layer) = name.strip_suffix(".trellis").or(name.strip_suffix(".weight")) {
            shown(checkpoint.linear(layer));
        }
    }
    Some(checkpoint)
}

/// Every kind of tensor, in under 100 kB.
fn small_model() -> Weights {
    let config = Config {
        vocab_size: 5,
        hidden_size: 4,
        num_attention_heads: 2,
        head_dim: 4,
        qk_rope_head_dim: 2,
        q_lora_rank: 4,
        o_lora_rank: 4,
        index_n_heads: 2,
        index_head_dim: 4,
        n_routed_experts: 2,
        moe_intermediate_size: 256,
        ..Config::tiny().with_layers(&[4, 128])
    };
    Random::new(0).weights(&config, &Formats::rank_sliced(1.0, 2))
}
