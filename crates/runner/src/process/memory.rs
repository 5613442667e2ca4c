//! Memory in use. Limits are on resident memory: a GPU driver and the cpu device both reserve far more address space
//! than they touch.

use std::fs;

/// Left to the rest of a machine that hangs when it runs out.
const RESERVE: u64 = 1 << 30;

/// Holds one command to its limit.
pub(super) struct Gauge {
    limit: Option<u64>,
    /// What the machine had available at the start, if it is watched.
    available: Option<u64>,
}

impl Gauge {
    pub fn new(limit: Option<u64>, watches_machine: bool) -> Self {
        Self { limit, available: watches_machine.then(available).flatten() }
    }

    /// The limit that has been passed.
    pub fn exceeded(&self, processes: &[i32]) -> Option<u64> {
        self.passed(resident(processes), self.available.and_then(|_| available()))
    }

    fn passed(&self, resident: u64, available: Option<u64>) -> Option<u64> {
        let taken = self.available.zip(available).map_or(0, |(before, now)| before.saturating_sub(now));
        let room = self.available.map(|before| before.saturating_sub(RESERVE));
        self.limit.into_iter().chain(room).min().filter(|limit| resident.max(taken) > *limit)
    }
}

fn available() -> Option<u64> {
    kibibytes(&fs::read_to_string("/proc/meminfo").ok()?, "MemAvailable:")
}

/// Bytes that these processes hold and that no file backs.
fn resident(ids: &[i32]) -> u64 {
    let of = |id: &i32| {
        let status = fs::read_to_string(format!("/proc/{id}/status")).ok()?;
        kibibytes(&status, "RssAnon:").or_else(|| kibibytes(&status, "VmRSS:"))
    };
    ids.iter().filter_map(of).sum()
}

/// The default limit for each of `jobs` processes: a share of the machine, with room for a compiler.
pub(crate) fn memory_share(jobs: usize) -> Option<u64> {
    const LEAST: u64 = 4 << 30;
    let machine = kibibytes(&fs::read_to_string("/proc/meminfo").ok()?, "MemTotal:")?;
    let container = fs::read_to_string("/sys/fs/cgroup/memory.max").ok().and_then(|text| text.trim().parse().ok());
    let usable = machine.min(container.unwrap_or(machine)) / 10 * 9;
    Some((usable / jobs as u64).max(LEAST).min(usable))
}

fn kibibytes(table: &str, key: &str) -> Option<u64> {
    let value = table.lines().find_map(|line| line.strip_prefix(key))?;
    Some(value.split_whitespace().next()?.parse::<u64>().ok()? * 1024)
}

#[test]
fn memory_that_no_process_is_charged_for_counts_where_the_machine_is_watched() {
    let watched = |limit: u64| Gauge { limit: Some(limit << 30), available: Some(100 << 30) };
    assert_eq!(watched(8).passed(1 << 30, Some(95 << 30)), None);
    assert_eq!(watched(8).passed(1 << 30, Some(90 << 30)), Some(8 << 30));
    assert_eq!(watched(115).passed(1 << 30, Some(1 << 29)), Some(99 << 30));
    assert_eq!(Gauge::new(Some(8 << 30), false).passed(1 << 30, Some(0)), None);
}
