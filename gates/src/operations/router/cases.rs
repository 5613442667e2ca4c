//! The cases of `router`.

use exl3_checkpoint::random::{Format, Random};
use exl3_checkpoint::{Choice, Dtype, Moe, Tensor};
use exl3_engine::limits;
use exl3_oracle::Rows;
use rand::Rng;

use super::engine::{examine, examine_lowered, examine_ties};
use super::problem::{Input, Routing, without_experts};
use crate::harness::values::normal;
use crate::harness::{Case, Exam, Result, Setup};
use crate::problem::Generator;

const TOKENS: usize = 9;

pub fn cases(setup: &Setup) -> Result<Vec<Case>> {
    let mut cases = vec![
        by_score("8-experts", 8, 2, [0.0, 2.0], [0.0, 0.2]),
        by_score("top-1-of-33", 33, 1, [0.0, 2.0], [0.0, 0.2]),
        by_score("every-expert", 6, 6, [0.0, 2.0], [0.0, 0.2]),
        by_score("top-32-of-216", 216, 32, [0.0, 2.0], [0.0, 0.2]),
        by_score("384-experts", 384, 6, [0.0, 2.0], [0.0, 0.2]),
        by_score("negative-scores", 40, 6, [0.0, 2.0], [-3.0, 0.5]),
        by_score("logits-near-minus-12", 40, 6, [-12.0, 1.0], [0.0, 1e-3]),
        by_score("logits-near-minus-20", 40, 6, [-21.5, 1.5], [0.0, 1e-5]),
        by_score("logits-near-minus-40", 8, 6, [-38.0, 6.0], [0.0, 0.2]),
        by_score("logits-near-minus-200", 40, 6, [-200.0, 8.0], [0.0, 0.2]),
        by_score("logits-near-minus-400", 40, 6, [-400.0, 8.0], [0.0, 0.2]),
        by_score("logits-near-100", 40, 6, [100.0, 8.0], [0.0, 0.2]),
        by_score("logits-far-apart", 12, 6, [-50.0, 80.0], [0.0, 4.0]),
        case("ties", examine_ties, ties),
        case("close-scores", examine, close_scores),
        case("best-logit-of-minus-20", examine, at_the_threshold),
        case("logits-near-minus-a-million", examine_lowered, whole_logits).engine_only(),
        case("hash-table", examine, |generator| hash_table(generator, 70_000)),
        from_input("from-the-input", 256, 40, 7),
        Case::at_limits([limits::EXPERTS, limits::EXPERTS_PER_TOKEN], |name, [experts, top_k]| {
            by_score(name, experts, top_k, [0.0, 2.0], [0.0, 0.2])
        }),
        Case::at_limits([limits::VOCABULARY], |name, [vocabulary]| {
            case(name, examine, move |generator| hash_table(generator, vocabulary))
        }),
        Case::at_limits([limits::CHUNK], |name, [rows]| {
            case(name, examine, move |generator| {
                (
                    router(4, 2, bias(generator.seed, 4, [0.0, 0.2])),
                    Input::Logits(normal(&mut generator.rng, rows, 4, 2.0)),
                )
            })
        }),
    ];
    if setup.full_size {
        cases.extend([1, 128].map(|tokens| from_input(&format!("v4-flash-{tokens}"), 4096, 256, tokens).gpu_only()));
    }
    Ok(cases)
}

fn case(
    name: &str,
    examine: fn(&mut Exam, &Routing) -> Result<()>,
    draw: impl Fn(&mut Generator) -> (Moe, Input) + Copy + 'static,
) -> Case {
    let draw = move |generator: &mut Generator| {
        let (moe, input) = draw(generator);
        vec![Routing::new(moe, input, generator)]
    };
    Case::of_problems(name, draw, move |exam, routings| examine(exam, &routings[0]))
}

fn router(experts: usize, top_k: usize, choice: Choice) -> Moe {
    Moe { choice, routed_scale: 2.5, ..without_experts(128, experts, top_k) }
}

fn bias(seed: u64, experts: usize, [mean, deviation]: [f32; 2]) -> Choice {
    Choice::Bias(Random::new(!seed).floats("gate.bias", Dtype::F32, &[experts], mean, deviation))
}

/// `logits` and `biases` are each a mean and a deviation.
fn by_score(name: &str, experts: usize, top_k: usize, logits: [f32; 2], biases: [f32; 2]) -> Case {
    case(name, examine, move |generator| {
        let values =
            Random::new(generator.rng.random()).floats("", Dtype::F32, &[TOKENS, experts], logits[0], logits[1]);
        (router(experts, top_k, bias(generator.seed, experts, biases)), Input::Logits(Rows::from_tensor(&values)))
    })
}

/// Three distinct scores among 100 experts.
fn ties(generator: &mut Generator) -> (Moe, Input) {
    let logits = Rows::new(100, (0..TOKENS * 100).map(|_| generator.rng.random_range(0..3).into()).collect());
    (router(100, 6, bias(generator.seed, 100, [0.25, 0.0])), Input::Logits(logits))
}

/// Scores that fp16 cannot tell apart, with the best last.
fn close_scores(generator: &mut Generator) -> (Moe, Input) {
    let logits = Rows::new(300, (0..TOKENS * 300).map(|index| 1.0 + index as f64 / 16384.0).collect());
    (router(300, 6, bias(generator.seed, 300, [0.0, 0.0])), Input::Logits(logits))
}

/// The best logit is the last at which softplus is not taken for the exponential, and the next is past it.
fn at_the_threshold(generator: &mut Generator) -> (Moe, Input) {
    (router(3, 2, bias(generator.seed, 3, [0.0, 0.0])), Input::Logits(Rows::new(3, vec![-30.0, -20.0, -21.0])))
}

fn whole_logits(generator: &mut Generator) -> (Moe, Input) {
    let logits = Rows::new(40, (0..TOKENS * 40).map(|_| generator.rng.random_range(-208..-200).into()).collect());
    (router(40, 6, bias(generator.seed, 40, [0.0, 0.2])), Input::Logits(logits))
}

/// Token ids past 16 bits, expert ids past 8, and an expert named twice.
fn hash_table(generator: &mut Generator, vocabulary: usize) -> (Moe, Input) {
    let mut ids: Vec<i64> = (0..vocabulary * 3).map(|_| generator.rng.random_range(0..384)).collect();
    ids[..3].copy_from_slice(&[383, 257, 383]);
    let table = Tensor::new("gate.tid2eid", Dtype::I64, [vocabulary, 3], bytemuck::cast_slice(&ids).to_vec());
    (router(384, 3, Choice::Hash(table)), Input::Logits(normal(&mut generator.rng, TOKENS, 384, 2.0)))
}

fn from_input(name: &str, hidden: usize, experts: usize, tokens: usize) -> Case {
    let draw = move |generator: &mut Generator| {
        let gate = Random::new(generator.seed).linear("gate", hidden, experts, Format::Dense(Dtype::Bf16));
        let moe = Moe { gate, ..router(experts, 6, bias(generator.seed, experts, [0.0, 0.2])) };
        (moe, Input::Hidden(normal(&mut generator.rng, tokens, hidden, 2.0)))
    };
    case(name, examine, draw).launching(["linear", "route"])
}
