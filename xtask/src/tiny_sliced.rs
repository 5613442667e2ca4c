//! The rank-sliced fixture, which is too large to keep.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use xshell::Shell;

/// Write the `tiny` fixture in the rank-sliced layout
#[derive(clap::Args)]
pub struct Args {
    /// A new or empty folder
    folder: PathBuf,
    /// Ranks: 1, 2 or 4
    #[arg(long, default_value_t = 4)]
    tp: usize,
}

pub fn run(_: &Shell, Args { folder, tp }: Args) -> anyhow::Result<()> {
    ensure!([1, 2, 4].contains(&tp), "--tp must be 1, 2 or 4");
    std::fs::create_dir_all(&folder).with_context(|| format!("cannot make {}", folder.display()))?;
    ensure!(folder.read_dir()?.next().is_none(), "{} is not empty", folder.display());
    exl3_fixtures::write_tiny_sliced(&folder, tp);
    println!("wrote {}", folder.display());
    Ok(())
}
