//! What the lab itself costs on a large tree, with a build and a test that cost next to nothing.

use std::path::PathBuf;
use std::time::Instant;

use xshell::{Shell, cmd};

const FILES_A_FOLDER: usize = 50;
const FILE_BYTES: usize = 4096;

/// Measure the lab's own cost for each mutant on a large tree
#[derive(clap::Args)]
pub struct Args {
    #[arg(long, default_value_t = 20_000)]
    files: usize,
    #[arg(long, default_value_t = 20)]
    mutants: usize,
    /// The binary to measure, instead of a release build of this checkout
    #[arg(long)]
    lab: Option<PathBuf>,
}

pub fn run(sh: &Shell, args: Args) -> anyhow::Result<()> {
    if args.lab.is_none() {
        cmd!(sh, "cargo build --release --locked --package exl3-lab").run()?;
    }
    let lab = sh.current_dir().join(args.lab.unwrap_or("target/release/lab".into()));
    let folder = sh.create_temp_dir()?;
    let _inside = sh.push_dir(folder.path());
    for file in 0..args.files {
        sh.write_file(format!("tree/{}/{file}.cu", file / FILES_A_FOLDER), format!("{file:FILE_BYTES$}\n"))?;
    }
    let names: Vec<_> = (0..args.mutants).map(|mutant| format!("m{mutant}")).collect();
    let mutants: String =
        names.iter().map(|name| format!("[mutants.{name}]\nfile = '0/0.cu'\nappend = '{name}'\n")).collect();
    let gate = format!("[gates.g]\nrun = '! grep m built'\nmutants = {names:?}\n");
    sh.write_file("tree/lab.toml", format!("build = 'cp 0/0.cu built'\nartifacts = ['built']\n{gate}{mutants}"))?;

    let seconds = |mutate: &str| {
        let start = Instant::now();
        cmd!(sh, "{lab} gate g --mutate {mutate} -d tree --scratch scratch").quiet().ignore_stderr().read()?;
        anyhow::Ok(start.elapsed().as_secs_f64())
    };
    println!("{} files of {FILE_BYTES} bytes", args.files);
    println!("first run, one mutant: {:.2} s", seconds("m0")?);
    let (one, all) = (seconds("m0")?, seconds("all")?);
    println!("later run, one mutant: {one:.2} s");
    println!("later run, {} mutants: {all:.2} s, or {:.3} s a mutant", args.mutants, all / args.mutants as f64);
    Ok(())
}
