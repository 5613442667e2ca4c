//! The bench of the built-in gates: each run is a worker process with its own copy of the kernel source.

use std::collections::HashMap;
use std::fs::{self, File};
use std::path::Path;
use std::process::Command;
use std::sync::{Mutex, PoisonError, RwLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use exl3_mutants::{Gate, Hazard, Mutant, Patched, Source};
use exl3_record::{Baseline, Seen, Status};

use super::heard::Heard;
use super::{Bench, LONG_ENOUGH, Reference, Trial};
use crate::process::{self, Deadline, Limits, abridged, memory_share};
use crate::protocol::Request;
use crate::scratch::{Scratch, remove_any};
use crate::{BuiltIn, DeviceChoice, Options};

/// The folder of the run folder in which a red baseline saves its tensors.
const SAVED: &str = "red";

pub(crate) struct Workers<'a> {
    built_in: &'a BuiltIn,
    pub(super) options: &'a Options,
    deadline: Deadline,
    scratch: Scratch,
    /// Held alone by a mutant that is known to fault the GPU, and shared by every other GPU worker.
    pub(super) gpu: RwLock<()>,
    /// In a GPU run, the cpu baselines of the gates that have needed one.
    on_cpu: Mutex<HashMap<String, Reference>>,
}

impl<'a> Workers<'a> {
    pub fn new(built_in: &'a BuiltIn, options: &'a Options, scratch: Scratch, deadline: Deadline) -> Result<Self> {
        fs::create_dir(scratch.folder.join("oracle"))?;
        Ok(Self { built_in, options, deadline, scratch, gpu: RwLock::default(), on_cpu: Mutex::default() })
    }

    /// How many workers may run at once on the cpu device.
    pub fn cpu_jobs(&self) -> usize {
        self.options.jobs.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from))
    }

    /// The request for every case; `ask` fills in the kernels.
    pub(super) fn request(&self, gate: &Gate, device: DeviceChoice) -> Request {
        Request {
            gate: gate.name.clone(),
            kernels: self.scratch.folder.clone(),
            device,
            seed: self.options.seed,
            checkpoint: self.options.checkpoint.clone(),
            full_size: self.options.full_size && device != DeviceChoice::Cpu,
            cases: None,
            stop_at_red: false,
            variant: None,
            processor_seconds: None,
            save_red: None,
            oracle_cache: Some(self.scratch.folder.join("oracle")),
        }
    }

    pub(super) fn limits(&self, gate: &Gate, against: Option<&Reference>, device: DeviceChoice) -> Limits {
        // NVRTC compiles inside the worker, where that cannot be told from a hang.
        let slack = Duration::from_secs(if device == DeviceChoice::Cpu { 15 } else { 120 });
        let usual = against.map_or(LONG_ENOUGH, |reference| slack + 5 * reference.slowest);
        Limits {
            time: self.options.timeout.or(gate.timeout).unwrap_or(usual),
            compiling: LONG_ENOUGH,
            memory: self
                .options
                .memory_limit
                .or_else(|| memory_share(if device == DeviceChoice::Cpu { self.cpu_jobs() } else { self.jobs() })),
            deadline: self.deadline,
        }
    }

    pub(super) fn ask(&self, mut request: Request, patched: Option<&Patched>, limits: Limits) -> Result<Heard> {
        let folder = tempfile::tempdir_in(&self.scratch.folder).context("cannot write to the scratch folder")?;
        request.kernels = folder.path().join("kernels");
        let unpatched = self.built_in.kernels.iter().map(|(file, text)| (file.as_str(), text.as_bytes()));
        let changed = patched.into_iter().flat_map(|it| &it.files).map(|it| (it.file.as_str(), it.after.as_slice()));
        unpatched.chain(changed).try_for_each(|(file, text)| write(&request.kernels.join(file), text))?;
        let input = folder.path().join("request.json");
        write(&input, &serde_json::to_vec(&request)?)?;

        let mut command = Command::new(&self.built_in.worker);
        // What a killed compiler leaves in its temporary folder then goes with the scratch copy.
        command.args(&self.built_in.worker_arguments).stdin(File::open(input)?).env("TMPDIR", folder.path());
        let (mut heard, mut last) = (Heard::default(), Instant::now());
        let mut listener = |line: &[u8]| {
            let Ok(event) = serde_json::from_slice(line) else { return false };
            heard.take(event, request.device);
            heard.longest_silence = heard.longest_silence.max(std::mem::replace(&mut last, Instant::now()).elapsed());
            true
        };
        let finished = process::run(command, limits, Some(&mut listener))?;
        heard.end(finished.ending);
        heard.log = abridged(&(finished.output + heard.compile_failure.as_deref().unwrap_or_default()));
        Ok(heard)
    }

    fn try_on(
        &self,
        device: DeviceChoice,
        gate: &Gate,
        reference: &Reference,
        mutant: &Mutant,
        patched: &Patched,
    ) -> Result<Trial> {
        let request = Request { stop_at_red: true, ..self.request(gate, device) };
        Ok(self.ask(request, Some(patched), self.limits(gate, Some(reference), device))?.into_trial(reference, mutant))
    }

    pub(super) fn baseline_on_cpu(&self, gate: &Gate) -> Result<Reference> {
        let known = || self.on_cpu.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(reference) = known().get(&gate.name) {
            return Ok(reference.clone());
        }
        let heard =
            self.ask(self.request(gate, DeviceChoice::Cpu), None, self.limits(gate, None, DeviceChoice::Cpu))?;
        Ok(known().entry(gate.name.clone()).or_insert(heard.into_reference()).clone())
    }

    fn try_on_cpu(&self, gate: &Gate, mutant: &Mutant, patched: &Patched) -> Result<Trial> {
        let (device, reference) = (DeviceChoice::Cpu, self.baseline_on_cpu(gate)?);
        if reference.baseline.status != Status::Green {
            let why = "It must first run on the cpu device, where the baseline is not green.".to_owned();
            return Ok(Trial { log: reference.baseline.log, ..Trial::new(Seen::NotRun, why) });
        }
        self.try_on(device, gate, &reference, mutant, patched)
    }
}

