//! Jetson's processor, without a Jetson.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use xshell::{Shell, cmd};

use crate::main_job;

const TARGET: &str = "aarch64-unknown-linux-gnu";
/// conda-forge's compiler and standard library must be of one version.
const CONDA_RUST: &str = "1.94.0";

/// Cross-build for aarch64, and run the main job and `lab exec` under qemu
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
    main_job::check(sh, |sh| sh.cmd(work.join("lab")).env("CXX", "aarch64-linux-gnu-g++"))?;
    check_exec(sh, &work)
}

/// `lab exec` must build its stand-ins, run an aarch64 program, find a race, and agree with a GPU on every instruction.
fn check_exec(sh: &Shell, work: &Path) -> anyhow::Result<()> {
    let folder = sh.create_temp_dir()?;
    let (folder, tests) = (folder.path(), crate::root().join("crates/simulator/tests"));
    cmd!(sh, "cp xtask/qemu/cc {folder}").run()?;
    let path = env::var_os("PATH").context("PATH is not set")?;
    let path = env::join_paths([folder.into()].into_iter().chain(env::split_paths(&path)))?;
    let exec = |program: &str, input: &Path| {
        let emulator = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"];
        let command = cmd!(sh, "{work}/lab exec --gpu h200 -- {emulator...} {folder}/{program} {input}");
        command.env("PATH", &path).env("LAB_CACHE", folder)
    };
    for (program, source) in [("launch", "launch.cpp"), ("run", "instructions/run.cpp")] {
        cmd!(sh, "aarch64-linux-gnu-g++ -std=c++17 -O1 {tests}/{source} -ldl -o {folder}/{program}").run()?;
    }

    let (right, wrong) = (Path::new("xtask/qemu/barrier.ptx"), folder.join("race.ptx"));
    ensure!(exec("launch", right).read()? == "sum 256", "the kernel's result is wrong");
    sh.write_file(&wrong, sh.read_file(right)?.replace("bar.sync 0;", ""))?;
    ensure!(exec("launch", &wrong).ignore_status().read_stderr()?.starts_with("race:"), "the race was not found");

    let (here, on_gpu) =
        (exec("run", &tests.join("instructions/cases.txt")).read()?, tests.join("instructions/h200.txt"));
    let on_gpu = sh.read_file(on_gpu)?;
    ensure!(here.lines().count() == on_gpu.lines().count(), "not every instruction ran");
    for (here, there) in here.lines().zip(on_gpu.lines()) {
        // An approximate form counts its results outside the bound, of which a GPU has a few itself.
        let right = there.split_once(" far ").map_or(there.into(), |(_, form)| format!("   0 far {form}"));
        ensure!(here == right, "an instruction differs from a GPU's: {here}");
    }
    println!("lab exec ran a kernel, found its race, and agrees with an H200 in {} forms", here.lines().count());
    Ok(())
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
