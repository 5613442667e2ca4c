//! Our engine as the subject of stream mixing, and its embedding, which is only a copy.

use exl3_checkpoint::Dtype;
use exl3_checkpoint::random::Random;
use exl3_engine::ops::embed::Embedding;
use exl3_engine::ops::hyper::{HyperConnection, MIXING, Residual, STREAMS};
use exl3_engine::step::Row;
use exl3_oracle::Rows;
use rand::Rng;

use super::problem::Mix;
use super::scenario::Scenario;
use crate::harness::values::{normal_f32, stacked, upload_f32};
use crate::harness::{Exam, Result};
use crate::operations::sequences::Batch;
use crate::problem::{self, Arithmetic, Problem};

pub fn embed(exam: &mut Exam, dtype: Dtype, hidden: usize, vocabulary: usize, rows: usize) -> Result<()> {
    let table = Random::new(exam.seed).floats("embed", dtype, &[vocabulary, hidden], 0.0, 1.0);
    let others = std::iter::repeat_with(|| exam.rng.random_range(0..vocabulary as u32));
    let tokens: Vec<u32> = [vocabulary as u32 - 1, 0, 0].into_iter().chain(others).take(rows).collect();
    let row_of = |&token: &u32| Rows::from_tensor(&table.rows(token as usize..token as usize + 1));
    let expected = stacked(hidden, tokens.iter().map(row_of));

    let batch = Batch::of_rows(&exam.device, Row::run(0, 5, &tokens).collect())?;
    let (context, embedding) = (exam.context(1)?, Embedding::load(&exam.device, &table)?);
    let streams = Rows::widen(STREAMS * hidden, &embedding.forward(&context, &batch.step())?.read()?);
    exam.compare_exactly("streams", &streams, &Rows::join(&vec![expected; STREAMS]));
    Ok(())
}

pub fn examine(exam: &mut Exam, scenario: Scenario, mix: &Mix) -> Result<()> {
    let Scenario { hidden, rows, .. } = scenario;
    let (device, context) = (exam.device.clone(), exam.context(scenario.multiprocessors)?);
    let mixing = match &mix.update {
        Some(update) => update.mixing.clone(),
        None => normal_f32(&mut exam.rng, rows, MIXING, 0.5),
    };
    exam.keep("streams", &mix.streams);
    exam.keep("mixing", &mixing);
    mix.update.iter().for_each(|update| exam.keep("update", &update.y));

    let (streams_buffer, mixing_buffer) = (upload_f32(&device, &mix.streams)?, upload_f32(&device, &mixing)?);
    let update = mix.update.as_ref().map(|update| upload_f32(&device, &update.y)).transpose()?;
    let wanted = scenario.wanted.map(|wanted| device.upload(wanted)).transpose()?;
    let update_ptr = update.as_ref().map(|update| update.ptr());
    let residual = Residual { rows, streams: streams_buffer.ptr(), mixing: mixing_buffer.ptr(), update: update_ptr };
    let connection = HyperConnection::load(&device, &mix.mixer, &mix.norm, &mix.config())?;
    let x = connection.forward(&context, residual, wanted.as_ref().map(|it| (it.ptr(), it.len())))?.read()?;

    // Both are updated in place, and must stay as they were where they are no output.
    let mut actual = Vec::new();
    for (label, is_output, buffer, before) in [
        ("streams", mix.update.is_some(), &streams_buffer, &mix.streams),
        ("mixing", !mix.is_head(), &mixing_buffer, &mixing),
    ] {
        let after = Rows::widen(before.width(), &buffer.read()?);
        if is_output { actual.push(after) } else { exam.compare_exactly(label, &after, before) }
    }
    actual.push(Rows::widen(hidden, &x));
    let mut expected = problem::expect(Arithmetic::ENGINE, |arithmetic| mix.answer(arithmetic, &actual));
    if let (Some(wanted), Some(x)) = (scenario.wanted, expected.last_mut()) {
        *x = x.map(|rows| rows.select(wanted.iter().map(|&row| row as usize)));
    }
    exam.judge(mix, &actual, &expected)
}
