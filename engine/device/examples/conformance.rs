//! Compares the CPU twins with a GPU: `cargo run -p exl3-device --example conformance -- [auto|cpu|cuda[:N]]`.

use exl3_device::{Result, Source, conformance, doctor};
use std::process::ExitCode;

fn check() -> Result<bool> {
    let target = std::env::args().nth(1).as_deref().unwrap_or("auto").parse()?;
    for finding in doctor().findings {
        println!("{}: {}", finding.what, finding.found.unwrap_or_else(|why| why));
    }
    let source = Source::new([("ptx.cuh".into(), include_str!("../../kernels/ptx.cuh").into())]);
    let report = conformance(&source, target)?;
    println!("{report}");
    Ok(report.passed())
}

fn main() -> ExitCode {
    match check().inspect_err(|error| eprintln!("error: {error}")) {
        Ok(true) => ExitCode::SUCCESS,
        _ => ExitCode::FAILURE,
    }
}
