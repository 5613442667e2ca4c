//! Memory in use. Limits are on resident memory: a GPU driver and the cpu device both reserve far more address space
//! than they touch.

use std::fs;

/// Bytes that these processes hold and that no file backs.
pub(super) fn resident(ids: &[i32]) -> u64 {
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
