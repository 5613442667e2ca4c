//! `rope`: the norms and rotary positions of queries and keys, in the two launches that a layer makes.

use exl3_checkpoint::Config;
use exl3_checkpoint::random::Random;
use exl3_engine::ops::attend::HEAD_WIDTH;
use exl3_engine::ops::indexer::INDEX_WIDTH;
use exl3_engine::ops::normalize::{Norm, Vectors, normalize_rotate};
use exl3_engine::ops::rope::Rope;
use exl3_engine::step::Row;
use exl3_oracle::{Rotary, Rows, attention, norm};
use half::f16;

use super::memory::{Dirt, Float, Padded, normal_f32};
use super::sequences::{Batch, FAR};
use crate::harness::values::{normal, stacked};
use crate::harness::{Case, Expected, Gate, Result, Setup, Trial};

pub const GATE: Gate = Gate {
    name: "rope",
    about: "Norms and rotary positions, with both tables, to position 393,216",
    files: &["normalize.cu"],
    launches: |_| ["normalize_rotate<float>", "normalize_rotate<f16>"].map(String::from).into(),
    whole_model: false,
    checks: true,
    cases,
};

const POSITIONS: [usize; 8] = [0, 1, 127, 2051, 65_535, 65_536, FAR - 1, FAR];

#[derive(Clone, Copy)]
struct Inputs {
    /// Chooses the table: 0 is plain, and any other has its own base and YaRN.
    ratio: usize,
    magnitude: f64,
    dirt: Dirt,
}

fn cases(setup: &Setup) -> Result<Vec<Case>> {
    let plain = Inputs { ratio: 0, magnitude: 1.0, dirt: Dirt::Nan };
    let yarn = Inputs { ratio: 4, dirt: Dirt::Large, ..plain };
    let keys = |name: &str, inputs, rank| Case::new(name, move |trial| keys(trial, inputs, rank));
    let queries = |name: &str, inputs, heads| Case::new(name, move |trial| queries(trial, inputs, heads));
    let mut cases = vec![
        keys("keys-plain", plain, 36),
        keys("keys-yarn", yarn, 644),
        keys("keys-near-epsilon", Inputs { magnitude: 1e-3, ..yarn }, 128),
        keys("keys-past-65504", Inputs { magnitude: 1e5, ..plain }, 128),
        queries("queries-plain", plain, [2, 0]),
        queries("queries-yarn", yarn, [3, 4]),
        // Three more than the warps in a block.
        queries("queries-11-vectors", plain, [2, 9]),
        queries("queries-squares-past-65504", Inputs { ratio: 128, magnitude: 3000.0, ..plain }, [5, 0]),
    ];
    if setup.full_size {
        cases.push(keys("v4-flash-keys", yarn, 1024).gpu_only());
        cases.push(queries("v4-flash-queries", yarn, [64, 64]).gpu_only());
    }
    Ok(cases)
}

impl Inputs {
    fn config(self) -> Config {
        Config::v4_flash().with_layers(&[self.ratio])
    }

    /// Each row is a sequence's next token, at one of the positions.
    fn launch<T: Float>(self, trial: &Trial, runs: [Vectors<T>; 2]) -> Result<()> {
        let rows = POSITIONS.iter().enumerate().flat_map(|(sequence, &position)| Row::run(sequence, position, &[0]));
        let (batch, config) = (Batch::of_rows(&trial.device, rows.collect())?, self.config());
        let rope = Rope::load(&trial.device, &config, self.ratio > 0)?;
        normalize_rotate(&trial.context(1)?, &batch.step(), &rope, config.rms_norm_eps as f32, runs)?;
        Ok(trial.device.synchronize()?)
    }
}

fn at_positions(rows: &Rows, oracle: impl Fn(Rows, usize) -> Rows) -> Rows {
    stacked(rows.width(), POSITIONS.iter().enumerate().map(|(row, &position)| oracle(rows.select([row]), position)))
}

/// From f32: the query's latent, which is not rotated, and the window key.
fn keys(trial: &mut Trial, inputs: Inputs, rank: usize) -> Result<()> {
    let (device, config, mut random) = (trial.device.clone(), inputs.config(), Random::new(trial.seed));
    let (q_norm, kv_norm) = (random.norm("q_norm", rank), random.norm("kv_norm", HEAD_WIDTH));
    let projected = normal_f32(&mut trial.rng, POSITIONS.len(), rank + HEAD_WIDTH, inputs.magnitude);
    trial.keep("projected", &projected);

    let input = Padded::<f32>::upload(&device, &projected, inputs.dirt)?;
    let output = |width| Padded::<f16>::unwritten(&device, POSITIONS.len(), width, inputs.dirt);
    let (latent, keys) = (output(rank)?, output(HEAD_WIDTH)?);
    let weights = [device.upload(&q_norm.to_f32())?, device.upload(&kv_norm.to_f32())?];
    let runs = [(0, &latent, &weights[0], false), (rank, &keys, &weights[1], true)];
    let runs = runs.map(|(column, output, weight, is_rotated)| Vectors {
        input: input.view().from_column(column),
        output: output.view(),
        width: weight.len(),
        count: 1,
        norm: Norm::Weighted(weight.ptr()),
        is_rotated,
    });
    inputs.launch(trial, runs)?;

    let normed = norm::weighted(projected.columns(0..rank), &q_norm, config.rms_norm_eps);
    trial.compare("latent", &latent.read()?, &Expected::new(|rounding| rounding.rows(normed.clone())));
    let (rotary, projected) = (Rotary::for_layer(&config, 0), projected.columns(rank..rank + HEAD_WIDTH));
    let expected = Expected::new(|rounding| {
        at_positions(&projected, |row, at| attention::window_keys(&config, &rotary, &kv_norm, row, at, rounding))
    });
    trial.compare("keys", &keys.read()?, &expected);
    Ok(())
}

/// In place, in fp16: attention's heads, and the indexer's, which have no norm.
fn queries(trial: &mut Trial, inputs: Inputs, [heads, index_heads]: [usize; 2]) -> Result<()> {
    let (config, own) = (inputs.config(), 0..heads * HEAD_WIDTH);
    let indexers = own.end..own.end + index_heads * INDEX_WIDTH;
    let projected = normal(&mut trial.rng, POSITIONS.len(), indexers.end, inputs.magnitude);
    trial.keep("projected", &projected);

    let buffer = Padded::<f16>::upload(&trial.device, &projected, inputs.dirt)?;
    let runs = [(0, HEAD_WIDTH, heads, Norm::Plain), (own.end, INDEX_WIDTH, index_heads, Norm::Off)];
    let runs = runs.map(|(column, width, count, norm)| {
        let view = buffer.view().from_column(column);
        Vectors { input: view, output: view, width, count, norm, is_rotated: true }
    });
    inputs.launch(trial, runs)?;

    let (actual, rotary) = (buffer.read()?, Rotary::for_layer(&config, 0));
    let expected = Expected::new(|rounding| {
        at_positions(&projected.columns(own.clone()), |row, at| attention::queries(&config, &rotary, row, at, rounding))
    });
    trial.compare("queries", &actual.columns(own), &expected);
    if index_heads > 0 {
        let turned = projected.columns(indexers.clone());
        let turned = turned.map_rows(|row, heads| rotary.rotate(heads, INDEX_WIDTH, POSITIONS[row] as i64));
        let expected = Expected::new(|rounding| rounding.rows(turned.clone()));
        trial.compare("indexer's queries", &actual.columns(indexers), &expected);
    }
    Ok(())
}
