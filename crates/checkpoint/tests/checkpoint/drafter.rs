use exl3_checkpoint::random::{Formats, Random};
use exl3_checkpoint::{Checkpoint, Config, Drafter, Dtype, Error, Matrix, Summary, Tensor, Weights};
use exl3_fixtures::Draft;
use serde_json::json;
use tempfile::tempdir;

use crate::contents;

fn load(draft: &Draft) -> Result<Option<Drafter>, Error> {
    let folder = tempdir().unwrap();
    Ok(Checkpoint::open(draft.write(folder.path()))?.weights()?.drafter)
}

fn rank_sliced() -> Weights {
    let config = Config { n_routed_experts: 3, num_attention_heads: 2, ..Config::tiny().with_layers(&[0, 4]) };
    Random::new(0).weights(&config.with_drafter(), &Formats::rank_sliced(1.0, 2))
}

#[test]
fn every_tensor_of_the_converters_drafter_is_taken() {
    let taken = load(&Draft::tiny().with_drafter()).unwrap().unwrap().tensors();
    let stored = exl3_fixtures::open("drafter.safetensors");
    assert!(contents(taken) == contents(stored.names().iter().map(|name| stored.tensor(name).unwrap()).collect()));
}

#[test]
fn a_drafter_with_mxfp4_experts_reads_back_the_same() {
    let (weights, folder) = (rank_sliced(), tempdir().unwrap());
    weights.write(&folder).unwrap();
    let read = Checkpoint::open(&folder).unwrap().weights().unwrap();
    assert_eq!(read.config, weights.config);
    assert!(contents(read.tensors()) == contents(weights.tensors()));
    assert!(matches!(read.drafter.unwrap().stages[2].ffn.experts[1].ranks[0].w2.matrix, Matrix::Mxfp4 { .. }));
    let summary = Summary::read(&folder);
    let mxfp4 = summary.storage.iter().find(|storage| storage.format == "MXFP4").unwrap();
    assert_eq!((mxfp4.bits, mxfp4.matrices, summary.unused_tensors), (4.0, 27, 0));
}

#[test]
fn a_missing_tensor_of_the_drafter_is_named() {
    let weights = rank_sliced();
    for lost in weights.drafter.as_ref().unwrap().tensors() {
        let others = weights.tensors().into_iter().filter(|tensor| tensor.name() != lost.name());
        let message = Weights::from_tensors(&weights.config, others).unwrap_err().to_string();
        assert!(message.contains(lost.name()), "{lost:?}: {message}");
    }
}

#[test]
fn a_pruned_drafter_under_transformers_names_has_the_experts_of_its_own_router() {
    let mut draft = Draft::tiny().with_drafter();
    for name in Vec::from_iter(draft.tensors.keys().filter(|name| name.starts_with("mtp.")).cloned()) {
        let tensor = draft.take(&name);
        let spellings = [(".ffn.", ".mlp."), (".w1.", ".gate_proj."), (".w3.", ".up_proj."), (".w2.", ".down_proj.")];
        match name.split('.').collect::<Vec<_>>()[2..] {
            ["ffn", "gate", _] => draft.put(tensor.rows(0..3)),
            ["ffn", "experts", "0" | "1" | "2", ..] => {
                draft.put(tensor.renamed(spellings.iter().fold(name.clone(), |name, (a, b)| name.replace(a, b))));
            }
            ["ffn", "experts", ..] => {}
            _ => draft.put(tensor),
        }
    }
    assert_eq!(load(&draft).unwrap().unwrap().stages[2].ffn.experts.len(), 3);
}

#[test]
fn without_its_tensors_or_without_its_keys_the_trunk_loads_alone() {
    let (mut draft, mut with_tensors) = (Draft::tiny(), Draft::tiny().with_drafter());
    std::mem::swap(&mut draft.config, &mut with_tensors.config);
    draft.put(Tensor::from_f32("mtp.0.e_proj.weight", Dtype::F16, [1], &[1.0]));
    assert!(load(&draft).unwrap().is_none());
    assert!(load(&with_tensors).unwrap().is_none());
}

#[test]
fn a_config_that_does_not_fit_the_drafter_is_refused_and_the_trunk_still_loads() {
    let (whole, folder) = (Draft::tiny().with_drafter(), tempdir().unwrap());
    whole.write(folder.path());
    for (key, value, mention) in [
        ("dspark_noise_token_id", json!(768), "dspark_noise_token_id"),
        ("dspark_target_layer_ids", json!([1, 2, 4]), "0 to 3, not 4"),
        ("dspark_target_layer_ids", json!([1, 1, 3]), "increasing"),
        ("dspark_target_layer_ids", json!(null), "at least one layer"),
        ("dspark_target_layer_ids", json!([2, 3]), "mtp.0.main_proj.trellis: has shape"),
        ("dspark_markov_rank", json!(32), "markov_w1.weight: has shape"),
        ("compress_ratios", json!([0, 4, 128, 4, 0, 4, 0]), "a 0 for each"),
        ("compress_ratios", json!([0, 4, 128, 4]), "a 0 for each"),
        ("compress_ratios", json!([0, 4, 128, 4, 0, 0]), "mtp.2.attn_norm.weight: lies past the 2 stages"),
        ("compress_ratios", json!([0, 4, 128, 4, 0, 0, 0, 0]), "mtp.3.attn_norm.weight: is missing"),
    ] {
        let mut config = whole.config.clone();
        config[key] = value;
        std::fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
        let checkpoint = Checkpoint::open(&folder).unwrap();
        let message = checkpoint.weights().unwrap_err().to_string();
        assert!(message.contains(mention), "{key}: {message}");
        assert!(checkpoint.without_drafter().weights().unwrap().drafter.is_none());
    }
}
