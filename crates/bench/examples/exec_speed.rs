//! `lab exec` against the cpu device, on the same kernels: processor time on one core, with the checks off and on.
//!
//! ```sh
//! cargo build --release && cargo run --release -p exl3-bench --example exec_speed -- target/release/lab
//! ```

use std::{env, error::Error, fs, process::Command};

use exl3_checkpoint::random::{Format, Random};
use exl3_device::{Device, Kernel, Launch, Options, Source, Target};
use exl3_engine::context::{Context, View};
use exl3_engine::ops::linear::Linears;
use half::f16;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const SIZE: usize = 256;
const WIDTH: usize = 1024;
const ROWS: [usize; 2] = [1, 16];
/// The kernel counts processor time in hundredths of a second.
const MIN_TICKS: u64 = 50;
/// The quickest counts, since other work on the machine only ever adds time.
const BATCHES: usize = 5;

fn main() -> Result<()> {
    let (arguments, own) = (Vec::from_iter(env::args().skip(1)), env::current_exe()?);
    let lab = match arguments.as_slice() {
        [device, mode] => {
            return measure(if device == "cpu" { Target::Cpu } else { Target::Cuda(0) }, mode == "checked");
        }
        [lab] => lab,
        _ => return Err("give the path of the lab binary".into()),
    };
    println!("ms of processor time: a {SIZE}³ SGEMM, then a 3-bit {WIDTH} × {WIDTH} layer on {ROWS:?} rows");
    for (mode, options) in [("unchecked", &["exec", "--no-checks"][..]), ("checked", &["exec"])] {
        let on_cpu = Command::new(&own).args(["cpu", mode]).status()?;
        let simulated = Command::new(lab).args(options).arg("--").arg(&own).args(["cuda", mode]).status()?;
        if !on_cpu.success() || !simulated.success() {
            return Err("a run failed".into());
        }
    }
    Ok(())
}

fn measure(target: Target, checked: bool) -> Result<()> {
    let on_cpu = target == Target::Cpu;
    let options = || Options { checks: checked && on_cpu, threads: 1, plain_launches: true, ..Options::default() };
    let device = Device::open(target, Source::new([("sgemm.cu".into(), include_str!("sgemm.cu").into())]), options())?;
    let mut random = Random::new(1);
    let (a, c) =
        (device.upload(&Vec::from_iter((0..SIZE * SIZE).map(|_| random.normal())))?, device.alloc::<f32>(SIZE * SIZE)?);
    let params = [a.ptr().address(), a.ptr().address(), c.ptr().address(), SIZE as u64];
    let launch = Launch { grid: [SIZE as u32 / 16, SIZE as u32 / 16, 1], block: 256, shared_bytes: 0 };
    let mut times = vec![time(&device, || Ok(device.launch(&Kernel::new("sgemm.cu", "sgemm"), launch, &params)?))?];

    let device = Device::open(target, exl3_engine::kernel_source(), options())?;
    let layer = Linears::load(&device, &[&random.linear("w", WIDTH, WIDTH, Format::Exl3 { bits: 3.0, marker: None })])?;
    for rows in ROWS {
        let input = device.upload(&Vec::from_iter((0..rows * WIDTH).map(|_| f16::from_f32(random.normal()))))?;
        let context = Context::new(&device)?;
        times.push(time(&device, || {
            Ok(layer.forward::<f16>(&context, View::new(input.ptr(), WIDTH), rows).map(drop)?)
        })?);
    }
    println!(
        "{:<10} {:<9} {times:7.1?}",
        if on_cpu { "cpu device" } else { "lab exec" },
        if checked { "checked" } else { "unchecked" }
    );
    Ok(())
}

fn time(device: &Device, work: impl Fn() -> Result<()>) -> Result<f64> {
    let once = || work().and_then(|()| Ok(device.synchronize()?));
    once()?;
    (0..BATCHES).try_fold(f64::INFINITY, |best, _| {
        let (start, mut runs) = (ticks()?, 0);
        while ticks()? - start < MIN_TICKS {
            once()?;
            runs += 1;
        }
        Ok(best.min(10.0 * (ticks()? - start) as f64 / f64::from(runs)))
    })
}

/// Of this process and its children, of which the simulator is one.
fn ticks() -> Result<u64> {
    let children = fs::read_to_string("/proc/thread-self/children")?;
    let mut total = 0;
    for process in children.split_whitespace().chain(["self"]) {
        let status = fs::read_to_string(format!("/proc/{process}/stat"))?;
        for field in status.rsplit(')').next().unwrap_or_default().split_whitespace().skip(11).take(2) {
            total += field.parse::<u64>()?;
        }
    }
    Ok(total)
}
