//! The fixtures' six prompts through the real binary, against the true endings and the reference's logits.

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, ensure};
use exl3_checkpoint::Checkpoint;
use exl3_fixtures::Case;
use serde_json::Value;
use xshell::{Shell, cmd};

/// Of the median row of logits, by relative RMS.
const TOLERANCE: f64 = 1e-3;

/// Run every prompt of tiny-cases.json on tiny and on tiny-sliced
#[derive(clap::Args)]
pub struct Args {
    #[arg(long, default_value = "auto")]
    device: String,
    /// The binary to run [default: build one with --release]
    #[arg(long, value_name = "PATH")]
    lab: Option<PathBuf>,
}

pub fn run(sh: &Shell, Args { device, lab }: Args) -> anyhow::Result<()> {
    let lab = match lab {
        Some(given) => given.canonicalize().with_context(|| format!("--lab {}", given.display()))?,
        None => {
            cmd!(sh, "cargo build --release --package exl3-lab --target-dir target").run()?;
            sh.current_dir().join("target/release/lab")
        }
    };
    let scratch = sh.create_temp_dir()?;
    let (sliced, logits) = (scratch.path().join("tiny-sliced"), scratch.path().join("logits.safetensors"));
    exl3_fixtures::write_tiny_sliced(&sliced, 4);

    println!("checkpoint   case  tokens  ending  median row  worst row  seconds  (--device {device})");
    let mut failures = 0;
    for (name, folder) in [("tiny", exl3_fixtures::path("tiny")), ("tiny-sliced", sliced)] {
        let reference = exl3_fixtures::open(&format!("{name}-logits.safetensors"));
        for (index, case) in exl3_fixtures::cases().iter().enumerate() {
            let (prompt, clock) = (&case.prompt, Instant::now());
            let flags = ["--device", &device, "--max-tokens", "32", "--json"];
            let ran = cmd!(sh, "{lab} run {folder} --prompt {prompt} --logits {logits} {flags...}");
            let ran = ran.quiet().ignore_status().output()?;
            let seconds = clock.elapsed().as_secs_f64();
            ensure!(ran.status.success(), "{name}, case {index}: {}", String::from_utf8_lossy(&ran.stderr));

            let is_true = has_true_ending(&serde_json::from_slice::<Value>(&ran.stdout)?["outputs"][0], case);
            let errors = row_errors(&logits, &reference, index)?;
            let (median, worst) = (errors[errors.len() / 2], errors[errors.len() - 1]);
            failures += usize::from(!(is_true && median <= TOLERANCE && worst.is_finite()));
            let (tokens, ending) = (case.prompt_ids.len(), if is_true { "true" } else { "WRONG" });
            println!("{name:12} {index:4} {tokens:7}  {ending:6} {median:11.1e} {worst:10.1e} {seconds:8.1}");
        }
    }
    ensure!(failures == 0, "{failures} cases have a wrong ending, or a median row past {TOLERANCE:e}");
    Ok(())
}

fn has_true_ending(output: &Value, case: &Case) -> bool {
    output["text"] == case.truth && output["end"] == "eos" && output["prompt_tokens"] == case.prompt_ids.len()
}

/// The relative RMS error of each row that both have, smallest first.
fn row_errors(file: &Path, reference: &Checkpoint, case: usize) -> anyhow::Result<Vec<f64>> {
    let (actual, expected) =
        (Checkpoint::open(file)?.tensor("logits")?, reference.tensor(&format!("case{case}.logits"))?);
    let width = expected.shape()[1];
    let error = |(actual, expected): (&[f32], &[f32])| {
        let squares: f64 = actual.iter().zip(expected).map(|(a, e)| f64::from(a - e).powi(2)).sum();
        (squares / expected.iter().map(|&e| f64::from(e).powi(2)).sum::<f64>()).sqrt().abs()
    };
    let mut errors: Vec<f64> = actual.to_f32().chunks(width).zip(expected.to_f32().chunks(width)).map(error).collect();
    errors.sort_by(f64::total_cmp);
    Ok(errors)
}
