//! `production-path`: what the scheduler's steps launch and copy, from the device's own record.
//!
//! It is also the one gate in which the cpu device checks kernels as they follow one another, in the arena and in graphs,
//! on a cache of which only what production writes is written.

use std::ops::ControlFlow;
use std::sync::{Arc, Mutex, PoisonError};

use exl3_checkpoint::random::{Format, Random};
use exl3_checkpoint::{Marker, Weights};
use exl3_device::{LogEntry, Matmul, Source};
use exl3_engine::context::Tuning;
use exl3_engine::observer::{Observation, Stage, Values};
use exl3_engine::{End, Engine, Request};
use exl3_record::Reason;

use super::{formats, generate, load, small_config, tokens, tuning};
use crate::harness::{Case, Exam, Gate, Result, Setup, require};

pub const GATE: Gate = Gate {
    name: "production-path",
    about: "The scheduler runs the paged kernels a row at a time, moves no weight, and leaves no kernel dead",
    files: super::EVERY_FILE,
    launches: global_functions,
    whole_model: true,
    checks: true,
    cases,
};

const IN_EVERY_STEP: [&str; 7] =
    ["attention", "compress", "remember", "index_scores", "top_k", "moe_fused_gemm", "moe_fused_activate"];
/// A step's row, page number and token take under 64 bytes. The smallest matrix takes 4,096.
const MOST_BYTES_A_SEQUENCE: usize = 128;
const STEPS: usize = 4;

fn cases(_: &Setup) -> Result<Vec<Case>> {
    Ok(vec![
        Case::new("experts-take-the-fused-arm", fused_arm),
        Case::new("rounds-with-a-drafter", super::drafting::production::rounds),
        Case::new("decode-alone", |exam| decode(exam, &[100])),
        Case::new("decode-in-a-batch", |exam| decode(exam, &[127, 3])),
        Case::new("padded-passes-share-a-graph", padded_passes),
        Case::new("long-steps-expand-their-weights", expanded_steps),
    ])
}

/// In the format that the operations' gates use most, whose kernels are already compiled with the checks.
fn weights(exam: &Exam) -> Weights {
    Random::new(exam.seed).weights(&small_config(), &formats(Format::Exl3 { bits: 3.0, marker: Some(Marker::Mcg) }))
}

/// The name of every `__global__` function.
fn global_functions(source: &Source) -> Vec<String> {
    let mut names = Vec::new();
    for text in source.files().values() {
        let lines: Vec<&str> = text.lines().map(|line| line.split("//").next().unwrap_or_default()).collect();
        for declaration in lines.join("\n").split("__global__").skip(1) {
            let before_brackets = declaration.split('(');
            let words = before_brackets
                .filter_map(|text| text.split(|c: char| c.is_whitespace() || c == ')').rfind(|it| !it.is_empty()));
            names.extend(words.take(2).find(|&word| word != "__launch_bounds__").map(String::from));
        }
    }
    names
}

/// Both arms may be launched and find no job, so this reads the plan that the device made.
fn fused_arm(exam: &mut Exam) -> Result<()> {
    let weights = weights(exam);
    let (mut engine, arms) = (load(exam, &weights, 4)?, Arc::new(Mutex::new(Vec::new())));
    let shared = arms.clone();
    engine.set_observer(Some(Arc::new(Mutex::new(move |observation: Observation| {
        if let (Stage::Slots, Values::Integers(slots)) = (observation.stage, &observation.values) {
            let arms = slots.chunks(observation.width).map(|slot| slot[1]);
            shared.lock().unwrap_or_else(PoisonError::into_inner).extend(arms);
        }
    }))));
    generate(&mut engine, &[Request::new(&tokens(exam, &weights.config, 2), 2)], |_| {})?;
    let arms = arms.lock().unwrap_or_else(PoisonError::into_inner);
    let unfused = arms.iter().filter(|&&arm| arm != 0).count();
    require(unfused == 0, Reason::NotLaunched, || {
        format!("{unfused} of {} slots took the per-expert arm", arms.len())
    })?;
    // The decode step's one token has no plan, and `decode-alone` sees which arm that launches.
    exam.same("slots", &[arms.len()], &[2 * weights.layers.len() * (weights.config.num_experts_per_tok + 1)])
}

