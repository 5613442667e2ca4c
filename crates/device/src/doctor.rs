//! What this machine has of the things that the devices need.

use crate::{Info, Result, cache, cpu, cuda};

#[derive(Clone, Debug)]
pub struct Finding {
    pub what: &'static str,
    /// What was found and where; or why not, and what to do about it.
    pub found: Result<String, String>,
}

#[derive(Clone, Debug)]
pub struct Doctor {
    /// The C++ compiler, the driver, each GPU, NVRTC and the cache.
    pub findings: Vec<Finding>,
    pub gpus: Vec<Info>,
    pub cpu_usable: bool,
    /// Whether `auto` chooses the first GPU.
    pub cuda_usable: bool,
}

pub fn doctor() -> Doctor {
    let finding = |what, found: Result<String>| Finding { what, found: found.map_err(|error| error.to_string()) };
    let compiler = cpu::describe_compiler();
    let cpu_usable = compiler.is_ok() && cache::dir().is_ok();
    let mut findings = vec![finding("C++ compiler", compiler), finding("CUDA driver", cuda::describe_driver())];
    let mut gpus = Vec::new();
    for (ordinal, gpu) in cuda::gpus().into_iter().enumerate() {
        gpus.extend(gpu.clone());
        let describe = |gpu: Info| {
            let arch = gpu.arch.unwrap_or_default();
            format!("cuda:{ordinal} {}, sm_{arch}, {} multiprocessors", gpu.name, gpu.multiprocessors)
        };
        findings.push(finding("GPU", gpu.map(describe)));
    }
    findings.push(finding("NVRTC", cuda::describe_nvrtc()));
    let describe = |dir: &std::path::Path| format!("{}, kept to about {} MiB", dir.display(), cache::MAX_BYTES >> 20);
    findings.push(finding("kernel cache", cache::dir().map(describe)));
    Doctor { findings, gpus, cpu_usable, cuda_usable: cuda::usable() }
}
