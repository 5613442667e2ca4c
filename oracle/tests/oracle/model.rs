use std::fs;

use exl3_checkpoint::{Checkpoint, Config, Weights};
use exl3_fixtures as fixtures;
use exl3_oracle::model::{self, PromptError};
use exl3_oracle::{Decision, Observer, Rounding, Selection, Trace};

use crate::{assert_close, rows};

fn assert_logits_match(weights: &Weights, file: &str) {
    let (reference, cases) = (fixtures::open(file), fixtures::cases());
    assert_eq!(cases.len(), 6);
    for (i, case) in cases.iter().enumerate() {
        let tokens = [case.prompt_ids.as_slice(), &case.greedy_ids].concat();
        let logits = model::forward(weights, &tokens, case.prompt_ids.len() - 1, Rounding::EXACT, &mut ()).unwrap();
        assert_close(&format!("{file}, case {i}"), &logits, &rows(&reference, &format!("case{i}.logits")), 1e-5);
    }
}

#[test]
fn tiny_gives_the_logits_of_transformers() {
    assert_logits_match(&fixtures::tiny(), "tiny-logits.safetensors");
}

#[test]
fn tiny_sliced_gives_the_logits_of_transformers() {
    let folder = tempfile::tempdir().unwrap();
    fixtures::write_tiny_sliced(folder.path(), 4);
    assert_logits_match(&Checkpoint::open(&folder).unwrap().weights().unwrap(), "tiny-sliced-logits.safetensors");
}

#[test]
fn the_derived_tiny_sliced_is_byte_for_byte_the_one_that_transformers_ran() {
    let folder = tempfile::tempdir().unwrap();
    fixtures::write_tiny_sliced(folder.path(), 4);
    let ranks = (0..16).map(|i| format!("exl3-layer-00{}-tp4-rank{}.safetensors", i / 4, i % 4));
    for name in ranks.chain(["carried-001.safetensors".into()]) {
        let file = Checkpoint::from_bytes(&name, fs::read(folder.path().join(&name)).unwrap()).unwrap();
        let mut described = Vec::new();
        for tensor in file.names().into_iter().map(|name| file.tensor(name).unwrap()) {
            described.extend(format!("{} {} {:?}\n", tensor.name(), tensor.dtype(), tensor.shape()).bytes());
            described.extend(tensor.bytes());
        }
        assert_eq!(fixtures::digest(&described), fixtures::stored_digest("tiny-sliced", &name), "{name}");
    }
}

#[test]
fn greedy_generation_gives_the_true_ending_and_stops_at_eos() {
    let (weights, case) = (fixtures::tiny(), &fixtures::cases()[0]);
    assert_eq!(model::generate(&weights, &case.prompt_ids, 40, model::greedy).unwrap(), case.greedy_ids);
    assert_eq!(model::generate(&weights, &case.prompt_ids, 2, model::greedy).unwrap(), case.greedy_ids[..2]);
}

#[test]
fn impossible_prompts_are_refused() {
    let tiny = fixtures::tiny();
    let weights = Weights { config: Config { max_position_embeddings: 2, ..tiny.config.clone() }, ..tiny };
    let refusal = |prompt: &[u32]| model::generate(&weights, prompt, 1, model::greedy).unwrap_err();
    assert_eq!(refusal(&[]), PromptError::Empty);
    assert_eq!(refusal(&[0, 768]), PromptError::UnknownToken { id: 768, position: 1, vocabulary: 768 });
    assert_eq!(refusal(&[0, 5, 6]), PromptError::TooLong { tokens: 3, limit: 2 });
}

/// Makes the choices of an earlier pass.
struct Follow(Trace);

impl Observer for Follow {
    fn decide(&mut self, layer: usize, decision: Decision, selection: &mut Selection) {
        selection.chosen = self.0.decisions[&(layer, decision)].chosen.clone();
    }
}

#[test]
fn rounding_moves_the_logits_a_little_and_an_overruled_choice_moves_them_more() {
    let (weights, tokens) = (fixtures::tiny(), &fixtures::cases()[0].prompt_ids);
    let mut follow = Follow(Trace::default());
    let exact = model::forward(&weights, tokens, 0, Rounding::EXACT, &mut follow.0).unwrap();
    let rounded = model::forward(&weights, tokens, 0, Rounding::FP16, &mut follow).unwrap().relative_rms(&exact);
    assert!((5e-5..1e-3).contains(&rounded), "{rounded:e}");

    for (decision, wrong) in [(Decision::Experts, vec![0, 1]), (Decision::Entries, vec![])] {
        let right = follow.0.decisions[&(1, decision)].clone();
        follow.0.decisions.get_mut(&(1, decision)).unwrap().chosen.fill(wrong);
        let overruled = model::forward(&weights, tokens, 0, Rounding::EXACT, &mut follow).unwrap();
        assert!(overruled.relative_rms(&exact) > 10.0 * rounded, "{decision:?}");
        follow.0.decisions.insert((1, decision), right);
    }
}
