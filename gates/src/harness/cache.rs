//! The oracle's results on disk, so that a baseline and its mutants compute each once.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use exl3_oracle::Rows;

/// The file is only a shortcut: if it cannot be read or written, the result is computed.
pub(super) fn remembered(folder: Option<&Path>, key: &str, compute: impl FnOnce() -> Vec<Rows>) -> Vec<Rows> {
    let Some(folder) = folder else { return compute() };
    let file = folder.join(blake3::hash(key.as_bytes()).to_hex().as_str());
    fs::read(&file).ok().and_then(|bytes| decode(&bytes)).unwrap_or_else(|| {
        let results = compute();
        store(folder, &file, &results).ok();
        results
    })
}

/// Each matrix is its width, its number of values, and those values, all as f64.
fn store(folder: &Path, file: &Path, results: &[Rows]) -> io::Result<()> {
    let mut partial = tempfile::NamedTempFile::new_in(folder)?;
    for rows in results {
        partial.write_all(bytemuck::cast_slice(&[rows.width() as f64, rows.values().len() as f64]))?;
        partial.write_all(bytemuck::cast_slice(rows.values()))?;
    }
    partial.persist(file)?;
    Ok(())
}

fn decode(bytes: &[u8]) -> Option<Vec<Rows>> {
    let numbers: Vec<f64> = bytemuck::pod_collect_to_vec(bytes);
    let (mut rest, mut results) = (numbers.as_slice(), Vec::new());
    while let [width, count, after @ ..] = rest {
        let (values, after) = after.split_at_checked(*count as usize)?;
        results.push(Rows::new(*width as usize, values.to_vec()));
        rest = after;
    }
    Some(results)
}
