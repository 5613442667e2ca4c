//! The release archive.

use std::path::{Path, PathBuf};

use anyhow::Context;
use xshell::{Shell, cmd};

/// Build target/dist/exl3-lab-VERSION-TARGET.tar.gz for this machine, and its checksum
#[derive(clap::Args)]
pub struct Args {}

pub fn run(sh: &Shell, _: Args) -> anyhow::Result<()> {
    println!("wrote {}", build(sh, &crate::root().join("target"))?.display());
    Ok(())
}

/// Builds the checkout that the shell is in. The archive holds one folder, with `lab` at its top.
pub fn build(sh: &Shell, target_dir: &Path) -> anyhow::Result<PathBuf> {
    cmd!(sh, "cargo build --release --locked --package exl3-lab --target-dir {target_dir}").run()?;
    let compiler = cmd!(sh, "rustc -vV").read()?;
    let host = compiler.lines().find_map(|line| line.strip_prefix("host: ")).context("rustc names no host")?;
    let name = format!("exl3-lab-{}-{host}", env!("CARGO_PKG_VERSION"));

    let staging = sh.create_temp_dir()?;
    let (staging, lab) = (staging.path(), target_dir.join("release/lab"));
    let folder = sh.create_dir(staging.join(&name))?;
    cmd!(sh, "cp -R {lab} LICENSE README.md docs {folder}").run()?;
    for (shell, file) in [("bash", "lab.bash"), ("zsh", "_lab"), ("fish", "lab.fish")] {
        sh.write_file(folder.join("completions").join(file), cmd!(sh, "{lab} completions {shell}").read()? + "\n")?;
    }

    let _dist = sh.push_dir(sh.create_dir(target_dir.join("dist"))?);
    let archive = format!("{name}.tar.gz");
    cmd!(
        sh,
        "tar --create --gzip --file {archive} --sort=name --owner=0 --group=0 --numeric-owner -C {staging} {name}"
    )
    .run()?;
    sh.write_file(format!("{archive}.sha256"), cmd!(sh, "sha256sum {archive}").read()? + "\n")?;
    Ok(sh.current_dir().join(archive))
}
