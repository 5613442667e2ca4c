//! `router`: which experts a token takes, and their weights.

use exl3_checkpoint::random::{Format, Random};
use exl3_checkpoint::{Choice, Dtype, Moe, Tensor};
use exl3_engine::context::{Context, View};
use exl3_engine::ops::router::{Router, Routing};
use exl3_engine::step::{Row, Step};
use exl3_oracle::{Rounding, Rows, linear, moe};
use half::f16;
use rand::Rng;

use super::gemm::SPLIT;
use crate::harness::values::{normal, upload_f16, upload_f32};
use crate::harness::{Case, Expected, Gate, Result, Setup, Trial};

pub const ROUTER: Gate = Gate {
    name: "router",
    about: "The chosen experts and their weights against the oracle, by score and by hash table",
    files: &["router.cu"],
    launches: |_| vec!["route".into()],
    whole_model: false,
    checks: true,
    cases,
};

const TOKENS: usize = 9;
const VOCABULARY: usize = 70_000;

fn cases(setup: &Setup) -> Result<Vec<Case>> {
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
        Case::new("ties", ties),
        Case::new("close-scores", close_scores),
        Case::new("hash-table", hash_table),
        from_input("from-the-input", 256, 40, 7),
    ];
    if setup.full_size {
        cases.extend([1, 128].map(|tokens| from_input(&format!("v4-flash-{tokens}"), 4096, 256, tokens).gpu_only()));
    }
    Ok(cases)
}

/// A block with no experts behind its router.
fn router(seed: u64, hidden: usize, experts: usize, top_k: usize, choice: Choice) -> Moe {
    let gate = Random::new(seed).linear("gate", hidden, experts, Format::Dense(Dtype::Bf16));
    Moe { gate, choice, experts: Vec::new(), shared: None, top_k, routed_scale: 2.5, swiglu_limit: 0.0 }
}

fn bias(seed: u64, experts: usize, [mean, deviation]: [f32; 2]) -> Choice {
    Choice::Bias(Random::new(!seed).floats("gate.bias", Dtype::F32, &[experts], mean, deviation))
}

/// `logits` and `biases` are each a mean and a deviation.
fn by_score(name: &str, experts: usize, top_k: usize, logits: [f32; 2], biases: [f32; 2]) -> Case {
    Case::new(name, move |trial| {
        let moe = router(trial.seed, 128, experts, top_k, bias(trial.seed, experts, biases));
        let values = Random::new(trial.rng.random()).floats("", Dtype::F32, &[TOKENS, experts], logits[0], logits[1]);
        from_logits(trial, &moe, &Rows::from_tensor(&values)).map(drop)
    })
}

/// Three distinct scores among 100 experts. Equal scores are equal in any arithmetic, so the lowest ids must win.
fn ties(trial: &mut Trial) -> Result<()> {
    let moe = router(trial.seed, 128, 100, 6, bias(trial.seed, 100, [0.25, 0.0]));
    let logits = Rows::new(100, (0..TOKENS * 100).map(|_| trial.rng.random_range(0..3).into()).collect());
    let mut chosen = from_logits(trial, &moe, &logits)?;
    let mut expected = moe::choose(&moe, &moe::affinities(&logits), &[]).chosen;
    chosen.iter_mut().chain(&mut expected).for_each(|ids| ids.sort_unstable());
    trial.same("ids", &chosen, &expected)
}

/// Scores that fp16 cannot tell apart, with the best last.
fn close_scores(trial: &mut Trial) -> Result<()> {
    let moe = router(trial.seed, 128, 300, 6, bias(trial.seed, 300, [0.0, 0.0]));
    let logits = Rows::new(300, (0..TOKENS * 300).map(|index| 1.0 + index as f64 / 16384.0).collect());
    from_logits(trial, &moe, &logits).map(drop)
}

