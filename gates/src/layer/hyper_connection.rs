//! `hyper-connection`: the embedding, and the mixing of the four streams around a sub-layer and before the head.

use exl3_checkpoint::random::Random;
use exl3_checkpoint::{Config, Dtype, Mixer, Tensor};
use exl3_engine::ops::embed::Embedding;
use exl3_engine::ops::hyper::{HyperConnection, MIXING, Residual, STREAMS};
use exl3_engine::step::Row;
use exl3_oracle::{Rows, hyper, norm};

use super::memory::normal_f32;
use super::sequences::Batch;
use crate::harness::values::upload_f32;
use crate::harness::{Case, Expected, Gate, Result, Setup, Trial};

pub const GATE: Gate = Gate {
    name: "hyper-connection",
    about: "The embedding, and the mixing of the residual streams",
    files: &["embed.cu", "hyper.cu"],
    launches: |_| {
        ["hyper_project", "hyper_collapse", "embed<bf16>", "embed<f16>", "embed<float>"].map(String::from).into()
    },
    whole_model: false,
    checks: true,
    cases,
};

#[derive(Clone, Copy)]
struct Shape {
    hidden: usize,
    rows: usize,
    multiprocessors: usize,
    /// Whether a sub-layer's output waits to be merged.
    has_update: bool,
    /// The rows that the head collapses; `None` before a sub-layer.
    wanted: Option<&'static [u32]>,
    magnitude: f64,
    is_saturated: bool,
    sinkhorn_rounds: usize,
    mix_epsilon: f64,
}

const USUAL: Shape = Shape {
    hidden: 160,
    rows: 3,
    multiprocessors: 132,
    has_update: true,
    wanted: None,
    magnitude: 1.0,
    is_saturated: false,
    sinkhorn_rounds: 20,
    mix_epsilon: 1e-6,
};

fn cases(setup: &Setup) -> Result<Vec<Case>> {
    let case = |name: &str, shape: Shape| Case::new(name, move |trial| mix(trial, shape));
    let embedding = |dtype: Dtype, hidden, vocabulary| {
        let name = format!("embedding-{dtype:?}-{hidden}").to_lowercase();
        Case::new(name, move |trial| embed(trial, dtype, hidden, vocabulary))
    };
    let mut cases = vec![
        case("one-row-a-block", USUAL),
        case("several-rows-a-block", Shape { rows: 7, multiprocessors: 1, ..USUAL }),
        case("first-sub-layer", Shape { hidden: 32, has_update: false, ..USUAL }),
        case("head", Shape { rows: 5, wanted: Some(&[1, 4]), ..USUAL }),
        case("two-rounds-large-epsilon", Shape { sinkhorn_rounds: 2, mix_epsilon: 0.01, ..USUAL }),
        case("saturated-mixes", Shape { is_saturated: true, ..USUAL }),
        case("streams-near-epsilon", Shape { magnitude: 3e-4, ..USUAL }),
        case("streams-past-65504", Shape { magnitude: 1e5, ..USUAL }),
        case("wider-than-256-threads", Shape { hidden: 1056, rows: 2, multiprocessors: 1, ..USUAL }),
        case("wider-than-1024-threads", Shape { hidden: 4128, rows: 1, ..USUAL }),
    ];
    cases.extend(Dtype::FLOATS.map(|dtype| embedding(dtype, 288, 300)));
    if setup.full_size {
        cases.extend([
            case("v4-flash-decode", Shape { hidden: 4096, rows: 1, ..USUAL }).gpu_only(),
            case("v4-flash-prefill", Shape { hidden: 4096, rows: 140, ..USUAL }).gpu_only(),
            case("v4-flash-head", Shape { hidden: 4096, rows: 20, wanted: Some(&[6, 19]), ..USUAL }).gpu_only(),
            embedding(Dtype::Bf16, 4096, 1000).gpu_only(),
        ]);
    }
    Ok(cases)
}

