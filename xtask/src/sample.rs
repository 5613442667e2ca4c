//! The sample report, and the README's picture of it.

use anyhow::ensure;
use xshell::{Shell, cmd};

/// Write reports/sample and docs/report.png from a run of examples/cmake. It needs what that example needs, and Playwright
#[derive(clap::Args)]
pub struct Args {}

pub fn run(sh: &Shell, _: Args) -> anyhow::Result<()> {
    cmd!(sh, "cargo build --workspace --all-targets").run()?;
    let (lab, work) = (sh.current_dir().join("target/debug/lab"), sh.create_temp_dir()?);
    let (scratch, out) = (work.path().join("cache"), work.path().join("out"));
    let run =
        cmd!(sh, "{lab} matrix -d examples/cmake --device cpu --probe --floor -o {out}").env("LAB_CACHE", scratch);
    let status = std::process::Command::from(run).status()?;
    ensure!(status.code() == Some(2), "the example's blind gate must miss a mutant, and the run ended with {status}");
    for file in ["index.html", "run.json"] {
        let text = sh.read_file(out.join(file))?.replace(&work.path().display().to_string(), "$TMPDIR");
        sh.write_file(format!("reports/sample/{file}"), text)?;
    }
    Ok(cmd!(sh, "python3 -B reports/tests/browser/chromium.py reports/sample/index.html docs/report.png").run()?)
}
