//! The cases of `sampler`.

use exl3_engine::ops::sample::Draw;
use exl3_engine::sampling::draw_from_top;
use exl3_engine::{Sampling, limits};
use exl3_oracle::{Rows, model, sampling};
use exl3_record::Reason;
use rand::Rng;

use super::engine::choose;
use crate::harness::values::normal_f32;
use crate::harness::{Case, Exam, Result, Setup, require};

const DRAWS: usize = 1500;
/// The ids that can be drawn, in both warps of a block, and their probabilities.
const LIKELY: [(usize, f64); 5] = [(0, 0.1), (1, 0.45), (33, 0.05), (64, 0.25), (512, 0.15)];
/// With four degrees of freedom, a right sampler exceeds this once in 10⁷ runs.
const CHI_SQUARED_LIMIT: f64 = 38.3;

pub fn cases(_: &Setup) -> Result<Vec<Case>> {
    let greedy = |vocabulary: usize| Case::new(format!("greedy-{vocabulary}"), move |exam| greedy(exam, vocabulary));
    Ok(vec![
        greedy(33),
        greedy(513),
        // One more than a block reads at once.
        greedy(16_385),
        Case::new("noise", |exam| noise(exam, 100)),
        Case::new("draws-repeat-in-any-batch", repeat),
        Case::new("top-k-and-top-p", truncated),
        Case::new("distribution", distribution),
        Case::new("noise-past-16-bits", |exam| noise(exam, 70_000)),
        Case::at_limits([limits::VOCABULARY], |name, [vocabulary]| {
            Case::new(name, move |exam| self::greedy(exam, vocabulary))
        }),
    ])
}

fn greedy(exam: &mut Exam, vocabulary: usize) -> Result<()> {
    let (last, any) = (vocabulary - 1, exam.rng.random_range(0..vocabulary));
    let (high, higher) = (-2.0, f64::from((-2f32).next_up()));
    // Every other logit is below `high`. The last id is the first thread's, so its ties lie within a thread.
    let rows: [&[(usize, f64)]; 12] = [
        &[],
        &[(last, 7.0), (any, f64::NEG_INFINITY)],
        &[(0, high), (last, high)],
        &[(last - 1, high), (last, high)],
        &[(3, high), (any, high), (last / 2, high)],
        &[(4, high), (7, higher)],
        &[(5, high), (6, higher)],
        &[(5, 2.0), (6, f64::from(2f32.next_up()))],
        &[(8, 1e30), (9, 2e30)],
        &[(any, f64::NAN)],
        &[(0, 9.0), (last, -f64::NAN)],
        &[(any, f64::INFINITY)],
    ];
    let logits = normal_f32(&mut exam.rng, rows.len(), vocabulary, 3.0).map_rows(|row, logits| {
        logits.iter_mut().for_each(|logit| *logit = f64::from(-3.0 - logit.abs() as f32));
        rows[row].iter().for_each(|&(id, logit)| logits[id] = f64::from(logit as f32));
    });
    exam.keep("logits", &logits);
    let token =
        |row: &[f64]| if row.iter().all(|&it| it < f64::INFINITY) { model::greedy(row) } else { vocabulary as u32 };
    let actual = choose(exam, &logits, &vec![Draw::at(0, Sampling::Greedy); rows.len()])?;
    exam.same("tokens", &actual, &logits.iter().map(token).collect::<Vec<_>>())
}

/// Logits that cancel the noise, but for one that is a little higher. An error in any token's noise picks another.
fn noise(exam: &mut Exam, vocabulary: usize) -> Result<()> {
    const LEAD: f64 = 1e-4;
    /// They hash to the least and to the greatest number.
    const EXTREME_STATES: [u64; 2] = [0, 0x7CC8_A11F_54FC_9D54];
    let extremes = EXTREME_STATES.map(|state| sampling::seed_for(state, 7));
    let mut rows: Vec<(u64, usize)> = extremes.into_iter().flat_map(|seed| [(seed, 7), (seed, 8)]).collect();
    rows.extend((0..8).map(|_| (exam.rng.random::<u64>(), exam.rng.random_range(0..vocabulary))));
    let temperature = |row: usize| [0.5, 3.0][row / 2 % 2];
    let logits = Rows::build(rows.len(), vocabulary, |row, logits| {
        let (seed, winner) = rows[row];
        for (token, logit) in logits.iter_mut().enumerate() {
            let lead = if token == winner { LEAD } else { 0.0 };
            *logit = f64::from(temperature(row)) * (lead - sampling::noise(seed, token));
        }
    });
    exam.keep("logits", &logits);
    let draw = |row: usize| Draw { seed: bytemuck::cast(rows[row].0), temperature: temperature(row) };
    let tokens = choose(exam, &logits, &(0..rows.len()).map(draw).collect::<Vec<_>>())?;
    exam.same("tokens", &tokens, &rows.iter().map(|&(_, winner)| winner as u32).collect::<Vec<_>>())
}

