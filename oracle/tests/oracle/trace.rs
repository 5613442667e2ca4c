use std::collections::BTreeSet;

use exl3_checkpoint::Checkpoint;
use exl3_fixtures as fixtures;
use exl3_oracle::{Decision, Rounding, Rows, Stage, Trace, attention, model, moe};

use crate::{assert_close, rows};

const TOLERANCE: f64 = 1e-5;

fn ids(reference: &Checkpoint, name: &str) -> Vec<Vec<usize>> {
    let tensor = reference.tensor(name).unwrap();
    let row = |ids: &[i32]| ids.iter().filter_map(|&id| usize::try_from(id).ok()).collect();
    tensor.to_vec::<i32>().chunks(tensor.shape()[1]).map(row).collect()
}

fn sets(ids: &[Vec<usize>]) -> Vec<BTreeSet<usize>> {
    ids.iter().map(|row| row.iter().copied().collect()).collect()
}

/// The order of a token's experts is free.
fn by_expert(ids: &[Vec<usize>], weights: &Rows) -> Rows {
    Rows::build(ids.len(), 8, |t, row| ids[t].iter().zip(weights.row(t)).for_each(|(&e, weight)| row[e] += weight))
}

#[test]
fn a_forward_pass_matches_every_tensor_of_the_trace() {
    let (reference, mut trace) = (fixtures::trace(), Trace::default());
    model::forward(&fixtures::tiny(), &fixtures::cases()[2].prompt_ids, 283, Rounding::EXACT, &mut trace).unwrap();
    assert_eq!(reference.names().len(), 30);
    for name in reference.names() {
        let (layer, part) = name.strip_prefix("layers.").unwrap().split_once('.').unwrap();
        let layer: usize = layer.parse().unwrap();
        let stage = |stage| assert_close(name, &trace.stages[&(layer, stage)], &rows(&reference, name), TOLERANCE);
        let chosen = |decision| &trace.decisions[&(layer, decision)].chosen;
        match part {
            "attn.in" => stage(Stage::AttentionIn),
            "attn.out" => stage(Stage::AttentionOut),
            "ffn.in" => stage(Stage::FfnIn),
            "ffn.routed_out" => stage(Stage::RoutedOut),
            "ffn.out" => stage(Stage::FfnOut),
            "attn.chosen" => assert_eq!(sets(chosen(Decision::Entries)), sets(&ids(&reference, name)), "{name}"),
            "ffn.expert_ids" => assert_eq!(sets(chosen(Decision::Experts)), sets(&ids(&reference, name)), "{name}"),
            "ffn.expert_weights" => {
                let ours = by_expert(chosen(Decision::Experts), &trace.stages[&(layer, Stage::ExpertWeights)]);
                let theirs = ids(&reference, &format!("layers.{layer}.ffn.expert_ids"));
                assert_close(name, &ours, &by_expert(&theirs, &rows(&reference, name)), TOLERANCE);
            }
            _ => panic!("{name} is not compared"),
        }
    }
}

#[test]
fn each_block_alone_turns_the_traced_input_into_the_traced_output() {
    let (reference, weights, tokens) = (fixtures::trace(), fixtures::tiny(), &fixtures::cases()[2].prompt_ids);
    for (i, layer) in weights.layers.iter().enumerate() {
        let traced = |part: &str| rows(&reference, &format!("layers.{i}.{part}"));
        let y = attention::block(&weights.config, i, &layer.attn, &traced("attn.in"), Rounding::EXACT, &mut ());
        assert_close("attention", &y, &traced("attn.out"), TOLERANCE);
        let y = moe::block(i, &layer.ffn, &traced("ffn.in"), tokens, Rounding::EXACT, &mut ());
        assert_close("experts", &y, &traced("ffn.out"), TOLERANCE);
        let chosen = ids(&reference, &format!("layers.{i}.ffn.expert_ids"));
        let y = moe::routed_sum(&layer.ffn, &traced("ffn.in"), &chosen, &traced("ffn.expert_weights"), Rounding::EXACT);
        assert_close("routed sum", &y, &traced("ffn.routed_out"), TOLERANCE);
    }
}
