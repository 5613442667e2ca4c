//! The cpu device's speed: weights a second through a quantized product, and the cost of a launch.

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use exl3_device::{Device, Kernel, Launch, Options, Source, Target};

const K: usize = 2048;
const N: usize = 1024;

fn cpu_device(criterion: &mut Criterion) {
    let files = [("gemm.cu", include_str!("gemm.cu")), ("ptx.cuh", include_str!("../../../engine/kernels/ptx.cuh"))];
    let source = Source::new(files.map(|(name, text)| (name.into(), text.into())));
    let mut group = criterion.benchmark_group("cpu device");
    for (mode, checks, threads) in [("one core", false, 1), ("all cores", false, 0), ("checked", true, 1)] {
        let device =
            Device::open(Target::Cpu, source.clone(), Options { checks, threads, ..Options::default() }).unwrap();
        let x = device.upload(&vec![0x3c00u16; 16 * K]).unwrap();
        let words: Vec<_> = (0..(K * N / 8) as u32).map(|index| index.wrapping_mul(0x9e37_79b9)).collect();
        let (weights, out) = (device.upload(&words).unwrap(), device.alloc::<f32>(16 * N).unwrap());
        let params = [x.ptr().address(), weights.ptr().address(), out.ptr().address(), (N << 32 | K) as u64];
        let launch = Launch { grid: [N as u32 / 128, 1, 1], block: 256, shared_bytes: 0 };
        // Throughput counts weights for the one, and threads for the other.
        for (name, elements) in [("gemm", K * N), ("empty", 2 * N)] {
            let kernel = Kernel::new("gemm.cu", name);
            device.prepare(std::slice::from_ref(&kernel)).unwrap();
            group.throughput(Throughput::Elements(elements as u64));
            group.bench_function(format!("{name}, {mode}"), |b| {
                b.iter(|| device.launch(&kernel, launch, &params).unwrap())
            });
        }
    }
    group.finish();
}

criterion_group!(benches, cpu_device);
criterion_main!(benches);
