//! Internal: the repository's chores. Each is a module with an `Args` and a `run`.

mod schema;
mod screenshot;

use std::path::Path;

use clap::Parser;
use xshell::Shell;

/// The repository's chores.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Chore {
    Schema(schema::Args),
    Screenshot(screenshot::Args),
}

fn main() -> anyhow::Result<()> {
    let chore = Chore::parse();
    let sh = Shell::new()?;
    sh.change_dir(root());
    match chore {
        Chore::Schema(args) => schema::run(&sh, args),
        Chore::Screenshot(args) => screenshot::run(&sh, args),
    }
}

/// The repository's root, where every chore's shell starts.
fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is a folder of the repository")
}
