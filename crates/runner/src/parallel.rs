//! Work that blocks on processes or devices, and so gets threads of its own in place of rayon's.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread;

use anyhow::Result;

/// The results of `work` for each index, in order. After an error, no more work starts.
pub fn in_parallel<T: Send>(count: usize, jobs: usize, work: impl Fn(usize) -> Result<T> + Sync) -> Result<Vec<T>> {
    let (next, failed) = (AtomicUsize::new(0), AtomicBool::new(false));
    let take = || Some(next.fetch_add(1, Relaxed)).filter(|index| *index < count && !failed.load(Relaxed));
    let share = || -> Vec<_> {
        std::iter::from_fn(take)
            .map(|index| (index, work(index).inspect_err(|_| failed.store(true, Relaxed))))
            .collect()
    };
    let mut results: Vec<_> = thread::scope(|scope| {
        let threads: Vec<_> = (0..jobs.min(count)).map(|_| scope.spawn(share)).collect();
        threads.into_iter().flat_map(|it| it.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))).collect()
    });
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}
