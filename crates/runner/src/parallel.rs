//! Work that blocks on processes or devices, and so gets a pool of its own.

use anyhow::Result;
use rayon::prelude::*;

/// The results of `work` for each item, in order. Items start in order too, and after an error no more start.
pub fn in_parallel<'a, I: Sync, T: Send>(
    items: &'a [I],
    jobs: usize,
    work: impl Fn(&'a I) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(jobs.min(items.len()).max(1)).build()?;
    let numbered = || items.iter().enumerate().par_bridge().map(|(index, item)| Ok((index, work(item)?))).collect();
    let mut results: Vec<_> = pool.install::<_, Result<_>>(numbered)?;
    results.sort_by_key(|(index, _)| *index);
    Ok(results.into_iter().map(|(_, result)| result).collect())
}
