//! `lab compile`.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use anyhow::Context;
use exl3_device::{ARCHES, Error, Limits, Source, compile_for};
use exl3_engine::inventory::{Entry, every_kernel};
use exl3_mutants::{DOUBLING, Mutant};
use rayon::prelude::*;
use serde_json::{Value, json};

use crate::cli::{KernelSource, Shared};
use crate::output::Printout;

const NOT_BUILT: u8 = 5;

/// Compile every kernel for a GPU that need not be here, and check it against that GPU's limits
#[derive(clap::Args)]
#[command(after_help = "Only NVRTC is needed. With -o DIR, the cubins are written there. Exit code 5 means that a \
    kernel did not compile or does not fit.\n\nExample:\n  lab compile --arch sm_110 sm_121")]
pub struct Args {
    /// Such as sm_110
    #[arg(long, required = true, num_args = 1.., value_delimiter = ',', value_parser = parse_arch)]
    arch: Vec<Limits>,
    /// Also compile every named mutant, in each function that it can reach
    #[arg(long)]
    mutants: bool,
    #[command(flatten)]
    source: KernelSource,
}

fn parse_arch(text: &str) -> Result<Limits, String> {
    let known = || ARCHES.map(|limits| format!("sm_{}", limits.arch)).join(", ");
    let number = text.strip_prefix("sm_").and_then(|number| number.parse().ok());
    number.and_then(Limits::of).ok_or_else(|| format!("expected one of {}", known()))
}

pub fn run(args: Args, shared: &Shared) -> anyhow::Result<Printout> {
    let source = args.source.read()?;
    let entries = every_kernel();
    let catalogue = if args.mutants { exl3_mutants::catalogue()?.mutants } else { Vec::new() };
    let (mut lines, mut kernels, mut mutants) = (Vec::new(), Vec::new(), Vec::new());
    for limits in &args.arch {
        let compile = |entry| compile(&source, entry, limits, shared.out.as_deref());
        let results: Vec<Value> = entries.par_iter().map(compile).collect::<anyhow::Result<_>>()?;
        let most = |key: &str| results.iter().filter_map(|result| result[key].as_u64()).max().unwrap_or(0);
        let problems: Vec<&str> = results.iter().filter_map(|result| result["problem"].as_str()).collect();
        lines.push(format!(
            "sm_{}: {} of {} kernels compile and fit; at most {} registers, {} bytes spilled, {} of {} shared bytes",
            limits.arch,
            results.len() - problems.len(),
            results.len(),
            most("registers"),
            most("spill_bytes"),
            most("shared_bytes"),
            limits.max_shared_bytes
        ));
        lines.extend(problems.iter().map(|problem| format!("  {problem}")));
        kernels.extend(results);

        let compile = |mutant| compile_mutant(&source, mutant, &entries, limits);
        let problems: Vec<Option<String>> = catalogue.par_iter().map(compile).collect::<anyhow::Result<_>>()?;
        if args.mutants {
            let sound = problems.iter().filter(|problem| problem.is_none()).count();
            lines.push(format!("sm_{}: {sound} of {} named mutants compile and fit", limits.arch, catalogue.len()));
        }
        for (Mutant { name, .. }, problem) in catalogue.iter().zip(problems) {
            lines.extend(problem.iter().map(|problem| format!("  {name}: {problem}")));
            mutants.push(json!({"arch": format!("sm_{}", limits.arch), "mutant": name, "problem": problem}));
        }
    }
    let exit = if kernels.iter().chain(&mutants).all(|result| result["problem"].is_null()) { 0 } else { NOT_BUILT };
    Ok(Printout::new(lines.join("\n"), json!({"kernels": kernels, "mutants": mutants})).exit(exit))
}

/// The first problem, if there is one. Of a template's many instantiations, the inventory's last is its most general.
fn compile_mutant(
    source: &Source,
    mutant: &Mutant,
    entries: &[Entry],
    limits: &Limits,
) -> anyhow::Result<Option<String>> {
    let changes = match mutant.apply(source.files(), DOUBLING) {
        Ok(patched) => patched.files,
        Err(stale) => return Ok(Some(format!("stale: {stale}"))),
    };
    let mut files = source.files().clone();
    files.extend(changes.iter().map(|it| (it.file.to_string(), String::from_utf8_lossy(&it.after).into_owned())));
    let (patched, mut functions) = (Source::new(files), BTreeSet::new());
    for entry in entries.iter().rev() {
        let reachable = patched.reachable_from(entry.kernel.file);
        let is_reached = changes.iter().any(|change| reachable.contains_key(change.file.as_str()));
        if is_reached
            && functions.insert(entry.kernel.name.split('<').next())
            && let Some(problem) = compile(&patched, entry, limits, None)?["problem"].as_str()
        {
            return Ok(Some(problem.to_owned()));
        }
    }
    Ok(None)
}

fn compile(source: &Source, entry: &Entry, limits: &Limits, out: Option<&Path>) -> anyhow::Result<Value> {
    let (arch, name) = (format!("sm_{}", limits.arch), &entry.kernel.name);
    let compiled = match compile_for(limits.arch, source, &entry.kernel) {
        Err(error @ Error::Compile { .. }) => {
            return Ok(json!({"arch": arch, "kernel": name, "problem": error.to_string()}));
        }
        compiled => compiled?,
    };
    if let Some(folder) = out {
        let words: Vec<&str> = name.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
        let path = folder.join(format!("{}.{arch}.cubin", words.join("_")));
        let written = fs::create_dir_all(folder).and_then(|()| fs::write(&path, &compiled.cubin));
        written.with_context(|| format!("cannot write {}", path.display()))?;
    }
    let exceeded = limits.exceeded_by(&compiled, entry.threads as u32, entry.dynamic_shared_bytes as u32);
    Ok(json!({
        "arch": arch,
        "kernel": name,
        "registers": compiled.registers,
        "spill_bytes": compiled.spill_bytes,
        "local_bytes": compiled.local_bytes,
        "shared_bytes": compiled.static_shared_bytes + entry.dynamic_shared_bytes,
        "problem": exceeded.map(|exceeded| format!("{name} needs {exceeded}")),
    }))
}
