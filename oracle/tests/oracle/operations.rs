use exl3_checkpoint::random::{Format, Formats, Random};
use exl3_checkpoint::{Config, Dtype, Linear, Marker, Matrix};
use exl3_oracle::attention::{self, Keys};
use exl3_oracle::{Decision, Rotary, Rounding, Rows, Selection, Stage, Trace, compressor, indexer, linear, model, moe};

use crate::assert_close;

fn inputs(random: &mut Random, count: usize, width: usize) -> Rows {
    Rows::from_tensor(&random.floats("x", Dtype::F16, &[count, width], 0.0, 1.0))
}

#[test]
fn a_layer_of_any_format_and_odd_widths_is_its_dense_matrix_and_has_about_unit_gain() {
    let mut random = Random::new(1);
    let x = inputs(&mut random, 7, 301);
    for format in Format::every_exl3().into_iter().chain(Dtype::FLOATS.map(Format::Dense)).chain([Format::Fp8]) {
        let bias = random.floats("bias", Dtype::F16, &[131], 0.0, 0.1);
        let layer = Linear { bias: Some(bias.clone()), ..random.linear("layer", 301, 131, format) };
        let (dense, bias) = (linear::dense(&layer), Rows::from_tensor(&bias));
        let expected = Rows::build(7, 131, |t, y| {
            for (j, y) in y.iter_mut().enumerate() {
                *y = bias.row(0)[j] + x.row(t).iter().zip(dense.row(j)).map(|(x, w)| x * w).sum::<f64>();
            }
        });
        assert_close(&format!("{format:?}"), &linear::apply(&layer, &x, Rounding::EXACT), &expected, 1e-14);
        let rounded = linear::apply(&layer, &x, Rounding::FP16).relative_rms(&expected);
        assert!((1e-4..5e-4).contains(&rounded), "{format:?}: {rounded:e}");
        let rms = (expected.values().iter().map(|y| y * y).sum::<f64>() / (7.0 * 131.0)).sqrt();
        assert!((0.5..2.0).contains(&rms), "{format:?}: {rms}");
    }
}

#[test]
fn the_run_time_form_is_the_dense_form() {
    let mut random = Random::new(2);
    let (x, layer) =
        (inputs(&mut random, 5, 384), random.linear("layer", 384, 256, Format::Exl3 { bits: 4.0, marker: None }));
    let Matrix::Exl3(exl3) = &layer.matrix else { panic!("the layer is EXL3") };
    let dense = linear::apply(&layer, &x, Rounding::EXACT);
    assert_close("y", &linear::run_time_form(exl3, &x, Rounding::EXACT), &dense, 1e-14);
}

#[test]
fn yarn_ramps_from_pair_15_to_pair_25() {
    let frequencies = Rotary::compressed(&Config::v4_flash()).frequencies;
    for (pair, factor) in [(0, 1.0), (15, 1.0), (20, 17.0 / 32.0), (25, 1.0 / 16.0), (31, 1.0 / 16.0)] {
        let plain = 160_000f64.powf(-(pair as f64) / 32.0);
        assert!((frequencies[pair] / plain - factor).abs() < 1e-14, "pair {pair}");
    }
}

