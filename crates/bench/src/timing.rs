//! Device time: of a whole call, and of each kernel in it.

use std::collections::BTreeMap;

use exl3_device::Device;
use exl3_engine::Result;

use crate::KernelTime;

const WARM_UPS: usize = 2;
const REPEATS: usize = 5;

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

pub fn median_seconds(device: &Device, work: impl Fn() -> Result<()>) -> Result<f64> {
    let times: Result<Vec<f64>> = (0..WARM_UPS + REPEATS).map(|_| Ok(device.time(&work)?.as_secs_f64())).collect();
    Ok(median(times?.split_off(WARM_UPS)))
}

/// `work` makes `calls` calls.
pub fn kernel_times(device: &Device, calls: usize, work: impl FnOnce() -> Result<()>) -> Result<Vec<KernelTime>> {
    let mut totals = BTreeMap::<_, (f64, f64)>::new();
    for (kernel, launch, time) in device.profile(work)? {
        let (launches, microseconds) = totals.entry((kernel.name, launch.grid)).or_default();
        *launches += 1.0 / calls as f64;
        *microseconds += time.as_secs_f64() * 1e6 / calls as f64;
    }
    let mut times: Vec<KernelTime> = totals
        .into_iter()
        .map(|((kernel, grid), (launches, microseconds))| KernelTime { kernel, grid, launches, microseconds })
        .collect();
    times.sort_by(|a, b| b.microseconds.total_cmp(&a.microseconds));
    Ok(times)
}

/// Seconds a call, and its kernels, for `calls` calls queued back to back as one graph.
pub fn time_calls(device: &Device, calls: usize, call: impl Fn(usize) -> Result<()>) -> Result<(f64, Vec<KernelTime>)> {
    device.rehearse(|| call(0))?;
    let graph = device.capture(|| (0..calls).try_for_each(&call))?;
    let seconds = median_seconds(device, || Ok(graph.replay()?))?;
    Ok((seconds / calls as f64, kernel_times(device, calls, || Ok(graph.replay()?))?))
}