fn write(file: &Path, bytes: &[u8]) -> Result<()> {
    let written = file.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(file, bytes));
    written.with_context(|| format!("cannot write {}", file.display()))
}

impl Bench for Workers<'_> {
    fn source(&self) -> &dyn Source {
        &self.built_in.kernels
    }

    fn jobs(&self) -> usize {
        if self.options.on_gpu() { self.options.jobs.unwrap_or(1) } else { self.cpu_jobs() }
    }

    fn reds_need_confirming(&self) -> bool {
        false
    }

    fn refusal(&self, _: &Mutant) -> Option<&'static str> {
        None
    }

    fn baseline(&self, gate: &Gate) -> Result<Reference> {
        let (device, saved) =
            (self.options.resolved(), std::path::absolute(self.options.out.join(SAVED).join(&gate.name))?);
        remove_any(&saved)?;
        let _shared = self.gpu.read();
        let request = Request { save_red: Some(saved.clone()), ..self.request(gate, device) };
        let mut reference = self.ask(request, None, self.limits(gate, None, device))?.into_reference();
        if saved.exists() {
            reference
                .baseline
                .note
                .get_or_insert(format!("Inputs and outputs are in {SAVED}/{} of the run folder.", gate.name));
        }
        Ok(reference)
    }

    fn trial(&self, gate: &Gate, reference: &Reference, mutant: &Mutant, patched: &Patched) -> Result<Trial> {
        if self.options.on_gpu() && mutant.hazard == Some(Hazard::Hangs) {
            let trial = self.try_on_cpu(gate, mutant, patched)?;
            return Ok(Trial { settled_on_cpu: trial.seen != Seen::NotRun, ..trial });
        }
        let alone = self.options.on_gpu() && mutant.hazard == Some(Hazard::Faults);
        let _turn = if alone { (Some(self.gpu.write()), None) } else { (None, Some(self.gpu.read())) };
        self.try_on(self.options.resolved(), gate, reference, mutant, patched)
    }

    fn recheck(&self, gate: &Gate, reference: &Reference, case: Option<&str>) -> Result<Baseline> {
        let device = self.options.resolved();
        let request = Request { cases: case.map(|case| vec![case.to_owned()]), ..self.request(gate, device) };
        let limits = Limits { deadline: Deadline::default(), ..self.limits(gate, Some(reference), device) };
        let _shared = self.gpu.read();
        Ok(self.ask(request, None, limits)?.into_reference().baseline)
    }
}
