//! Jetson's processor, without a Jetson.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use xshell::{Shell, cmd};

use crate::main_job;

const TARGET: &str = "aarch64-unknown-linux-gnu";
/// conda-forge's compiler and standard library must be of one version.
const CONDA_RUST: &str = "1.94.0";

/// Cross-build for aarch64, and run the main job on the cpu device under qemu
#[derive(clap::Args)]
pub struct Args {}

pub fn run(sh: &Shell, _: Args) -> anyhow::Result<()> {
    let tools = "source .ci/lib.sh; need_command aarch64-linux-gnu-g++ g++-aarch64-linux-gnu; need_command qemu-aarch64 qemu-user";
    cmd!(sh, "bash -euc {tools}").run()?;
    let work = sh.create_dir(crate::root().join("target/aarch64"))?;
    let bin = toolchain(sh, &work)?.join("bin");
    cmd!(sh, "{bin}/cargo build --release --locked --package exl3-lab --target {TARGET} --target-dir {work}")
        .env("RUSTC", bin.join("rustc"))
        .env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", "aarch64-linux-gnu-gcc")
        .run()?;

    cmd!(sh, "aarch64-linux-gnu-gcc -shared -fPIC -o {work}/own-path.so xtask/qemu/own-path.c").run()?;
    cmd!(sh, "cp xtask/qemu/lab {work}/lab").run()?;
    main_job::check(sh, |sh| sh.cmd(work.join("lab")).env("CXX", "aarch64-linux-gnu-g++"))
}

/// The folder of a toolchain that has the target: the usual one if rustup has added it, else conda-forge's.
fn toolchain(sh: &Shell, work: &Path) -> anyhow::Result<PathBuf> {
    let has_target = |root: &Path| root.join("lib/rustlib").join(TARGET).exists();
    let usual = PathBuf::from(cmd!(sh, "rustc --print sysroot").read()?);
    if has_target(&usual) {
        return Ok(usual);
    }
    let conda = work.join("rust");
    if !has_target(&conda) {
        let path = env::var_os("PATH").context("PATH is not set")?;
        let found = env::split_paths(&path).any(|folder| folder.join("micromamba").exists());
        ensure!(found, "run `rustup target add {TARGET}`, or install micromamba");
        cmd!(
            sh,
            "micromamba create --yes --quiet --prefix {conda} --channel conda-forge
             rust={CONDA_RUST} rust-std-{TARGET}={CONDA_RUST}"
        )
        .run()?;
    }
    Ok(conda)
}