/// Token ids past 16 bits, expert ids past 8, and an expert named twice.
fn hash_table(trial: &mut Trial) -> Result<()> {
    let mut ids: Vec<i64> = (0..VOCABULARY * 3).map(|_| trial.rng.random_range(0..384)).collect();
    ids[..3].copy_from_slice(&[383, 257, 383]);
    let table = Tensor::new("gate.tid2eid", Dtype::I64, [VOCABULARY, 3], bytemuck::cast_slice(&ids).to_vec());
    let logits = normal(&mut trial.rng, TOKENS, 384, 2.0);
    from_logits(trial, &router(trial.seed, 128, 384, 3, Choice::Hash(table)), &logits).map(drop)
}

fn from_input(name: &str, hidden: usize, experts: usize, tokens: usize) -> Case {
    let body = move |trial: &mut Trial| {
        let moe = router(trial.seed, hidden, experts, 6, bias(trial.seed, experts, [0.0, 0.2]));
        let x = normal(&mut trial.rng, tokens, hidden, 2.0);
        let (input, context) = (upload_f16(&trial.device, &x)?, SPLIT.context(trial)?);
        Routed::from_input(trial, &context, &moe, &x, View::new(input.ptr(), hidden))?.compare_weights(trial, &moe)
    };
    Case::new(name, body).launching(["linear", "route"])
}

fn from_logits(trial: &mut Trial, moe: &Moe, logits: &Rows) -> Result<Vec<Vec<usize>>> {
    trial.keep("logits", logits);
    let (on_device, context) = (upload_f32(&trial.device, logits)?, trial.context(1)?);
    let choose = |router: &Router, step: &Step| router.choose(&context, step, on_device.ptr());
    let routed = Routed::checked(trial, moe, Expected::new(|_| logits.clone()), choose)?;
    routed.compare_weights(trial, moe)?;
    Ok(routed.chosen)
}

pub fn oracle_weights(moe: &Moe, logits: &Rows, chosen: &[Vec<usize>]) -> Rows {
    moe::expert_weights(moe, &moe::affinities(logits), chosen)
}

/// The engine's routing, whose choices are right or within rounding of a tie.
pub struct Routed {
    pub routing: Routing,
    pub chosen: Vec<Vec<usize>>,
    /// The oracle's.
    pub logits: Rows,
}

impl Routed {
    pub fn from_input(trial: &mut Trial, context: &Context, moe: &Moe, x: &Rows, input: View<f16>) -> Result<Self> {
        trial.keep("input", x);
        let logits = Expected::new(|rounding: Rounding| linear::apply(&moe.gate, x, rounding));
        Self::checked(trial, moe, logits, |router, step| router.forward(context, step, input))
    }

    fn checked(
        trial: &mut Trial,
        moe: &Moe,
        logits: Expected,
        route: impl Fn(&Router, &Step) -> exl3_engine::Result<Routing>,
    ) -> Result<Self> {
        let vocabulary = if let Choice::Hash(table) = &moe.choice { table.shape()[0] as u32 } else { 1 };
        let others = std::iter::repeat_with(|| trial.rng.random_range(0..vocabulary));
        let tokens: Vec<u32> = [vocabulary - 1, 0].into_iter().chain(others).take(logits.exact.count()).collect();
        let rows: Vec<Row> = Row::run(0, 5, &tokens).collect();
        let (on_device, router) = (trial.device.upload(&rows)?, Router::load(&trial.device, moe)?);
        let routing = route(&router, &Step::new(&rows, on_device.ptr()))?;

        let ids: Vec<usize> = routing.ids.read()?.into_iter().map(|id| id as usize).collect();
        let chosen: Vec<_> = ids.chunks(moe.top_k).map(<[usize]>::to_vec).collect();
        let select = |logits: &Rows| moe::choose(moe, &moe::affinities(logits), &tokens);
        trial.near_tie("experts", &select(&logits.exact), &select(&logits.rounded), &chosen)?;
        Ok(Self { routing, chosen, logits: logits.exact })
    }

    /// Nothing between the logits and the weights is stored in fp16, so the tolerance is the least there is.
    fn compare_weights(&self, trial: &mut Trial, moe: &Moe) -> Result<()> {
        let expected = Expected::new(|_| oracle_weights(moe, &self.logits, &self.chosen));
        trial.compare("weights", &Rows::widen(moe.top_k, &self.routing.weights.read()?), &expected);
        Ok(())
    }
}
