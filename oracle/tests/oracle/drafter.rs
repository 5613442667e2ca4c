//! The drafter against DeepSeek's own code.

use exl3_checkpoint::{Dtype, Linear, Matrix, Tensor};
use exl3_fixtures as fixtures;
use exl3_oracle::{Rounding, Rows, drafter, linear, model};

use crate::{assert_close, rows};

const EXACT: Rounding = Rounding::EXACT;

#[test]
fn the_drafter_alone_gives_the_results_of_deepseeks_code() {
    let (weights, reference) = (fixtures::tiny_with_drafter(), fixtures::open("drafter-results.safetensors"));
    let drafter = weights.drafter.as_ref().unwrap();
    let features = drafter::features(drafter, &rows(&reference, "taps"), EXACT);
    let context = drafter::context_rows(drafter, &features, 0, EXACT);
    let ids = |name: &str| reference.tensor(name).unwrap().to_vec::<u32>();
    for p in [2, 5, 127, 128, 129, 200, 257, 300] {
        let check = |name: &str, actual: &Rows| {
            let expected = rows(&reference, &format!("p{p}.{name}")).values().to_vec();
            assert_close(&format!("{name} at {p}"), actual, &Rows::new(actual.width(), expected), 2e-5);
        };
        check("mu", &features.select([p - 1]));
        let context: Vec<Rows> = context.iter().map(|rows| rows.select(0..p)).collect();
        context.iter().enumerate().for_each(|(s, rows)| check(&format!("mtp.{s}.row"), &rows.select([p - 1])));

        let chain = ids(&format!("p{p}.ids"));
        let block = drafter::block(&weights, drafter, &context, (chain[0], p), EXACT, &mut ());
        check("z", &block.z);
        check("base_logits", &block.base_logits);
        let proposal = drafter::propose(drafter, &block, chain[0], EXACT, |_, logits| model::greedy(logits));
        assert_eq!(proposal.tokens, chain[1..], "at {p}");
        check("confidence", &proposal.confidence);
        if p == 300 {
            let chain = ids("forced.ids");
            let forced = drafter::propose(drafter, &block, chain[0], EXACT, |i, _| chain[i + 1]);
            assert_close("forced logits", &forced.logits, &rows(&reference, "forced.logits"), 2e-5);
        }
    }
}

#[test]
fn trunk_and_drafter_together_give_the_results_of_deepseeks_code() {
    let (weights, reference) = (fixtures::tiny_with_drafter(), fixtures::open("drafter-results.safetensors"));
    let (drafter, case) = (weights.drafter.as_ref().unwrap(), &fixtures::cases()[0]);
    let tokens = [case.prompt_ids.as_slice(), &case.greedy_ids].concat();
    let features = drafter::features(drafter, &drafter::taps(&weights, drafter, &tokens, EXACT, &mut ()), EXACT);
    for (entry, p) in (case.prompt_ids.len()..).step_by(5).take(4).enumerate() {
        let context = drafter::context_rows(drafter, &features.select(0..p), 0, EXACT);
        let block = drafter::block(&weights, drafter, &context, (tokens[p], p), EXACT, &mut ());
        assert_close(
            &format!("z at {p}"),
            &block.z,
            &rows(&reference, "case0.z").select(5 * entry..5 * entry + 5),
            2e-5,
        );
    }
}

#[test]
fn mxfp4_has_the_low_half_of_a_byte_first_and_a_scale_for_each_32_inputs() {
    let bytes = [0x10, 0x32, 0x54, 0x76, 0x98, 0xBA, 0xDC, 0xFE].repeat(8);
    let matrix = Matrix::Mxfp4 {
        weight: Tensor::new("weight", Dtype::I8, [2, 32], bytes),
        scale: Tensor::new("scale", Dtype::F8E8M0, [2, 2], vec![127, 128, 125, 130]),
    };
    let dense = linear::dense(&Linear { name: String::new(), inputs: 64, outputs: 2, matrix, bias: None });
    let magnitudes = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0];
    for (block, scale) in dense.values().chunks(32).zip([1.0, 2.0, 0.25, 8.0]) {
        assert_eq!(block, [magnitudes.map(|it| it * scale), magnitudes.map(|it| -it * scale)].concat().repeat(2));
    }
}
