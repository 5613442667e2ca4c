//! The CPU twins against plain Rust and, where there is one, against a GPU.

use crate::*;
use exl3_device::{ARCHES, compile_probes, conformance};

#[test]
fn every_twin_matches_plain_rust() {
    let report = conformance(&source(""), Target::Cpu).unwrap();
    assert!(report.passed() && report.gpu.is_none(), "{report}");
}

#[test]
fn a_twin_that_rounds_twice_is_red() {
    let mut files = source("").files().clone();
    let header = files["ptx.cuh"]
        .replace("cpu::add_to_odd(cpu::widen(a) * cpu::widen(b), ", "(cpu::widen(a) * cpu::widen(b) + ");
    files.insert("ptx.cuh".into(), header);
    let report = conformance(&Source::new(files), Target::Cpu).unwrap();
    let red: Vec<_> = report.comparisons.iter().filter(|comparison| comparison.failure.is_some()).collect();
    let uses_the_twin = |name: &str| name.starts_with("fma_f16x2") || name == "fma_in_warp";
    assert!(!red.is_empty() && red.iter().all(|comparison| uses_the_twin(&comparison.name)), "{report}");
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_every_piece_for_every_architecture() {
    for limits in ARCHES {
        assert!(compile_probes(limits.arch, &source("")).unwrap().registers > 0);
    }
}
