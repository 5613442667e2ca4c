//! Our engine as the subject of the indexer. One step takes all the spans. A row that can take every entry is not
//! scored, and of equal scores the lowest entry must win.

use exl3_engine::cache::PAGE_TOKENS;
use exl3_engine::ops::indexer::{INDEX_WIDTH, Indexer};
use exl3_oracle::{Rows, Selection};
use half::f16;

use super::problem::Search;
use super::scenario::{RATIO, Scenario};
use crate::harness::values::stacked;
use crate::harness::{Exam, Result};
use crate::operations::memory::{Padded, Poison};
use crate::operations::sequences::{Batch, KvCacheShape, Pages, Span};
use crate::problem::Arithmetic;

pub fn examine(exam: &mut Exam, scenario: Scenario, spans: &[Span], searches: &[Search]) -> Result<()> {
    let Scenario { heads, top_k, place, poison, .. } = scenario;
    let (device, shape) = (exam.device.clone(), KvCacheShape { ratio: RATIO, width: INDEX_WIDTH, place, poison });
    let pages = Pages::new(exam, shape, spans.iter().map(|(sequence, positions)| (*sequence, 0..positions.end)))?;
    for ((sequence, positions), search) in spans.iter().zip(searches) {
        let (per_page, keys) = (PAGE_TOKENS / RATIO, &search.keys.values()[..positions.end / RATIO * INDEX_WIDTH]);
        for (page, values) in keys.chunks(per_page * INDEX_WIDTH).enumerate() {
            pages.write(*sequence, page * per_page, values)?;
        }
        exam.keep(&format!("keys.{sequence}"), &search.keys);
    }
    let queries = stacked(heads * INDEX_WIDTH, searches.iter().map(|search| search.queries.clone()));
    let weights = stacked(heads, searches.iter().map(|search| search.weights.clone()));
    exam.keep("queries", &queries);
    exam.keep("weights", &weights);

    let (batch, mut context) = (Batch::new(&device, spans)?, exam.context(scenario.multiprocessors)?);
    let (step, operation) = (batch.step(), Indexer { heads, top_k });
    context.tuning.score_bytes = scenario.batch * step.horizon / RATIO * size_of::<f32>();
    let queries = Padded::<f16>::upload(&device, &queries, poison)?;
    let weights = Padded::<f32>::upload(&device, &weights, poison)?;
    let alarms = Padded::<f16>::unwritten(&device, step.count, 1, Poison::Large)?;
    let chosen = operation.forward(&context, &step, queries.view(), weights.view(), pages.kv_cache(), alarms.view())?;
    let alarmed: Vec<bool> = alarms.read()?.values().iter().map(|alarm| alarm.is_nan()).collect();
    let rows = || searches.iter().flat_map(|search| (0..search.queries.count()).map(move |row| (search, row)));
    let overflowed: Vec<bool> =
        rows().map(|(search, row)| search.visible(row) > top_k && overflows(search, row)).collect();
    exam.same("whether each row reports an overflow", &alarmed, &overflowed)?;
    let chosen = chosen.map(|chosen| chosen.read()).transpose()?;
    let scores = operation.score(&context, &step, queries.view(), weights.view(), pages.kv_cache())?.values;
    let (pitch, scores) = (scores.view().pitch, scores.read()?);

    let (mut actual, mut scored, mut choices) = (Vec::new(), Vec::new(), Vec::new());
    for (index, (search, row)) in rows().enumerate().filter(|&(index, _)| !overflowed[index]) {
        let visible = search.visible(row);
        let mut best: Vec<usize> = (0..visible).collect();
        if visible > top_k {
            let own: Vec<f64> = scores[index * pitch..][..visible].iter().map(|&score| score.into()).collect();
            scored.push((search, row));
            actual.extend(&own);
            best = Selection::top(vec![own], top_k).chosen.remove(0);
            best.sort_unstable();
        }
        let taken: Vec<usize> = match &chosen {
            Some(chosen) => chosen[index * top_k..][..best.len()].iter().map(|&entry| entry as usize).collect(),
            None => (0..visible).collect(),
        };
        choices.push((index, taken, best));
    }
    if !actual.is_empty() {
        let actual = Rows::new(actual.len(), actual);
        let expected = exam.expect_in("scores", Arithmetic::ENGINE, |arithmetic| {
            Rows::new(actual.width(), scored.iter().flat_map(|(search, row)| search.scores(*row, arithmetic)).collect())
        });
        exam.record(expected.compare_finely("scores", &actual), &actual, &expected.exact);
    }
    for (index, taken, best) in &choices {
        exam.same(&format!("the entries of row {index}"), taken, best)?;
    }
    Ok(())
}

fn overflows(search: &Search, row: usize) -> bool {
    let seen = &search.keys.values()[..search.visible(row) * INDEX_WIDTH];
    !search.queries.row(row).iter().chain(seen).all(|value| value.is_finite())
}
