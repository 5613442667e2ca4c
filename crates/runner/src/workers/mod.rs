//! The executor of the built-in gates: each run is a worker process with its own copy of the kernel source.

mod project;
mod transcript;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, RwLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use exl3_mutants::auto::Runtime;
use exl3_mutants::{GateSpec, InnerPath, Manifest, Patched, SourceFiles};
use exl3_record::layout::TENSORS;
use exl3_record::{Baseline, Status};

pub use self::project::{BuiltIn, BuiltInGate};
use self::transcript::Transcript;
use crate::executor::{Digests, Executor, Job, LONG_ENOUGH, Ran, Reference};
use crate::process::{self, Deadline, Limits, abridged, memory_share};
use crate::protocol::Request;
use crate::scratch::Scratch;
use crate::{DeviceChoice, Options};

/// Added to five times the baseline's slowest case.
const SLACK: Duration = Duration::from_secs(15);

#[derive(Clone)]
struct Workers<'a> {
    built_in: &'a BuiltIn,
    options: &'a Options,
    deadline: Deadline,
    device: DeviceChoice,
    digests: Digests,
    scratch: Arc<Scratch>,
    /// Held alone by a job that may fault the device, if that is a GPU, and shared by every other.
    turn: Arc<RwLock<()>>,
    screen: Option<Box<Self>>,
}

impl<'a> Workers<'a> {
    fn new(built_in: &'a BuiltIn, manifest: &Manifest, options: &'a Options, deadline: Deadline) -> Result<Self> {
        let scratch = Arc::new(Scratch::temporary(&options.scratch_home)?);
        fs::create_dir_all(scratch.tree().join("oracle"))?;
        let shared =
            blake3::hash(format!("{} {:?} {manifest:?}", env!("CARGO_PKG_VERSION"), built_in.kernels).as_bytes());
        // The cases and tolerances are in the worker's program.
        let whole =
            blake3::Hasher::new().update(shared.as_bytes()).update_reader(File::open(&built_in.worker)?)?.finalize();
        let digests = Digests { shared: shared.to_string(), whole: whole.to_string(), ..Digests::default() };
        let (device, turn) = (DeviceChoice::Cpu, Arc::default());
        let on_cpu = Self { built_in, options, deadline, device, digests, scratch, turn, screen: None };
        Ok(match options.on_gpu() {
            true => {
                Self { device: options.resolved(), turn: Arc::default(), screen: Some(on_cpu.clone().into()), ..on_cpu }
            }
            false => on_cpu,
        })
    }

    fn on_gpu(&self) -> bool {
        self.device != DeviceChoice::Cpu
    }

    /// The request for every case; `ask` fills in the kernels.
    fn request(&self, gate: &GateSpec) -> Request {
        Request {
            gate: gate.name.clone(),
            kernels: self.scratch.tree(),
            device: self.device,
            seed: self.options.seed,
            checkpoint: self.options.checkpoint.clone(),
            full_size: self.options.full_size && self.on_gpu(),
            cases: None,
            try_first: Vec::new(),
            stop_at_red: false,
            variant: None,
            processor_seconds: None,
            save_red: None,
            oracle_cache: Some(self.scratch.tree().join("oracle")),
        }
    }

    fn limits(&self, gate: &GateSpec, against: Option<&Reference>) -> Limits {
        let usual = against.map_or(LONG_ENOUGH, |reference| SLACK + 5 * reference.slowest);
        Limits {
            time: self.options.timeout.or(gate.timeout).unwrap_or(usual),
            memory: self.options.memory_limit.or_else(|| memory_share(self.jobs())),
            watches_machine: self.on_gpu() && self.options.shares_host_memory,
            deadline: self.deadline,
        }
    }

