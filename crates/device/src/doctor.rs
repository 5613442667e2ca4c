//! What this machine has of the things that the devices need.

use crate::{Device, Error, Info, Kernel, Kind, Launch, Options, Result, Source, Target, cache, cpu, cuda};

const TEST_FILE: &str = "doctor.cu";
const TEST_KERNEL: &str = "struct Args { unsigned* squares; };
__global__ void square(const Args args) { args.squares[threadIdx.x] = threadIdx.x * threadIdx.x; }";
const TEST_THREADS: u32 = 32;

#[derive(Clone, Debug)]
pub struct Finding {
    pub what: &'static str,
    /// What was found and where; or why not, and what to do about it.
    pub found: Result<String, String>,
}

#[derive(Clone, Debug)]
pub struct Doctor {
    /// The C++ compiler, the driver, each GPU, NVRTC, cuBLASLt, the cache, and a test kernel on each device that has its parts.
    pub findings: Vec<Finding>,
    pub gpus: Vec<Info>,
    /// The device that `auto` chooses, if the test kernel ran there.
    pub default: Option<Kind>,
}

pub fn doctor() -> Doctor {
    let finding = |what, found: Result<String>| Finding { what, found: found.map_err(|error| error.to_string()) };
    let compiler = cpu::describe_compiler();
    let has_compiler = compiler.is_ok();
    let mut findings = vec![finding("C++ compiler", compiler), finding("CUDA driver", cuda::describe_driver())];
    let mut gpus = Vec::new();
    for (ordinal, gpu) in cuda::gpus().into_iter().enumerate() {
        gpus.extend(gpu.clone());
        let describe = |gpu: Info| {
            let arch = gpu.arch.unwrap_or_default();
            let memory = if gpu.shares_host_memory { ", shares the host's memory" } else { "" };
            format!("cuda:{ordinal} {}, sm_{arch}, {} multiprocessors{memory}", gpu.name, gpu.multiprocessors)
        };
        findings.push(finding("GPU", gpu.map(describe)));
    }
    findings.push(finding("NVRTC", cuda::describe_nvrtc()));
    findings.extend(cuda::describe_cublaslt().map(|found| finding("cuBLASLt", found)));
    let describe = |dir: &std::path::Path| format!("{}, kept to about {} MiB", dir.display(), cache::MAX_BYTES >> 20);
    findings.push(finding("kernel cache", cache::dir().map(describe)));
    let mut default = None;
    // `auto` prefers the later one, whether or not its kernels run.
    for (what, target, has_parts) in
        [("cpu kernel", Target::Cpu, has_compiler), ("cuda kernel", Target::Cuda(0), cuda::usable())]
    {
        if has_parts {
            let ran = run_test_kernel(target);
            default = ran.as_ref().ok().copied();
            findings.push(finding(what, ran.map(|_| "compiled, loaded and ran".into())));
        }
    }
    Doctor { findings, gpus, default }
}

fn run_test_kernel(target: Target) -> Result<Kind> {
    let device =
        Device::open(target, Source::new([(TEST_FILE.to_owned(), TEST_KERNEL.to_owned())]), Options::default())?;
    let squares = device.zeros::<u32>(TEST_THREADS as usize)?;
    let launch = Launch { grid: [1; 3], block: TEST_THREADS, shared_bytes: 0 };
    device.launch(&Kernel::new(TEST_FILE, "square"), launch, &squares.ptr())?;
    let is_right = squares.read()?.into_iter().eq((0..TEST_THREADS).map(|thread| thread * thread));
    is_right.then_some(device.info().kind).ok_or_else(|| Error::System("it ran, and its result is wrong".into()))
}