fn repeat(exam: &mut Exam) -> Result<()> {
    let logits = normal_f32(&mut exam.rng, 12, 100, 1.0);
    let sampling = |row: usize| Sampling::Seeded { temperature: (row % 3) as f32, seed: exam.seed };
    let mut draws: Vec<Draw> = (0..logits.count()).map(|row| Draw::at(row, sampling(row))).collect();
    let forwards = choose(exam, &logits, &draws)?;
    draws.reverse();
    let mut backwards = choose(exam, &logits.select((0..logits.count()).rev()), &draws)?;
    backwards.reverse();
    exam.same("tokens", &backwards, &forwards)?;
    exam.same("the token at temperature zero", &[forwards[3]], &[model::greedy(logits.row(3))])
}

/// The host draws from the top tokens what the kernel draws when no other can win.
fn truncated(exam: &mut Exam) -> Result<()> {
    const CUTS: [(usize, f32); 8] =
        [(0, 1.0), (1, 1.0), (5, 1.0), (900, 0.95), (0, 0.6), (0, 1e-9), (7, 0.7), (3, 0.99)];
    let logits = normal_f32(&mut exam.rng, 6 * CUTS.len(), 100, 1.0);
    let (cut, temperature) = (|row: usize| CUTS[row % CUTS.len()], |row: usize| [0.5, 1.0, 3.0][row % 3]);
    let draw = |row: usize| Draw::at(row, Sampling::Seeded { temperature: temperature(row), seed: exam.seed });
    let draws: Vec<Draw> = (0..logits.count()).map(draw).collect();
    let masked = Rows::build(logits.count(), logits.width(), |row, masked| {
        let ((top_k, top_p), logits) = (cut(row), logits.row(row));
        let mut ranked = Vec::from_iter(0..logits.len());
        ranked.sort_by(|&a, &b| logits[b].total_cmp(&logits[a]));
        ranked.truncate(if top_k == 0 { usize::MAX } else { top_k });
        let mass = |ids: &[usize]| ids.iter().map(|&id| (logits[id] / f64::from(temperature(row))).exp()).sum::<f64>();
        let kept = (1..=ranked.len()).find(|&count| mass(&ranked[..count]) >= f64::from(top_p) * mass(&ranked));
        masked.fill(f64::NEG_INFINITY);
        ranked[..kept.unwrap_or(ranked.len())].iter().for_each(|&id| masked[id] = logits[id]);
    });
    let on_host = |row: usize| {
        let narrowed: Vec<f32> = logits.row(row).iter().map(|&logit| logit as f32).collect();
        draw_from_top(&narrowed, draws[row], cut(row).0, cut(row).1)
    };
    let expected = choose(exam, &masked, &draws)?;
    exam.same("tokens", &Vec::from_iter((0..logits.count()).map(on_host)), &expected)
}

/// Half the draws differ by their position, and half by their seed.
fn distribution(exam: &mut Exam) -> Result<()> {
    let temperature = 2.5;
    let logits = Rows::build(DRAWS, 513, |_, logits| {
        logits.fill(f64::NEG_INFINITY);
        LIKELY.iter().for_each(|&(id, probability)| logits[id] = 40.0 + f64::from(temperature) * probability.ln());
    });
    let draw = |index: usize| {
        let (position, seed) = if index.is_multiple_of(2) { (index, 0) } else { (0, index as u64) };
        Draw::at(position, Sampling::Seeded { temperature, seed: exam.seed.wrapping_add(seed) })
    };
    let tokens = choose(exam, &logits, &(0..DRAWS).map(draw).collect::<Vec<_>>())?;
    let counts = LIKELY.map(|(id, _)| tokens.iter().filter(|&&token| token as usize == id).count());
    exam.same("draws of possible ids", &[counts.iter().sum()], &[DRAWS])?;
    let expected = LIKELY.map(|(_, probability)| probability * DRAWS as f64);
    let chi_squared: f64 = counts.iter().zip(expected).map(|(&count, it)| (count as f64 - it).powi(2) / it).sum();
    require(chi_squared < CHI_SQUARED_LIMIT, Reason::Numeric, || {
        format!("the ids were drawn {counts:?} times, against {expected:.0?}: χ² is {chi_squared:.0}")
    })
}
