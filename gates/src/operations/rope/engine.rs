//! Our engine as the subject of norms and rotary positions. One launch takes both of a case's problems.

use exl3_checkpoint::Config;
use exl3_engine::ops::indexer::INDEX_WIDTH;
use exl3_engine::ops::normalize::{Norm, Vectors, normalize_rotate};
use exl3_engine::ops::rope::Rope;
use exl3_engine::step::Row;
use exl3_oracle::Rows;
use half::f16;

use super::problem::Heads;
use super::scenario::Scenario;
use crate::harness::{Exam, Result};
use crate::operations::memory::{Float, Padded};
use crate::operations::sequences::Batch;
use crate::problem::{self, Arithmetic, Problem};

pub fn examine_keys(exam: &mut Exam, scenario: Scenario, problems: &[Heads]) -> Result<()> {
    let (device, poison) = (exam.device.clone(), scenario.poison);
    let input = Padded::<f32>::upload(&device, &side_by_side(exam, problems), poison)?;
    let on_device = |heads: &Heads| -> Result<_> {
        let weight: Vec<f32> = heads.weight.iter().flat_map(|weight| weight.to_f32()).collect();
        Ok((Padded::<f16>::unwritten(&device, heads.x.count(), heads.x.width(), poison)?, device.upload(&weight)?))
    };
    let (latent, keys) = (on_device(&problems[0])?, on_device(&problems[1])?);
    let vectors = [(0, &latent, false), (problems[0].x.width(), &keys, true)];
    let vectors = vectors.map(|(column, (output, weight), is_rotated)| Vectors {
        input: input.view().from_column(column),
        output: output.view(),
        width: weight.len(),
        count: 1,
        norm: Norm::Weighted(weight.ptr()),
        is_rotated,
    });
    launch(exam, scenario, vectors)?;
    compare(exam, "latent", &problems[0], &latent.0.read()?);
    compare(exam, "keys", &problems[1], &keys.0.read()?);
    Ok(())
}

/// In place.
pub fn examine_queries(exam: &mut Exam, scenario: Scenario, problems: &[Heads]) -> Result<()> {
    let projected = side_by_side(exam, problems);
    let buffer = Padded::<f16>::upload(&exam.device, &projected, scenario.poison)?;
    let parts = [0..problems[0].x.width(), problems[0].x.width()..projected.width()];
    let vectors = [(&parts[0], problems[0].parameters.head_dim, Norm::Plain), (&parts[1], INDEX_WIDTH, Norm::Off)];
    let vectors = vectors.map(|(columns, width, norm)| {
        let view = buffer.view().from_column(columns.start);
        Vectors { input: view, output: view, width, count: columns.len() / width, norm, is_rotated: true }
    });
    launch(exam, scenario, vectors)?;
    let actual = buffer.read()?;
    for ((heads, columns), label) in problems.iter().zip(parts).zip(["queries", "indexer's queries"]) {
        compare(exam, label, heads, &actual.columns(columns));
    }
    Ok(())
}

fn side_by_side(exam: &mut Exam, problems: &[Heads]) -> Rows {
    let projected = Rows::join(&problems.iter().map(|heads| heads.x.clone()).collect::<Vec<_>>());
    exam.keep("projected", &projected);
    projected
}

/// Each row is the next token of a sequence of its own.
fn launch<T: Float>(exam: &Exam, scenario: Scenario, vectors: [Vectors<T>; 2]) -> Result<()> {
    let rows =
        scenario.positions.iter().enumerate().flat_map(|(sequence, &position)| Row::run(sequence, position, &[0]));
    let (batch, config) = (Batch::of_rows(&exam.device, rows.collect())?, Config::v4_flash());
    let rope = Rope::load(&exam.device, &config, scenario.is_compressed)?;
    normalize_rotate(&exam.context(1)?, &batch.step(), &rope, config.rms_norm_eps as f32, vectors)?;
    Ok(exam.device.synchronize()?)
}

fn compare(exam: &mut Exam, label: &str, heads: &Heads, actual: &Rows) {
    exam.compare(label, actual, &problem::expect(Arithmetic::ENGINE, |arithmetic| heads.answer(arithmetic, &[]))[0]);
}
