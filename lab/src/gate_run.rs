//! What `lab gate`, `lab matrix`, `lab list` and `lab report` share.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use exl3_record::layout::RECORD;
use exl3_record::{DeviceKind, Run};
use exl3_reports::{Report, RunFolder, read_run, stdout_wants_colour};
use exl3_runner::{Observer, Options, Plan, Project, Selection, parse_duration, parse_size, require_arch};

use crate::cli::Shared;
use crate::output::{Printout, note};
use crate::services::Services;
use crate::{built_in, forecast};

const MAX_JOBS: usize = 1024;

#[derive(clap::Args)]
#[command(next_help_heading = "How to run")]
pub struct RunOptions {
    /// Take the built-in gates' real weights from this checkpoint
    #[arg(long, value_name = "DIR")]
    checkpoint: Option<PathBuf>,
    /// Add the built-in gates' cases at V4-Flash's shapes, which need a GPU
    #[arg(long)]
    full_size: bool,
    /// Run at most this many automatic mutants, chosen by the seed [default: all]
    #[arg(long, value_name = "N")]
    sample: Option<NonZeroUsize>,
    /// Workers at a time [default: one on a GPU, else one for each core]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    #[command(flatten)]
    commands: CommandOptions,
    /// Reuse the results in the run folder that still hold, after commits too
    #[arg(long)]
    resume: bool,
    /// Run nothing, and show how many mutants would run and for how long
    #[arg(long)]
    plan: bool,
    #[command(flatten)]
    standard: Standard,
}

/// Those that apply to whatever runs a project's commands.
#[derive(clap::Args, Default)]
#[command(next_help_heading = "How to run")]
pub struct CommandOptions {
    /// The seed of the cases
    #[arg(long, default_value_t = 0, value_name = "N")]
    seed: u64,
    /// Fail unless the device has this architecture, such as sm_110
    #[arg(long, value_name = "ARCH")]
    require_arch: Option<String>,
    /// Keep the scratch copy here [default: under ~/.cache/exl3-lab]
    #[arg(long, value_name = "DIR")]
    scratch: Option<PathBuf>,
    /// The time limit of one case or test command, such as 90s
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    timeout: Option<Duration>,
    /// The memory limit of one worker or test command, such as 8G
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    memory_limit: Option<u64>,
    /// Stop cleanly after this long, such as 1h30m
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    max_time: Option<Duration>,
}

impl CommandOptions {
    /// `is_project` is false for the built-in gates.
    pub fn resolve(self, shared: &Shared, is_project: bool) -> Result<Options> {
        let info = built_in::describe(shared.device, is_project)?;
        let (device, scratch_home) = (built_in::recorded(&info), scratch_home(self.scratch.as_deref())?);
        if let Some(arch) = &self.require_arch {
            require_arch(&device, arch)?;
        }
        Ok(Options {
            seed: self.seed,
            scratch: self.scratch,
            timeout: self.timeout,
            memory_limit: self.memory_limit,
            max_time: self.max_time,
            shares_host_memory: info.shares_host_memory,
            simulates: device.kind == DeviceKind::Cpu && is_project && exl3_simulator::nvcc_is_installed(),
            command: command(),
            ..Options::new(shared.device, device, run_folder(shared), scratch_home, &Services)
        })
    }
}

/// What a run is held against.
#[derive(clap::Args)]
pub struct Standard {
    /// Also show what got worse since this run
    #[arg(long, visible_alias = "compare", value_name = "EARLIER_RUN")]
    against: Option<PathBuf>,
    /// What fails the run: any miss, or only what got worse since --against
    #[arg(long, value_enum, default_value_t, requires_if("worse", "against"), value_name = "WHAT")]
    fail_on: FailOn,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum FailOn {
    #[default]
    Miss,
    Worse,
}

impl Standard {
    /// `folder` is where this run's report goes.
    pub fn earlier(&self, folder: &Path) -> Result<Option<Run>> {
        refuse_to_replace(self.against.as_slice(), folder)?;
        Ok(self.against.as_deref().map(read_run).transpose()?)
    }

