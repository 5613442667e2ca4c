//! Internal: the repository's chores. Each is a module with an `Args` and a `run`.

mod aarch64;
mod host_faults;
mod install_check;
mod main_job;
mod mutate_record;
mod release;
mod sample;
mod schema;
mod seeds;
mod tiny_sliced;

use std::path::Path;

use clap::Parser;
use xshell::Shell;

/// The repository's chores.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Chore {
    Aarch64(aarch64::Args),
    HostFaults(host_faults::Args),
    InstallCheck(install_check::Args),
    MutateRecord(mutate_record::Args),
    Release(release::Args),
    TinySliced(tiny_sliced::Args),
    Sample(sample::Args),
    Schema(schema::Args),
    Seeds(seeds::Args),
}

fn main() -> anyhow::Result<()> {
    let chore = Chore::parse();
    let sh = Shell::new()?;
    // A binary that was copied to another machine is run from the root there.
    if !sh.path_exists("xtask/Cargo.toml") {
        sh.change_dir(root());
    }
    match chore {
        Chore::Aarch64(args) => aarch64::run(&sh, args),
        Chore::HostFaults(args) => host_faults::run(&sh, args),
        Chore::InstallCheck(args) => install_check::run(&sh, args),
        Chore::MutateRecord(args) => mutate_record::run(&sh, args),
        Chore::Release(args) => release::run(&sh, args),
        Chore::TinySliced(args) => tiny_sliced::run(&sh, args),
        Chore::Sample(args) => sample::run(&sh, args),
        Chore::Schema(args) => schema::run(&sh, args),
        Chore::Seeds(args) => seeds::run(&sh, args),
    }
}

/// The repository's root, where every chore's shell starts.
fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is a folder of the repository")
}