/// Submits a random prompt of each length and steps to their end, as the server does. Returns each step's log.
fn serve(exam: &mut Exam, engine: &mut Engine, lengths: &[usize], max_tokens: usize) -> Result<Vec<Vec<LogEntry>>> {
    for &length in lengths {
        engine.submit(&Request::new(&tokens(exam, engine.config(), length), max_tokens))?;
    }
    exam.take_log();
    let mut logs = Vec::new();
    while !engine.is_idle() {
        for (_, output) in engine.step(|_, _| ControlFlow::Continue(()))? {
            if let End::Failed(error) = output.end {
                return Err(error.into());
            }
        }
        logs.push(exam.take_log());
    }
    Ok(logs)
}

fn decode(exam: &mut Exam, lengths: &[usize]) -> Result<()> {
    let mut engine = load(exam, &weights(exam), 512)?;
    let logs = serve(exam, &mut engine, lengths, 1 + STEPS)?;
    exam.same("steps", &[logs.len()], &[1 + STEPS])?;
    logs[1..].iter().try_for_each(|log| check_decode_step(exam, log, lengths.len()))
}

/// As on a card with cuBLASLt, from fewer rows on.
fn expanded_steps(exam: &mut Exam) -> Result<()> {
    const ROWS: usize = 8;
    let mut engine = load(exam, &weights(exam), ROWS)?;
    engine.set_tuning(Tuning { expanding_rows: ROWS, ..tuning(exam) });
    let multiplies = |log: &Vec<LogEntry>| {
        log.iter().any(|event| matches!(event, LogEntry::Launch { kernel, .. } if *kernel == Matmul::kernel()))
    };
    let logs = serve(exam, &mut engine, &[ROWS], 2)?;
    exam.same("which steps expand", &Vec::from_iter(logs.iter().map(multiplies)), &[true, false])
}

/// Batches of 9, 10 and 11 rows are one shape, and only the first may allocate.
fn padded_passes(exam: &mut Exam) -> Result<()> {
    let mut engine = load(exam, &weights(exam), 512)?;
    serve(exam, &mut engine, &[5, 4], 1)?;
    for lengths in [&[8, 2][..], &[1, 7, 3]] {
        let log = serve(exam, &mut engine, lengths, 1)?.concat();
        let is_new =
            |event: &&LogEntry| matches!(event, LogEntry::Alloc { .. } | LogEntry::Launch { replayed: false, .. });
        exam.same("allocations, and launches outside a graph", &[log.iter().filter(is_new).count()], &[0])?;
    }
    Ok(())
}

fn check_decode_step(exam: &mut Exam, log: &[LogEntry], sequences: usize) -> Result<()> {
    let grids = |function: &str| -> Vec<[u32; 3]> {
        let grid = |event: &LogEntry| match event {
            LogEntry::Launch { kernel, grid, .. } if kernel.function() == function => Some(*grid),
            _ => None,
        };
        log.iter().filter_map(grid).collect()
    };
    for function in IN_EVERY_STEP {
        require(!grids(function).is_empty(), Reason::NotLaunched, || {
            format!("a decode step did not launch {function}")
        })?;
    }
    require(grids("moe_per_expert_gemm").is_empty(), Reason::NotLaunched, || {
        "a decode step launched the per-expert arm".to_owned()
    })?;
    let rows: u32 = grids("embed").iter().map(|grid| grid[0]).sum();
    exam.same("rows in a decode step", &[rows as usize], &[sequences])?;

    let bytes = |event: &LogEntry| {
        if let LogEntry::Upload { bytes } | LogEntry::Download { bytes } = event { *bytes } else { 0 }
    };
    let moved: usize = log.iter().map(bytes).sum();
    require(moved <= MOST_BYTES_A_SEQUENCE * sequences, Reason::Numeric, || {
        format!("{moved} bytes crossed the bus in a decode step of {sequences} sequences")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn global_functions_are_found_past_bounds_and_not_in_comments() {
        let text = "// __global__ void gone(Args a);\n__global__ void plain (Args a) { call(a); }\n\
                    template <int N>\n__global__ void __launch_bounds__(32 * N, 2)\nbounded(const Args a) {}";
        assert_eq!(global_functions(&Source::new([("a.cu".into(), text.into())])), ["plain", "bounded"]);
    }
}
