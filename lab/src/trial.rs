//! What `lab gate`, `lab matrix`, `lab list` and `lab report` share.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use exl3_record::DeviceKind;
use exl3_reports::{Report, stdout_wants_colour};
use exl3_runner::{DEFAULT_SAMPLE, Options, Project, Selection, parse_duration, parse_size, require_arch};

use crate::built_in;
use crate::cli::Shared;
use crate::output::{Output, note};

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
    /// The seed of the cases
    #[arg(long, default_value_t = 0, value_name = "N")]
    seed: u64,
    /// Run at most this many automatic mutants, chosen by the seed [default: 2000]
    #[arg(long, value_name = "N")]
    sample: Option<NonZeroUsize>,
    /// After the automatic mutants, build and run each alone, and compare the times and outcomes
    #[arg(long)]
    compare_alone: bool,
    /// Workers at a time [default: one on a GPU, else one for each core]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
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
    /// Reuse the results in the run folder that still hold
    #[arg(long)]
    resume: bool,
}

/// The `lab.toml` of `-d` or of the current folder, or else the built-in gates.
pub fn project(shared: &Shared) -> Result<Project> {
    let dir = shared.dir.as_deref();
    if Project::is_meant(dir) { Project::open(dir) } else { built_in::project() }
}

pub fn run_folder(shared: &Shared) -> PathBuf {
    shared.out.clone().unwrap_or_else(|| "lab.out".into())
}

pub fn run(selection: &Selection, given: RunOptions, shared: &Shared) -> Result<Output> {
    let project = project(shared)?;
    let device = built_in::describe(shared.device, Project::is_meant(shared.dir.as_deref()))?;
    if let Some(arch) = &given.require_arch {
        require_arch(&device, arch)?;
    }
    ensure!(!given.full_size || device.kind == DeviceKind::Cuda, "--full-size needs a GPU, and the device is {device}");
    if let Some(path) = given.checkpoint.as_deref().filter(|_| !Project::is_meant(shared.dir.as_deref())) {
        built_in::admit(path, selection)?;
    }
    // Links are not resolved: a file in a Hugging Face snapshot points at a nameless blob in another folder.
    let absolute = |path: &Path| path.metadata().and_then(|_| std::path::absolute(path));
    let checkpoint =
        given.checkpoint.map(|path| absolute(&path).with_context(|| format!("--checkpoint {}", path.display())));
    let options = Options {
        seed: given.seed,
        full_size: given.full_size,
        checkpoint: checkpoint.transpose()?,
        scratch: given.scratch,
        jobs: given.jobs.map(|jobs| jobs.get().min(MAX_JOBS)),
        timeout: given.timeout,
        memory_limit: given.memory_limit,
        max_time: given.max_time,
        resume: given.resume,
        sample: given.sample.map_or(DEFAULT_SAMPLE, usize::from),
        compare_alone: given.compare_alone,
        command: command(),
        ..Options::new(shared.device, device, run_folder(shared))
    };
    present(&exl3_runner::run(&project, selection, &options)?, &options.out, project.source_folder())
}

/// The words of this command, for its record.
pub fn command() -> Vec<String> {
    let words = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned());
    std::iter::once("lab".to_owned()).chain(words).collect()
}

/// The output of a command whose report is in `folder`. Its file names are relative to `sources`.
pub fn present(report: &Report, folder: &Path, sources: &Path) -> Result<Output> {
    if let Err(error) = report.publish_to_github(sources) {
        note(&format!("warning: no job summary: {error}"));
    }
    let text = format!("{}Report: {}", report.terminal(stdout_wants_colour()), folder.join("index.html").display());
    Ok(Output::new(text, serde_json::to_value(report.run())?).exit(report.run().exit_code))
}
