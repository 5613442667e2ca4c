//! Our engine as the subject of attention. One step takes all the spans, and every key that no row may see is poison.

use exl3_checkpoint::Config;
use exl3_engine::context::View;
use exl3_engine::ops::attend::{Attend, HEAD_WIDTH, Keys};
use exl3_engine::ops::rope::Rope;
use exl3_engine::step::{ROUND_ROWS, Row};
use exl3_oracle::Rows;
use half::f16;

use super::problem::Attention;
use super::scenario::{Drawn, Scenario};
use crate::harness::values::stacked;
use crate::harness::{Exam, Result};
use crate::operations::memory::Padded;
use crate::operations::sequences::{Batch, KvCacheShape, Pages, Rings, Span};
use crate::problem::Arithmetic;

pub const NARROW: &str = "attention<2>";
pub const WIDE: &str = "attention<4>";
pub const MERGE: &str = "attention_merge";

pub fn examine(exam: &mut Exam, scenario: Scenario, spans: &[Span], drawn: &[Drawn]) -> Result<()> {
    let Scenario { heads, window, ratio, place, poison, .. } = scenario;
    let (device, width) = (exam.device.clone(), heads * HEAD_WIDTH);
    let problems = || drawn.iter().map(|drawn| &drawn.problem);

    let rings = Rings::<f16>::new(&device, spans, window, HEAD_WIDTH, poison)?;
    let taken = spans.iter().zip(drawn).flat_map(|((sequence, _), drawn)| {
        drawn.numbers.iter().map(move |number| (*sequence, number * ratio..(number + 1) * ratio))
    });
    let shape = KvCacheShape { ratio, width: HEAD_WIDTH, place, poison };
    let pages = (ratio > 0).then(|| Pages::new(exam, shape, taken.chain(spans.iter().cloned()))).transpose()?;
    for ((sequence, positions), Drawn { problem, numbers }) in spans.iter().zip(drawn) {
        for back in 1..=positions.start.min(window - 1) {
            rings.write(*sequence, positions.start - back, problem.window.row(earlier_keys(problem) - back))?;
        }
        for (&number, entry) in numbers.iter().zip(problem.entries.iter()) {
            pages.iter().try_for_each(|pages| pages.write(*sequence, number, entry))?;
        }
        exam.keep(&format!("queries.{sequence}"), &problem.queries);
        exam.keep(&format!("window.{sequence}"), &problem.window);
        exam.keep(&format!("entries.{sequence}"), &problem.entries);
    }
    let new_keys = stacked(HEAD_WIDTH, problems().map(|it| it.window.select(earlier_keys(it)..it.window.count())));
    let new_keys = Padded::<f16>::upload(&device, &new_keys, poison)?;
    let queries = Padded::<f16>::upload(&device, &stacked(width, problems().map(|it| it.queries.clone())), poison)?;
    let choices = |top_k| device.upload(&drawn.iter().flat_map(|it| choices(it, top_k)).collect::<Vec<_>>());
    let chosen = scenario.top_k.map(choices).transpose()?;
    let keys = Keys {
        window: rings.with_step(new_keys.view()),
        kv_cache: pages.as_ref().map(Pages::kv_cache),
        chosen: chosen.as_ref().zip(scenario.top_k).map(|(chosen, top_k)| View::new(chosen.ptr(), top_k)),
    };

    let (context, batch) = (exam.context(scenario.multiprocessors)?, Batch::new(&device, spans)?);
    let operation = Attend::load(&device, &drawn[0].problem.sinks, window)?;
    let rope = Rope::load(&device, &Config::v4_flash(), ratio > 0)?;
    let actual = operation.forward(&context, &batch.step(), &rope, queries.view(), keys)?.read()?;

    let answer = |arithmetic| stacked(width, problems().map(|problem| problem.y(arithmetic)));
    let expected = exam.expect_in("heads", Arithmetic::ENGINE, answer);
    let actual = Rows::widen(width, &actual);
    exam.compare("heads", &actual, &expected);
    if (2..=ROUND_ROWS).contains(&actual.count()) {
        let first = Batch::of_rows(&device, vec![Row { after: 0, ..batch.rows[0] }])?;
        let alone = operation.forward(&context, &first.step(), &rope, queries.view(), keys)?.read()?;
        exam.same_alone(actual.row(0), &Rows::widen(width, &alone))?;
    }
    Ok(())
}

/// How many of the window's keys come from earlier steps.
fn earlier_keys(problem: &Attention) -> usize {
    problem.window.count() - problem.queries.count()
}

/// Each row's entries in order. A short row is filled up with the first entry that it cannot see.
fn choices(drawn: &Drawn, top_k: usize) -> impl Iterator<Item = u32> {
    drawn.problem.chosen.iter().flat_map(move |rows| {
        let mut numbers: Vec<u32> = rows.iter().map(|&row| drawn.numbers[row] as u32).collect();
        numbers.sort_unstable();
        numbers.resize(top_k, rows.len() as u32);
        numbers
    })
}
