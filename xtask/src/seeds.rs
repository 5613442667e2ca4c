//! Runs the built-in gates' baselines under many seeds, to show that no tolerance holds by luck.

use std::ops::Range;
use std::thread;

use anyhow::{Context, Result, ensure};
use exl3_device::{Device, Kind, Options, Target};
use exl3_gates::harness::{Examiner, Gate, Report, Setup};
use exl3_record::{Measurement, Status};
use exl3_runner::in_parallel;
use xshell::Shell;

/// Run every baseline under many seeds; one that is not green is a failure
#[derive(clap::Args)]
pub struct Args {
    #[arg(long, default_value = "auto")]
    device: Target,
    #[arg(long, default_value_t = 200)]
    count: u64,
    #[arg(long, default_value_t = 0)]
    first: u64,
    /// Only these gates
    gates: Vec<String>,
}

pub fn run(_: &Shell, args: Args) -> Result<()> {
    let named = |name: &String| exl3_gates::gate(name).with_context(|| format!("there is no gate `{name}`"));
    let mut gates: Vec<&Gate> = args.gates.iter().map(named).collect::<Result<_>>()?;
    if gates.is_empty() {
        gates.extend(exl3_gates::GATES);
    }
    let (seeds, mut failures) = (args.first..args.first + args.count, 0);
    println!("{}, seeds {seeds:?}", args.device.info()?.name);
    for gate in gates {
        let cases = measure(gate, args.device, seeds.clone())?;
        for (seed, case) in cases.iter().filter(|(_, case)| case.status != Status::Green) {
            let detail = case.detail.as_deref().unwrap_or_default();
            println!("  seed {seed}, {}: {:?} at ratio {:?}: {detail}", case.name, case.status, case.ratio);
            failures += 1;
        }
        let ratios = cases.iter().filter_map(|(seed, case)| Some((case.ratio?, seed, &case.name)));
        let worst = ratios.max_by(|a, b| a.0.total_cmp(&b.0));
        let worst = worst.map(|(ratio, seed, name)| format!("; worst ratio {ratio:.3}, in {name} at seed {seed}"));
        println!("{}: {} cases{}", gate.name, cases.len(), worst.unwrap_or_default());
    }
    ensure!(failures == 0, "{failures} cases were not green");
    Ok(())
}

/// A seed for each core, or as many as a GPU has room for: a case with pages past element 2³² takes over 8 GiB.
fn jobs(device: Target) -> Result<usize> {
    let cores = thread::available_parallelism()?.get();
    if device.info()?.kind == Kind::Cpu {
        return Ok(cores);
    }
    let free = Device::open(device, exl3_engine::kernel_source(), Options::default())?.memory()?.free;
    Ok((free / (9 << 30)).clamp(1, cores))
}

fn measure(gate: &Gate, device: Target, seeds: Range<u64>) -> Result<Vec<(u64, Measurement)>> {
    let of_seed = |seed: u64| {
        let examiner = Examiner::open(gate, device, exl3_engine::kernel_source(), Setup { seed, ..Setup::default() })?;
        let mut cases = Vec::new();
        examiner.run(None, false, &mut |report| match report {
            Report::Measured(case) => cases.push((seed, *case)),
            Report::CompileFailed(log) => cases.push((seed, Measurement::not_run("compiling", log))),
            _ => {}
        })?;
        Ok(cases)
    };
    let (seeds, jobs) = (Vec::from_iter(seeds), jobs(device)?);
    // The first seed goes alone, so that each kernel is compiled once.
    let (first, rest) = seeds.split_at(seeds.len().min(1));
    let of_all = |seeds: &[u64]| in_parallel(seeds, jobs, |seed| of_seed(*seed));
    Ok([of_all(first)?.concat(), of_all(rest)?.concat()].concat())
}
