//! Prefill and decoding of a whole model, by the wall clock.

use std::time::Instant;

use exl3_checkpoint::random::Random;
use exl3_checkpoint::{Config, Weights};
use exl3_engine::cache::PAGE_TOKENS;
use exl3_engine::{Draft, Engine, Feed, Result, Sequence, Settings};

use crate::row::Work;
use crate::timing::{kernel_times, median};
use crate::{Bench, Row};

/// Enough to compile the kernels and to capture the graph.
pub(crate) const WARM_UP_STEPS: usize = 3;

/// Feeds each sequence its tokens, and returns what each predicts.
fn feed(engine: &mut Engine, sequences: &[Sequence], tokens: &[Vec<u32>]) -> Result<Vec<Vec<u32>>> {
    let feeds: Vec<Feed> =
        sequences.iter().zip(tokens).map(|(&sequence, tokens)| Feed::new(sequence, tokens)).collect();
    Ok(engine.feed(&feeds)?.into_iter().map(|prediction| vec![prediction.token]).collect())
}

/// How many distinct experts `rows` take, if each routes by itself.
pub(crate) fn experts_visited(config: &Config, rows: usize) -> usize {
    let experts = config.n_routed_experts as f64;
    (experts * (1.0 - (1.0 - config.num_experts_per_tok as f64 / experts).powf(rows as f64))).round() as usize
}

/// The least that a step of `rows` reads, for `sequences` that each hold `context` tokens.
pub(crate) fn step_bytes(engine: &Engine, rows: usize, sequences: usize, context: usize) -> usize {
    let (config, model) = (engine.config(), engine.model());
    let layer_bytes = |(layer, &ratio): (&exl3_engine::model::Layer, &usize)| {
        let entries = context.checked_div(ratio).unwrap_or(0);
        let (attended, scanned) = if ratio == 4 { (entries.min(config.index_topk), entries) } else { (entries, 0) };
        let state = (context.min(config.sliding_window) + attended) * config.head_dim + scanned * config.index_head_dim;
        let mixers = layer.before_attention.weight_bytes() + layer.before_experts.weight_bytes();
        let ffn = layer.ffn.router.weight_bytes() + layer.ffn.experts.weight_bytes(experts_visited(config, rows));
        mixers + layer.attention.weight_bytes() + ffn + 2 * state * sequences
    };
    model.layers.iter().zip(&config.compress_ratios).map(layer_bytes).sum::<usize>() + model.head.weight_bytes()
}

impl Bench {
    /// For each (sequences, context): the median of `prefills` prefills of random tokens, then of `steps` decode steps.
    pub fn generation(
        &self,
        weights: &Weights,
        chunk: Option<usize>,
        runs: &[(usize, usize)],
        (prefills, steps): (usize, usize),
        mut report: impl FnMut(Row),
    ) -> Result<()> {
        let mut settings = Settings::default();
        settings.draft = Draft::Off;
        settings.chunk = chunk.unwrap_or(settings.chunk);
        let tokens = |&(sequences, context): &(usize, usize)| {
            sequences * (context + steps + WARM_UP_STEPS + 1).next_multiple_of(PAGE_TOKENS)
        };
        settings.context = runs.iter().map(tokens).max().unwrap_or(1);
        settings.sequences = runs.iter().map(|&(sequences, _)| sequences).max().unwrap_or(1);
        let mut engine = Engine::from_weights(&self.device, weights, &settings, |_, _| {})?;
        let mut random = Random::new(3);
        for &(count, context) in runs {
            // No prompt comes twice, so nothing of one can be reused.
            let mut generate =
                |context, steps| self.generate(&mut engine, &mut random, count, context, steps, settings.chunk);
            // The first pass only warms up, on a prompt long enough to reach every kernel.
            generate(context.min(2 * settings.chunk), 1)?;
            let mut rows: Vec<Row> =
                (1..prefills).map(|_| generate(context, 1).map(|[row, _]| row)).collect::<Result<_>>()?;
            let [prefill, decode] = generate(context, steps)?;
            rows.push(prefill);
            let runs_tokens_per_second = rows.iter().map(|row| row.tokens_per_second).collect();
            rows.sort_by(|a, b| a.microseconds.total_cmp(&b.microseconds));
            report(Row { runs_tokens_per_second, ..rows.swap_remove(prefills / 2) });
            report(decode);
        }
        Ok(())
    }

    fn generate(
        &self,
        engine: &mut Engine,
        random: &mut Random,
        count: usize,
        context: usize,
        steps: usize,
        chunk: usize,
    ) -> Result<[Row; 2]> {
        let vocabulary = engine.config().vocab_size;
        let sequences: Vec<Sequence> = (0..count).map(|_| engine.begin()).collect::<Result<_>>()?;
        let mut prompts = |length: usize| -> Vec<Vec<u32>> {
            (0..count).map(|_| (0..length).map(|_| random.below(vocabulary) as u32).collect()).collect()
        };

        // The last chunk is timed kernel by kernel, which costs a little of the prefill's speed.
        let last = (chunk / count).clamp(1, context);
        let (early, mut tokens) = (prompts(context - last), prompts(last));
        let started = Instant::now();
        if context > last {
            feed(engine, &sequences, &early)?;
        }
        let mut advance = |engine: &mut Engine| feed(engine, &sequences, &tokens).map(|next| tokens = next);
        let prefill_kernels = kernel_times(&self.device, 1, || advance(engine))?;
        let prefill_seconds = started.elapsed().as_secs_f64() * last as f64 / context as f64;

        let mut times = Vec::new();
        for _ in 0..WARM_UP_STEPS + steps {
            let started = Instant::now();
            advance(engine)?;
            times.push(started.elapsed().as_secs_f64());
        }
        let decode_kernels = kernel_times(&self.device, 1, || advance(engine))?;
        sequences.iter().try_for_each(|&sequence| engine.end(sequence))?;

        let work = |kind, rows| {
            let name = format!("{kind}, {count} × {context} tokens");
            Work { kind, name, rows, context: Some(context), bytes: step_bytes(engine, rows, count, context) }
        };
        let prefill = self.row(work("prefill", last * count), prefill_seconds, prefill_kernels);
        Ok([prefill, self.row(work("decode", count), median(times.split_off(WARM_UP_STEPS)), decode_kernels)])
    }
}
