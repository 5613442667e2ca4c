//! Runs a batch of requests to their ends, by the engine or by the oracle.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::time::Instant;

use anyhow::ensure;
use exl3_checkpoint::Weights;
use exl3_engine::{End, Engine, Output, Request, Round, Sampling, Update};
use exl3_runner::Progress;

/// One prompt's continuation.
pub struct Generated {
    pub ids: Vec<u32>,
    pub logits: Vec<Vec<f32>>,
    pub rounds: Vec<Round>,
    pub end: End,
}

/// Takes a generated token, with its prompt's index. `Break` ends that prompt.
pub type OnToken<'a> = &'a mut dyn FnMut(usize, u32) -> ControlFlow<()>;

/// In tokens a second.
#[derive(Default)]
pub struct Speed {
    pub prefill: Option<f64>,
    pub decode: Option<f64>,
}

pub fn by_engine(
    engine: &mut Engine,
    requests: &[Request],
    on_token: OnToken,
) -> anyhow::Result<(Vec<Generated>, Speed)> {
    let tickets = requests.iter().map(|request| engine.submit(request)).collect::<Result<Vec<_>, _>>()?;
    let total: usize = requests.iter().map(|request| request.prompt.len()).sum();
    let (progress, mut read, mut outputs) =
        (Progress::of("Reading the prompt"), vec![0; tickets.len()], BTreeMap::new());
    let (mut speed, mut clock, mut decoded) = (Speed::default(), Instant::now(), 0);
    while !engine.is_idle() {
        let ended = engine.step(|ticket, update| {
            let index = tickets.partition_point(|&earlier| earlier < ticket);
            if let Update::Prefill { done, .. } = update {
                read[index] = done;
                progress.show(read.iter().sum(), total);
            }
            let Update::Token { id, .. } = update else { return ControlFlow::Continue(()) };
            decoded += 1;
            on_token(index, id)
        })?;
        decoded += ended.iter().filter(|(_, output)| matches!(output.end, End::Eos)).count();
        outputs.extend(ended);
        if speed.prefill.is_none() && read.iter().sum::<usize>() == total {
            (speed.prefill, clock, decoded) = (Some(total as f64 / clock.elapsed().as_secs_f64()), Instant::now(), 0);
        }
    }
    speed.decode = (decoded > 0).then(|| decoded as f64 / clock.elapsed().as_secs_f64());
    let generated = |Output { ids, logits, rounds, end, .. }| Generated { ids, logits, rounds, end };
    Ok((outputs.into_values().map(generated).collect(), speed))
}

pub fn by_oracle(
    weights: &Weights,
    requests: &[Request],
    on_token: OnToken,
) -> anyhow::Result<(Vec<Generated>, Speed)> {
    let is_greedy = requests.iter().all(|request| request.sampling == Sampling::Greedy);
    ensure!(is_greedy, "--device oracle is greedy: leave out --temperature, --seed, --top-k and --top-p");
    let (clock, mut generated, eos) = (Instant::now(), Vec::new(), weights.config.eos_token_id);
    for (index, request) in requests.iter().enumerate() {
        let (mut ids, mut logits, mut end) = (Vec::new(), Vec::new(), End::Length);
        exl3_oracle::model::generate(weights, request.prompt, request.max_tokens, |row| {
            logits.push(row.iter().map(|&logit| logit as f32).collect());
            let id = exl3_oracle::model::greedy(row);
            ids.extend((id != eos).then_some(id));
            if id != eos && on_token(index, id).is_continue() {
                return id;
            }
            end = if id == eos { End::Eos } else { End::Stopped };
            eos
        })?;
        generated.push(Generated { ids, logits, rounds: Vec::new(), end });
    }
    let steps: usize = generated.iter().map(|it| it.logits.len()).sum();
    Ok((generated, Speed { prefill: None, decode: Some(steps as f64 / clock.elapsed().as_secs_f64()) }))
}