    pub fn exit_code(&self, report: &Report) -> u8 {
        match self.fail_on {
            FailOn::Miss => report.run().exit_code,
            FailOn::Worse => report.exit_code_if_worse(),
        }
    }
}

/// The `lab.toml` of `-d` or of the current folder, or else the built-in gates.
pub fn project(shared: &Shared) -> Result<Project> {
    let dir = shared.dir.as_deref();
    if Project::is_meant(dir) { Project::open(dir) } else { built_in::project() }
}

pub fn run_folder(shared: &Shared) -> PathBuf {
    shared.out.clone().unwrap_or_else(|| "lab.out".into())
}

/// Fails if the record in `folder` is that of one of these runs.
pub fn refuse_to_replace(inputs: &[PathBuf], folder: &Path) -> Result<()> {
    let record_in = |path: &Path| path.join(RECORD).canonicalize().or_else(|_| path.canonicalize()).ok();
    let overwrites =
        record_in(folder).is_some_and(|target| inputs.iter().any(|run| record_in(run).as_ref() == Some(&target)));
    ensure!(!overwrites, "the report would replace {}, which is one of its inputs; give -o DIR", folder.display());
    Ok(())
}

/// The folder in which scratch folders are made: the one given, or else one in the cache.
pub fn scratch_home(given: Option<&Path>) -> Result<PathBuf> {
    Ok(given.map_or_else(|| exl3_device::cache_folder("scratch"), |given| Ok(given.to_owned()))?)
}

pub fn run(selection: &Selection, given: RunOptions, shared: &Shared) -> Result<Printout> {
    let project = project(shared)?;
    let common = given.commands.resolve(shared, Project::is_meant(shared.dir.as_deref()))?;
    let device = &common.device;
    ensure!(!given.full_size || device.kind == DeviceKind::Cuda, "--full-size needs a GPU, and the device is {device}");
    if let Some(path) = given.checkpoint.as_deref().filter(|_| !Project::is_meant(shared.dir.as_deref())) {
        built_in::admit(path, selection)?;
    }
    // Links are not resolved: a file in a Hugging Face snapshot points at a nameless blob in another folder.
    let absolute = |path: &Path| path.metadata().and_then(|_| std::path::absolute(path));
    let checkpoint =
        given.checkpoint.map(|path| absolute(&path).with_context(|| format!("--checkpoint {}", path.display())));
    let options = Options {
        full_size: given.full_size,
        checkpoint: checkpoint.transpose()?,
        jobs: given.jobs.map(|jobs| jobs.get().min(MAX_JOBS)),
        resume: given.resume,
        ..common
    };
    let plan = Plan::new(&project, selection, given.sample.map(usize::from), options.seed)?;
    if given.plan {
        return Ok(forecast::of(&plan, &options.out));
    }
    let earlier = given.standard.earlier(&options.out)?;
    let folder = Saving(claim(&options.out, &project)?);
    let report = Report::new(exl3_runner::run(&plan, &options, &folder)?).compared_with(earlier);
    folder.0.write(&report)?;
    Ok(present(&report, &options.out, &project.folder)?.exit(given.standard.exit_code(&report)))
}

pub fn claim(out: &Path, project: &Project) -> Result<RunFolder> {
    let is_top = out.canonicalize().is_ok_and(|out| out == project.folder);
    ensure!(!is_top, "the run folder cannot be the project itself; give -o a folder of its own");
    Ok(RunFolder::claim(out)?)
}

struct Saving(RunFolder);

impl Observer for Saving {
    fn begin(&self, run: &Run) -> Result<()> {
        Ok(self.0.begin(&Report::new(run.clone()))?)
    }

    fn save(&self, run: &Run) {
        // If the folder cannot be written to, the last write says so.
        let _ = self.0.save(run);
    }
}

/// The words of this command, for its record.
pub fn command() -> Vec<String> {
    let words = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned());
    std::iter::once("lab".to_owned()).chain(words).collect()
}

/// The output of a command whose report is in `folder`. Its file names are relative to `sources`.
pub fn present(report: &Report, folder: &Path, sources: &Path) -> Result<Printout> {
    if let Err(error) = report.publish_to_github(sources) {
        note(&format!("warning: no job summary: {error}"));
    }
    let text = format!("{}Report: {}", report.terminal(stdout_wants_colour()), folder.join("index.html").display());
    Ok(Printout::new(text, serde_json::to_value(report.run())?).exit(report.run().exit_code))
}
