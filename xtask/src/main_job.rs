//! Checks that a `lab` does its main job as a newcomer would run it.

use anyhow::{Context, ensure};
use exl3_record::{Outcome, Reason};
use xshell::{Cmd, Shell};

/// Runs `lab` in an empty folder with empty caches. It must catch the mutant by its numbers, and warn of nothing.
pub fn check(sh: &Shell, lab: impl Fn(&Shell) -> Cmd<'_>) -> anyhow::Result<()> {
    let (folder, cache) = (sh.create_temp_dir()?, sh.create_temp_dir()?);
    let _inside = sh.push_dir(folder.path());
    let job = lab(sh).args(["gate", "moe-fused", "--mutate", "double-intermediate"]);
    let job = job.env("XDG_CACHE_HOME", cache.path()).env_remove("LAB_CACHE");
    let printed = without_warning(job)?;
    print!("{printed}");

    let run = exl3_reports::read_run(&folder.path().join("lab.out"))?;
    let (_, mutant) = run.mutants().next().context("the record has no mutant")?;
    ensure!(
        (mutant.outcome, mutant.reason) == (Outcome::Caught, Some(Reason::Numeric)) && mutant.ratio >= Some(100.0),
        "the mutant must be caught as numeric, with a ratio of at least 100"
    );
    ensure!(sh.path_exists("lab.out/index.html"), "there is no index.html");
    Ok(())
}

/// Runs a command that must succeed with no warning, and gives all that it printed.
pub fn without_warning(command: Cmd) -> anyhow::Result<String> {
    let command = command.ignore_status();
    eprintln!("$ {command}");
    let output = command.output()?;
    let printed = String::from_utf8_lossy(&[output.stderr, output.stdout].concat()).into_owned();
    ensure!(output.status.success(), "`{command}` ended with {}:\n{printed}", output.status);
    ensure!(!printed.to_lowercase().contains("warning"), "`{command}` gave a warning:\n{printed}");
    Ok(printed)
}
