//! `lab cases`.

use anyhow::Context;
use exl3_gates::outside::{CaseOptions, Written, write_cases};
use serde_json::json;

use crate::cli::Shared;
use crate::output::Printout;

/// Write one operation's cases as safetensors, for your own implementation to answer
#[derive(clap::Args)]
#[command(after_help = "DIR/cases.json lists the cases, and DIR/NAME.safetensors holds each one's inputs.\n\n\
    Example:\n  lab cases moe-fused -o cases --activations bf16 --bits 3 --codebook mcg\n  \
    your-adapter cases outputs\n  lab judge cases outputs")]
pub struct Args {
    #[command(flatten)]
    options: CaseOptions,
}

pub fn run(Args { options }: Args, shared: &Shared) -> anyhow::Result<Printout> {
    options.check()?;
    let folder = shared.out.as_deref().context("give the folder to write with -o DIR")?;
    let Written { cases, left_out } = write_cases(&options, folder)?;
    let mut text = format!("Wrote {cases} cases of {} to {}.\n", options.gate, folder.display());
    text.extend(left_out.iter().map(|(why, names)| format!("Left out {}: {why}.\n", names.len())));
    let folder = folder.to_string_lossy();
    Ok(Printout::new(text, json!({"gate": options.gate, "folder": folder, "cases": cases, "left_out": left_out})))
}
