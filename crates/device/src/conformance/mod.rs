//! Does the cpu device compute what a GPU computes? Compares its intrinsics with plain Rust, and then a GPU's with its.

mod probes;
mod runtime;
mod values;

use crate::{Device, Kernel, Kind, Launch, Options, Resources, Result, Source, Target, compile_for};
use probes::{Probe, Warp, Words};
use std::{array::from_fn, fmt};

const FILE: &str = "conformance-probe.cu";
const LAUNCH: Launch = Launch { grid: [8, 4, 4], block: 32, shared_bytes: 512 };
const WARPS: usize = 8 * 4 * 4;

#[derive(Clone, Debug)]
pub struct Comparison {
    pub name: String,
    /// The device under test.
    pub subject: Kind,
    /// What it was held to, or what was measured.
    pub detail: String,
    pub failure: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Conformance {
    /// The GPU's name. Without one, nothing was compared with hardware.
    pub gpu: Option<String>,
    pub comparisons: Vec<Comparison>,
}

impl Conformance {
    pub fn passed(&self) -> bool {
        self.comparisons.iter().all(|comparison| comparison.failure.is_none())
    }
}

impl fmt::Display for Conformance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Comparison { name, subject, detail, failure } in &self.comparisons {
            let status = if failure.is_some() { "RED" } else { "green" };
            writeln!(f, "{status:5} {:4} {name}: {detail}", subject.to_string())?;
            failure.iter().try_for_each(|failure| writeln!(f, "           {failure}"))?;
        }
        let red = self.comparisons.iter().filter(|comparison| comparison.failure.is_some()).count();
        write!(f, "{red} of {} red; ", self.comparisons.len())?;
        match &self.gpu {
            Some(name) => write!(f, "the GPU was {name}"),
            None => write!(f, "the comparison with a GPU did not run"),
        }
    }
}

/// Checks the `ptx.cuh` of `source` on the cpu device, and on the GPU that `target` chooses, if it chooses one.
pub fn conformance(source: &Source, target: Target) -> Result<Conformance> {
    let probes = probes::all();
    let source = with_probes(source, &probes);
    let open = |target, checks| {
        Device::open(target, source.clone(), Options { checks, poison: Some(0xff), ..Options::default() })
    };
    let gpu = Some(open(target, false)?).filter(|device| device.info().kind == Kind::Cuda);
    let (checked, unchecked) = (open(Target::Cpu, true)?, open(Target::Cpu, false)?);
    let mut comparisons = Vec::new();
    for (number, probe) in probes.iter().enumerate() {
        let draw = |lane: usize, word| probe.input.draw((number << 32 | lane << 4 | word) as u64, word);
        let inputs: Vec<Warp> =
            (0..WARPS).map(|warp| from_fn(|lane| from_fn(|word| draw(32 * warp + lane, word)))).collect();
        let plain: Vec<_> = inputs.iter().flat_map(|warp| (0..32).map(|lane| (probe.expected)(warp, lane))).collect();
        let inputs = inputs.as_flattened();
        let (twin, fast_twin) = (run(&checked, number, inputs)?, run(&unchecked, number, inputs)?);
        let mut compare = |subject, against, failure| {
            let detail = format!("{} against {against}", probe.rule.describe());
            comparisons.push(Comparison { name: probe.name.into(), subject, detail, failure });
        };
        let differs = |found, expected| difference(probe, inputs, found, expected);
        compare(Kind::Cpu, "plain Rust", differs(&twin, &plain).or(differs(&fast_twin, &plain)));
        if let Some(gpu) = &gpu {
            compare(Kind::Cuda, "the cpu device", difference(probe, inputs, &run(gpu, number, inputs)?, &twin));
        }
    }
    for device in std::iter::once(&checked).chain(&gpu) {
        comparisons.extend(runtime::exercise(device)?);
    }
    Ok(Conformance { gpu: gpu.map(|gpu| gpu.info().name.clone()), comparisons })
}

/// Compiles every piece of the `ptx.cuh` of `source` for an architecture, whether or not a kernel uses it.
pub fn compile_probes(arch: u32, source: &Source) -> Result<Resources> {
    let source = with_probes(source, &probes::all());
    compile_for(arch, &source, &Kernel::new(FILE, "step"))?;
    compile_for(arch, &source, &Kernel::new(FILE, "probe"))
}

fn with_probes(source: &Source, probes: &[Probe]) -> Source {
    let cases =
        probes.iter().enumerate().map(|(number, probe)| format!("case {number}: {{ {} }} break;\n", probe.body));
    let added = [(FILE.into(), include_str!("probe.cu").into()), ("probes.inc".into(), cases.collect())];
    Source::new(source.files().clone().into_iter().chain(added))
}

fn run(device: &Device, probe: usize, inputs: &[Words]) -> Result<Vec<[u32; 4]>> {
    let (input, output) = (device.upload(inputs)?, device.alloc(inputs.len())?);
    device.launch(
        &Kernel::new(FILE, "probe"),
        LAUNCH,
        &[input.ptr().address(), output.ptr().address(), probe as u64],
    )?;
    output.read()
}

fn difference(probe: &Probe, inputs: &[Words], found: &[[u32; 4]], expected: &[[u32; 4]]) -> Option<String> {
    let agrees = |lane: usize| (0..4).all(|word| probe.rule.agree(found[lane][word], expected[lane][word]));
    let wrong: Vec<_> = (0..inputs.len()).filter(|&lane| !agrees(lane)).collect();
    let &first = wrong.first()?;
    Some(format!(
        "{} of {} lanes differ; lane {} with inputs {:08x?} gave {:08x?}, not {:08x?}",
        wrong.len(),
        inputs.len(),
        first % 32,
        &inputs[first][..3],
        found[first],
        expected[first],
    ))
}