fn embed(trial: &mut Trial, dtype: Dtype, hidden: usize, vocabulary: usize) -> Result<()> {
    let table = Random::new(trial.seed).floats("embed", dtype, &[vocabulary, hidden], 0.0, 1.0);
    let tokens = [vocabulary as u32 - 1, 0, 257, 257, 3];
    let expected = Rows::from_tensor(&table).select(tokens.map(|token| token as usize));

    let batch = Batch::of_rows(&trial.device, Row::run(0, 5, &tokens).collect())?;
    let (context, embedding) = (trial.context(1)?, Embedding::load(&trial.device, &table)?);
    let streams = Rows::widen(STREAMS * hidden, &embedding.forward(&context, &batch.step())?.read()?);
    trial.compare_exactly("streams", &streams, &Rows::join(&vec![expected; STREAMS]));
    Ok(())
}

/// Takes one of pre, post and C to each end of its activation, where a plain exponential overflows.
fn saturate(mixer: &mut Mixer) {
    let mut base = mixer.base.to_f32();
    for (mix, logit) in [(0, -100.0), (3, 100.0), (5, 100.0), (6, -100.0), (9, 100.0), (19, -100.0)] {
        base[mix] = logit;
    }
    mixer.base = Tensor::from_f32("base", Dtype::F32, [base.len()], &base);
}

fn mix(trial: &mut Trial, shape: Shape) -> Result<()> {
    let Shape { hidden, rows, magnitude, .. } = shape;
    let config = Config {
        hidden_size: hidden,
        hc_sinkhorn_iters: shape.sinkhorn_rounds,
        hc_eps: shape.mix_epsilon,
        ..Config::v4_flash()
    };
    let mut random = Random::new(trial.seed);
    let mut mixer = if shape.wanted.is_some() { random.head_mixer(&config) } else { random.mixer("hc", &config) };
    if shape.is_saturated {
        saturate(&mut mixer);
    }
    let weight = random.norm("norm", hidden);
    let streams = Rows::join(&[1.0, 4.0, 0.25, 2.0].map(|it| normal_f32(&mut trial.rng, rows, hidden, it * magnitude)));
    let update = normal_f32(&mut trial.rng, rows, hidden, 2.0 * magnitude);
    let mixing = normal_f32(&mut trial.rng, rows, MIXING, 0.5);
    trial.keep("streams", &streams);
    trial.keep("update", &update);
    trial.keep("mixing", &mixing);

    let (device, context) = (trial.device.clone(), trial.context(shape.multiprocessors)?);
    let [streams_buffer, update_buffer, mixing_buffer] =
        [upload_f32(&device, &streams)?, upload_f32(&device, &update)?, upload_f32(&device, &mixing)?];
    let wanted = shape.wanted.map(|wanted| device.upload(wanted)).transpose()?;
    let residual = Residual {
        rows,
        streams: streams_buffer.ptr(),
        mixing: mixing_buffer.ptr(),
        update: shape.has_update.then(|| update_buffer.ptr()),
    };
    let connection = HyperConnection::load(&device, &mixer, &weight, &config)?;
    let input = connection.forward(&context, residual, wanted.as_ref().map(|it| (it.ptr(), it.len())))?.read()?;

    let merged = match shape.has_update {
        true => hyper::merge(&mixing.columns(0..STREAMS), &mixing.columns(STREAMS..MIXING), &streams, &update),
        false => streams,
    };
    let (collapsed, next_mixing) = match shape.wanted {
        Some(wanted) => {
            (hyper::collapse_for_head(&config, &mixer, &merged.select(wanted.iter().map(|&row| row as usize))), mixing)
        }
        None => {
            let split = hyper::split(&config, &mixer, &merged);
            (split.collapsed, Rows::join(&[split.post, split.comb]))
        }
    };
    let normed = norm::weighted(collapsed, &weight, config.rms_norm_eps);
    let merged = Expected::new(|_| merged.clone());
    trial.compare("merged streams", &Rows::widen(STREAMS * hidden, &streams_buffer.read()?), &merged);
    trial.compare("post and C", &Rows::widen(MIXING, &mixing_buffer.read()?), &Expected::new(|_| next_mixing.clone()));
    trial.compare("input", &Rows::widen(hidden, &input), &Expected::new(|rounding| rounding.rows(normed.clone())));
    Ok(())
}
