//! Compiles a kernel for an architecture, with no driver, and reads what it needs of a card.

use super::nvrtc::Nvrtc;
use crate::{Kernel, Result, Source, cache, code_hash};

#[derive(Clone, Debug)]
pub struct Resources {
    /// For each thread, as are the two sizes that follow.
    pub registers: usize,
    pub local_bytes: usize,
    pub spill_bytes: usize,
    pub static_shared_bytes: usize,
    pub code_hash: u64,
    /// The kernel's mangled name in the cubin.
    pub symbol: String,
    pub cubin: Vec<u8>,
    /// The compiler's warnings and the assembler's report.
    pub log: String,
}

/// `arch` is 90 for sm_90.
pub fn compile_for(arch: u32, source: &Source, kernel: &Kernel) -> Result<Resources> {
    compile_with(Nvrtc::choose(arch, None)?, arch, source, kernel)
}

pub(super) fn compile_with(nvrtc: &Nvrtc, arch: u32, source: &Source, kernel: &Kernel) -> Result<Resources> {
    let files = source.unit(kernel)?;
    // The suffix admits `wgmma`, which no other architecture has.
    let suffix = if arch == 90 { "a" } else { "" };
    let mut flags = vec![format!("--gpu-architecture=sm_{arch}{suffix}")];
    flags.extend(
        ["--std=c++17", "--fmad=false", "-default-device", "-lineinfo", "--ptxas-options=-v"].map(String::from),
    );
    if nvrtc.version >= (12, 9) {
        // Its own cache would start the driver, and skip the assembler's report.
        flags.push("--no-cache".into());
    }
    let key = cache::key([&nvrtc.describe(), &flags.join(" "), kernel.file, &kernel.name], &files);
    let entry = cache::fetch(key, || {
        let output = nvrtc.compile(kernel, &files, &flags)?;
        Ok((output.cubin, format!("{}\n{}", output.symbol, output.log)))
    })?;
    let (symbol, log) = entry.note.split_once('\n').unwrap_or_default();
    // The cubin also holds the file's other plain kernels, each in sections that end with its name.
    let code_hash = code_hash(&entry.image, |section| match section.strip_suffix(symbol) {
        Some(kind) => matches!(kind, ".text." | ".nv.shared." | ".nv.constant2."),
        None => matches!(section, ".nv.constant3" | ".nv.global.init"),
    });
    let report = log.split("Compiling entry function '").find(|part| part.starts_with(&format!("{symbol}'")));
    let figure = |unit| number_before(report.unwrap_or_default(), unit).unwrap_or(0);
    Ok(Resources {
        registers: figure(" registers"),
        local_bytes: figure(" bytes stack frame"),
        spill_bytes: figure(" bytes spill stores"),
        static_shared_bytes: figure(" bytes smem"),
        code_hash,
        symbol: symbol.into(),
        log: log.into(),
        cubin: entry.image,
    })
}

fn number_before(report: &str, unit: &str) -> Option<usize> {
    report.split_once(unit)?.0.rsplit(' ').next()?.parse().ok()
}
