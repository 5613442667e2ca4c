//! `lab check`.

mod text;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::{Instant, SystemTime};

use anyhow::anyhow;
use exl3_checkpoint::{Checkpoint, Problem, Summary};
use exl3_device::{Device, Options};
use exl3_engine::{Settings, limits};
use exl3_gates::check::{self, CheckPlan, Fit, MOST_TOKENS};
use exl3_record::{GateResult, Run, State};
use exl3_reports::{Report, RunFolder};
use exl3_server::text::Tokenizer;
use serde_json::json;

use self::text::{describe, divergence, line, scope, size};
use crate::cli::{KernelSource, Shared};
use crate::output::{Printout, note, stream};
use crate::{built_in, gate_run};

/// Is this checkpoint whole, and does the engine compute it right?
#[derive(clap::Args)]
#[command(after_help = "Reads the headers, then compares engine and oracle one layer at a time.\n\n\
    Exit code 1 means that the checkpoint is refused, and 4 that an operation diverges.")]
pub struct Args {
    /// The checkpoint's folder, or a file in it
    checkpoint: PathBuf,
    /// Stop after the headers
    #[arg(long, conflicts_with = "all")]
    headers_only: bool,
    /// Compare every expert, not a sample
    #[arg(long)]
    all: bool,
    /// How many tokens go through the model [default: enough to pass the window and the indexer's top-k]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=MOST_TOKENS as i64))]
    tokens: Option<u16>,
    /// The context to allow for in saying whether the model fits
    #[arg(long, default_value_t = Settings::default().context, value_name = "TOKENS")]
    context: usize,
    /// The seed of the tokens and of the sample
    #[arg(long, default_value_t = 0, value_name = "N")]
    seed: u64,
    #[command(flatten)]
    source: KernelSource,
}

pub fn run(args: Args, shared: &Shared) -> anyhow::Result<Printout> {
    let show = |text: &str| !shared.json && stream(text);
    let target = built_in::target(shared.device)?;
    let summary = read_headers(&args.checkpoint);
    show(&describe(&summary));
    let mut found = json!(summary);
    let Some(outline) = summary.outline.filter(|_| summary.problems.is_empty()) else {
        return Ok(
            Printout::failure(&exl3_checkpoint::Error { problems: summary.problems }.into()).with("checkpoint", found)
        );
    };

    let source = args.source.read()?;
    let digest = blake3::hash(format!("{:?}", source.files()).as_bytes());
    let device = Device::open(target, source, Options::default())?;
    let mut record = Run::new(built_in::recorded(device.info()), digest.to_string());
    let plan = CheckPlan::new(&outline.config, device.info().kind, args.tokens.map(usize::from), args.all, args.seed);
    let Fit { to_run, to_check, free } = Fit::of(&device, outline, args.context, &plan)?;
    found["memory"] = json!({"fits": to_run <= free, "to_run": to_run, "to_check": to_check, "free": free});
    let (verdict, needed) = (if to_run <= free { "fits" } else { "does NOT fit" }, size(to_run as u64));
    let (context, on, available) = (args.context, &record.device, size(free as u64));
    show(&format!(
        "It {verdict} {on}: with {context} tokens of context it needs {needed}, and {available} are free.\n"
    ));
    if to_check > free {
        let (folder, for_layer) = (summary.folder.display(), size(to_check as u64));
        let error = anyhow!(
            "{folder}: too little device memory: the model needs {needed}, one layer needs {for_layer}, \
             and {available} are free"
        );
        return Ok(Printout::failure(&error).with("checkpoint", found));
    }
    if args.headers_only {
        return Ok(Printout::new("The headers show no problem.", json!({"checkpoint": found})));
    }

    let weights = Checkpoint::open(&args.checkpoint)?.weights()?;
    let (folder, clock, scope) = (gate_run::run_folder(shared), Instant::now(), scope(&plan, args.all));
    show(&format!("\n{scope}\n"));
    (record.command, record.seed) = (shlex::try_join(gate_run::command().iter().map(String::as_str)).ok(), args.seed);
    record.started = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs());
    let reports = RunFolder::claim(&folder)?;
    reports.begin(&Report::new(record.clone()))?;
    check::run(&device, &weights, &plan, &mut |part| {
        if !show(&format!("{}\n", line(&part))) {
            note(&line(&part));
        }
        record.gates.push(GateResult { about: Some(scope.clone()), ..part });
        record.seconds = clock.elapsed().as_secs_f64();
        Ok(reports.save(&record)?)
    })?;
    let first = check::first_divergence(&record.gates).cloned();
    let report = Report::new(Run { state: State::Finished, ..record });
    reports.write(&report)?;

    let verdict = first.as_ref().map_or("Engine and oracle agree on every operation compared.".into(), divergence);
    let output = gate_run::present(&report, &folder, ".".as_ref())?;
    let output = output.saying(format!("\n{verdict}\nReport: {}", folder.join("index.html").display()));
    Ok(output.with("checkpoint", found).with("first_divergence", json!(first.map(|case| case.name))))
}

/// Adds what the engine and `lab run` would refuse.
fn read_headers(path: &Path) -> Summary {
    let mut summary = Summary::read(path);
    if let Some(config) = &summary.config {
        let file = summary.folder.join("config.json");
        let drafter = summary.outline.as_ref().and_then(|outline| outline.drafter.as_ref());
        let causes =
            BTreeSet::from_iter([config].into_iter().chain(drafter.map(|it| &it.config)).flat_map(limits::exceeded));
        summary.problems.extend(causes.into_iter().map(|cause| Problem::in_file(&file, cause)));
    }
    let tokenizer = summary.folder.join("tokenizer.json");
    if let Some(error) = tokenizer.symlink_metadata().ok().and_then(|_| Tokenizer::parse(&tokenizer).err()) {
        summary.problems.push(Problem::in_file(tokenizer, format!("{error:#}")));
    }
    summary
}