    fn ask(
        &self,
        mut request: Request,
        patched: Option<&Patched>,
        limits: Limits,
        is_alone: bool,
    ) -> Result<Transcript> {
        let _turn =
            if is_alone && self.on_gpu() { (Some(self.turn.write()), None) } else { (None, Some(self.turn.read())) };
        let folder = tempfile::tempdir_in(self.scratch.tree()).context("cannot write to the scratch folder")?;
        request.kernels = folder.path().join("kernels");
        let unpatched = self.built_in.kernels.iter().map(|(file, text)| (file.as_str(), text.as_bytes()));
        let changed = patched.into_iter().flat_map(|it| &it.files).map(|it| (it.file.as_str(), it.after.as_slice()));
        unpatched.chain(changed).try_for_each(|(file, text)| write(&request.kernels.join(file), text))?;
        let input = folder.path().join("request.json");
        write(&input, &serde_json::to_vec(&request)?)?;

        let mut command = Command::new(&self.built_in.worker);
        // What a killed compiler leaves in its temporary folder then goes with the scratch copy.
        command.args(&self.built_in.worker_arguments).stdin(File::open(input)?).env("TMPDIR", folder.path());
        let (mut transcript, mut last) = (Transcript::default(), Instant::now());
        let mut listener = |line: &[u8]| {
            let Ok(message) = serde_json::from_slice(line) else { return false };
            transcript.take(message, request.device);
            let silence = std::mem::replace(&mut last, Instant::now()).elapsed();
            transcript.longest_silence = transcript.longest_silence.max(silence);
            true
        };
        let finished = process::run(command, limits, Some(&mut listener))?;
        transcript.end(finished.ending);
        transcript.log = abridged(&(finished.output + transcript.compile_failure.as_deref().unwrap_or_default()));
        Ok(transcript)
    }
}

fn write(file: &Path, bytes: &[u8]) -> Result<()> {
    let written = file.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(file, bytes));
    written.with_context(|| format!("cannot write {}", file.display()))
}

impl Executor for Workers<'_> {
    fn source(&self) -> &dyn SourceFiles {
        self.built_in
    }

    /// A worker hashes the kernels that it launches, which shows that a constant was used.
    fn files(&self) -> Option<Vec<InnerPath>> {
        None
    }

    fn digests(&self) -> Digests {
        self.digests.clone()
    }

    fn jobs(&self) -> usize {
        let cores = || std::thread::available_parallelism().map_or(1, usize::from);
        self.options.jobs.unwrap_or_else(|| if self.on_gpu() { 1 } else { cores() })
    }

    fn marks_folder(&self) -> PathBuf {
        self.scratch.tree()
    }

    fn runtime(&self) -> Option<Runtime> {
        Some(Runtime::CpuDevice)
    }

    fn screen(&self) -> Option<&dyn Executor> {
        self.screen.as_deref().map(|screen| screen as _)
    }

    fn baseline(&self, gate: &GateSpec) -> Result<Reference> {
        let saved = Path::new(TENSORS.0).join(&gate.name);
        let save_red = Some(std::path::absolute(self.options.out.join(&saved))?)
            .filter(|_| self.device == self.options.resolved());
        let request = Request { save_red: save_red.clone(), ..self.request(gate) };
        let mut reference = self.ask(request, None, self.limits(gate, None), false)?.into_reference();
        if reference.baseline.status == Status::Red && save_red.is_some_and(|folder| folder.exists()) {
            reference
                .baseline
                .note
                .get_or_insert(format!("Inputs and outputs are in {} of the run folder.", saved.display()));
        }
        Ok(reference)
    }

    fn control(&self, gate: &GateSpec, reference: &Reference, case: Option<&str>) -> Result<Baseline> {
        let request = Request { cases: case.map(|case| vec![case.to_owned()]), ..self.request(gate) };
        let limits = Limits { deadline: Deadline::default(), ..self.limits(gate, Some(reference)) };
        Ok(self.ask(request, None, limits, false)?.into_reference().baseline)
    }

    fn run(&self, job: &Job<'_>) -> Result<Ran> {
        let mut limits = self.limits(job.gate, Some(job.reference).filter(|_| job.switch != Some(0)));
        let processor_seconds = job.processor_seconds.filter(|_| !self.on_gpu() && self.options.timeout.is_none());
        // Processor time ends a hang however busy the machine is, so the clock is only a backstop.
        limits.time = limits.time.max(Duration::from_secs_f64(20.0 * processor_seconds.unwrap_or_default()));
        let request = Request {
            cases: job.cases.clone(),
            try_first: job.try_first.to_vec(),
            stop_at_red: true,
            variant: job.switch,
            processor_seconds,
            ..self.request(job.gate)
        };
        Ok(self.ask(request, Some(job.source), limits, job.may_fault)?.into_ran(job, self.device))
    }
}
