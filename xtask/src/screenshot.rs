//! The README's picture of a report.

use std::path::{PathBuf, absolute};

use anyhow::{Context, ensure};
use exl3_reports::{Report, read_run};
use xshell::{Shell, cmd};

/// Render a run and take a screenshot of its page, with Chromium
#[derive(clap::Args)]
pub struct Args {
    /// A run folder, or a run.json
    run: PathBuf,
    #[arg(short, long, default_value = "docs/report.png")]
    output: PathBuf,
    #[arg(long)]
    dark: bool,
    /// What to show, as in the page's address: "gate=moe-fused&mutant=double-intermediate"
    #[arg(long, default_value = "")]
    at: String,
    #[arg(long, default_value_t = 1280)]
    width: u32,
    #[arg(long, default_value_t = 900)]
    height: u32,
    #[arg(long, default_value_t = 1.5)]
    scale: f32,
    #[arg(long, env = "CHROMIUM", default_value = "chromium")]
    chromium: PathBuf,
}

pub fn run(sh: &Shell, Args { run, output, dark, at, width, height, scale, chromium }: Args) -> anyhow::Result<()> {
    let scratch = sh.create_temp_dir()?;
    let (scratch, output) = (scratch.path(), absolute(output)?);
    sh.write_file(scratch.join("index.html"), Report::new(read_run(&run)?).html())?;
    // Chromium will not start as root with its sandbox on.
    let sandbox = (cmd!(sh, "id -u").read()? == "0").then_some("--no-sandbox");
    let (scheme, size) = (if dark { "0" } else { "1" }, format!("{width},{height}"));
    let scale = scale.to_string();
    let shot = cmd!(
        sh,
        "{chromium} --headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
         --disable-component-update --disable-sync {sandbox...} --user-data-dir={scratch}/profile --hide-scrollbars
         --blink-settings=preferredColorScheme={scheme} --window-size={size} --force-device-scale-factor={scale}
         --screenshot={scratch}/page.png file://{scratch}/index.html#{at}"
    );
    let done = shot.quiet().ignore_status().output().context("Chromium is needed: install it, or set CHROMIUM")?;
    ensure!(done.status.success(), "Chromium failed:\n{}", String::from_utf8_lossy(&done.stderr));
    sh.copy_file(scratch.join("page.png"), &output)?;
    println!("wrote {}", output.display());
    Ok(())
}