#[test]
fn operations_on_a_late_chunk_agree_with_the_whole_sequence() {
    let config = Config { sliding_window: 8, index_topk: 3, ..Config::tiny().with_layers(&[4]) };
    let mut random = Random::new(3);
    let attn = random.attention(&config, 0, &Formats::rank_sliced(3.0, 1));
    let (x, mut trace, exact) = (inputs(&mut random, 30, 256), Trace::default(), Rounding::EXACT);
    attention::block(&config, 0, &attn, &x, exact, &mut trace);
    let (whole, late) = (|stage| &trace.stages[&(0, stage)], |stage| trace.stages[&(0, stage)].select(21..30));
    let (rotary, latent) = (Rotary::for_layer(&config, 0), late(Stage::QueryLatent));

    let queries = attention::queries(&config, &rotary, linear::apply(&attn.wq_b, &latent, exact), 21, exact);
    assert_eq!(queries, late(Stage::Queries));
    let projected = linear::apply(&attn.wkv, &x.select(14..30), exact);
    let window = attention::window_keys(&config, &rotary, &attn.kv_norm, projected, 14, exact);
    let index_queries = indexer::queries(&config, attn.indexer.as_ref().unwrap(), &latent, 21, exact);
    let chosen =
        indexer::choose(&config, 4, &index_queries, &late(Stage::IndexerWeights), whole(Stage::IndexerKeys), 21).chosen;
    assert_eq!(chosen, trace.decisions[&(0, Decision::Entries)].chosen[21..]);
    let keys = Keys { window: &window, entries: whole(Stage::Entries), chosen: &chosen };
    assert_eq!(attention::heads(&config, &rotary, &attn.sink, &queries, &keys, 21, exact), late(Stage::Heads));

    let main = attn.compressor.as_ref().unwrap();
    let (a, g) = compressor::project(main, &x, 0, exact);
    assert_eq!(compressor::project(main, &x.select(21..30), 21, exact).1, g.select(21..30));
    let pooled = compressor::pool(main, &a, &g).select(5..7);
    assert_eq!(compressor::entries(&config, main, pooled, 5, exact), whole(Stage::Entries).select(5..7));
}

#[test]
fn an_expert_named_twice_counts_twice() {
    let mut random = Random::new(4);
    let (block, x) = (random.moe(&Config::tiny(), 0, &Formats::rank_sliced(2.0, 2)), inputs(&mut random, 1, 256));
    let twice = moe::routed_sum(&block, &x, &[vec![3, 3]], &Rows::new(2, vec![0.5, 1.0]), Rounding::EXACT);
    let once = moe::routed_sum(&block, &x, &[vec![3]], &Rows::new(1, vec![1.5]), Rounding::EXACT);
    assert_close("routed sum", &twice, &once, 1e-14);
}

#[test]
fn the_gate_is_limited_before_silu_and_only_from_above() {
    let silu = |v: f64| v / (1.0 + (-v).exp());
    for (gate, up, limit, expected) in
        [(5.0, -5.0, 3.0, -3.0 * silu(3.0)), (-5.0, 1.0, 3.0, silu(-5.0)), (5.0, 5.0, 0.0, 5.0 * silu(5.0))]
    {
        assert!((moe::swiglu(gate, up, limit) - expected).abs() < 1e-14);
    }
}

#[test]
fn a_choice_falls_short_by_its_distance_from_a_tie() {
    let selection = Selection::top(vec![vec![1.0, 3.0, 2.0, 2.0, -1.0]], 2);
    assert_eq!(selection.chosen, [[1, 2]]);
    let others: [&[usize]; 7] = [&[2, 1], &[1, 3], &[1, 0], &[2, 4], &[1, 1], &[1], &[1, 5]];
    let never = f64::INFINITY;
    assert_eq!(others.map(|other| selection.shortfall(0, other)), [0.0, 0.0, 1.0, 4.0, never, never, never]);
}

#[test]
fn random_models_of_both_layouts_stay_in_fp16s_range() {
    let config = Config { n_routed_experts: 3, ..Config::tiny().with_layers(&[4, 0]) };
    for formats in [Formats::converter(2.5, 5.0, 6.0, Some(Marker::Mul1)), Formats::rank_sliced(3.0, 4)] {
        let weights = Random::new(5).weights(&config, &formats);
        let logits = model::forward(&weights, &[0, 7, 300, 767, 7], 0, Rounding::FP16, &mut ()).unwrap();
        let rms = (logits.values().iter().map(|v| v * v).sum::<f64>() / (5.0 * 768.0)).sqrt();
        assert!((0.5..2.0).contains(&rms), "{rms}");
    }
}
