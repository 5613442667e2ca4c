//! Both ways of installing give a `lab` that needs no checkout.

use std::env;
use std::path::PathBuf;

use anyhow::Context;
use xshell::{Shell, cmd};

use crate::{main_job, release};

/// Cargo names its copies of a repository after the URL's last part.
const CLONE: &str = "exl3-lab-install-check";

/// Install the last commit with `cargo install --git` and from the archive, and run the main job with each
#[derive(clap::Args)]
pub struct Args {}

pub fn run(sh: &Shell, _: Args) -> anyhow::Result<()> {
    let scratch = sh.create_temp_dir()?;
    let [clone, installed, unpacked] = [CLONE, "installed", "unpacked"].map(|name| scratch.path().join(name));
    let target_dir = crate::root().join("target/install-check");
    cmd!(sh, "git clone --quiet . {clone}").run()?;

    let path = env::var_os("PATH").unwrap_or_default();
    let path = env::join_paths(env::split_paths(&path).chain([installed.join("bin")]))?;
    let install =
        cmd!(sh, "cargo install --locked --git file://{clone} exl3-lab --root {installed} --target-dir {target_dir}");
    {
        let _outside = sh.push_dir(scratch.path());
        main_job::without_warning(install.env("PATH", path))?;
    }
    let archive = {
        let _inside = sh.push_dir(&clone);
        release::build(sh, &target_dir)?
    };
    sh.create_dir(&unpacked)?;
    cmd!(sh, "tar --extract --file {archive} --strip-components=1 -C {unpacked}").run()?;

    // With the source gone, a binary that still reads from it fails.
    sh.remove_path(&clone)?;
    remove_cargos_copies(sh)?;
    for lab in [installed.join("bin/lab"), unpacked.join("lab")] {
        main_job::check(sh, |sh| sh.cmd(&lab))?;
    }
    Ok(())
}

fn remove_cargos_copies(sh: &Shell) -> anyhow::Result<()> {
    let home = env::var_os("CARGO_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cargo")));
    let git = home.context("cannot find cargo's home")?.join("git");
    for copy in [sh.read_dir(git.join("db"))?, sh.read_dir(git.join("checkouts"))?].concat() {
        if copy.file_name().is_some_and(|name| name.to_string_lossy().starts_with(CLONE)) {
            sh.remove_path(copy)?;
        }
    }
    Ok(())
}
