mod api;
mod checks;
mod twins;

use bytemuck::{Pod, Zeroable};
use exl3_device::{Buffer, Device, Kernel, Launch, Options, Ptr, Result, Source, Target};

const KERNELS: &str = include_str!("kernels.cu");
const LAUNCH: Launch = Launch { grid: [4, 1, 1], block: 64, shared_bytes: 256 };

#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
struct Params {
    input: Ptr<u32>,
    output: Ptr<u32>,
    scratch: Ptr<u32>,
    counters: Ptr<u32>,
}

impl Params {
    fn between(input: &Buffer<u32>, output: &Buffer<u32>) -> Self {
        Self { input: input.ptr(), output: output.ptr(), ..Self::default() }
    }
}

fn kernel(name: &str) -> Kernel {
    Kernel::new("kernels.cu", name)
}

fn source(kernels: &str) -> Source {
    let files = [("kernels.cu", kernels), ("ptx.cuh", include_str!("../../../../engine/kernels/ptx.cuh"))];
    Source::new(files.map(|(name, text)| (name.into(), text.into())))
}

fn edited(find: &str, replace: &str) -> String {
    assert_eq!(KERNELS.matches(find).count(), 1, "{find}");
    KERNELS.replace(find, replace)
}

fn open(kernels: &str, options: Options) -> Device {
    Device::open(Target::Cpu, source(kernels), options).unwrap()
}

fn checked() -> Options {
    Options { checks: true, poison: Some(0xff), ..Options::default() }
}

fn counting() -> Vec<u32> {
    (0..256).collect()
}

/// Runs a kernel on the numbers below 256.
fn run(device: &Device, name: &str) -> Result<Vec<u32>> {
    let (input, output) = (device.upload(&counting())?, device.alloc(256)?);
    let (scratch, counters) = (device.alloc(256)?, device.zeros(4)?);
    let params = Params { scratch: scratch.ptr(), counters: counters.ptr(), ..Params::between(&input, &output) };
    device.launch(&kernel(name), LAUNCH, &params)?;
    output.read()
}
