//! Checks that a device keeps launches, graphs and copies in order, and that it can time them.

use super::{Comparison, FILE};
use crate::{Buffer, Device, Error, Kernel, Launch, Ptr, Result};

const LAUNCH: Launch = Launch { grid: [24, 1, 1], block: 128, shared_bytes: 64 * 1024 };
const COUNT: usize = 24 * 128;
/// Launches in a round. An even number, so that the values end where they began.
const STEPS: usize = 8;

/// The `step` kernel's buffers, and what they should hold.
struct Chain<'a> {
    device: &'a Device,
    values: [Buffer<u32>; 2],
    /// Arrivals and total.
    counters: Buffer<u32>,
    expected: Vec<u32>,
    expected_total: u32,
}

impl Chain<'_> {
    fn launch_round(&self) -> Result<()> {
        (0..STEPS).try_for_each(|step| {
            let (from, to, counters) = (&self.values[step % 2], &self.values[1 - step % 2], self.counters.ptr());
            let params: [Ptr<u32>; 4] = [from.ptr(), to.ptr(), counters, counters.add(1)];
            self.device.launch(&Kernel::new(FILE, "step"), LAUNCH, &params)
        })
    }

    fn expect_rounds(&mut self, rounds: usize) {
        for _ in 0..rounds * STEPS {
            self.expected = self.expected.iter().rev().map(|value| value.wrapping_mul(3).wrapping_add(1)).collect();
            self.expected_total = self.expected.iter().fold(self.expected_total, |sum, value| sum.wrapping_add(*value));
        }
    }

    fn verdict(&mut self, rounds: usize) -> Result<Option<String>> {
        self.expect_rounds(rounds);
        let right = self.values[0].read()? == self.expected && self.counters.read()? == [0, self.expected_total];
        Ok((!right).then(|| "the chain of launches gave wrong values".into()))
    }
}

pub fn exercise(device: &Device) -> Result<Vec<Comparison>> {
    let mut comparisons = Vec::new();
    let mut report = |name: &str, detail: String, failure| {
        comparisons.push(Comparison { name: name.into(), subject: device.info().kind, detail, failure });
    };
    let expected: Vec<_> = (0..COUNT as u32).collect();
    let values = [device.upload(&expected)?, device.alloc(COUNT)?];
    let mut chain = Chain { device, values, counters: device.zeros(2)?, expected, expected_total: 0 };

    let graph = device.capture(|| chain.launch_round())?;
    report("capture", "compiles, and runs nothing".into(), chain.verdict(0)?);
    (0..3).try_for_each(|_| chain.launch_round())?;
    report("dependent launches", format!("a chain of {}", 3 * STEPS), chain.verdict(3)?);
    graph.replay().and(graph.replay()).and(chain.launch_round()).and(graph.replay())?;
    report("graphs", "replayed among launches".into(), chain.verdict(4)?);

    let spare = device.upload(&[7, 8])?;
    for value in 0..4 {
        chain.values[0].write(0, &[value])?;
        chain.values[0].fill_bytes(1..2, 0)?;
        chain.values[0].copy_from(2, &spare, 0..2)?;
        chain.expected[..4].copy_from_slice(&[value, 0, 7, 8]);
        if value % 2 == 0 { chain.launch_round() } else { graph.replay() }?;
        chain.expect_rounds(1);
    }
    report("copies", "in order among launches and graphs".into(), chain.verdict(0)?);

    let launched = device.time(|| chain.launch_round())? / STEPS as u32;
    let replayed = device.time(|| graph.replay())? / STEPS as u32;
    let stopped = launched.min(replayed).is_zero().then(|| "no time passed".into());
    report("time", format!("{launched:.1?} a launch, {replayed:.1?} in a graph"), chain.verdict(2)?.or(stopped));
    let times = device.profile(|| graph.replay().and(chain.launch_round()))?;
    let least = times.iter().map(|(.., time)| *time).min().unwrap_or_default();
    let incomplete = (times.len() != 2 * STEPS || least.is_zero()).then(|| format!("its times are {times:?}"));
    report("profile", format!("{least:.1?} for the quickest launch"), chain.verdict(2)?.or(incomplete));

    // More than the ring of pinned memory holds, in pieces that do not divide it.
    let large: Vec<u32> = (0..6 << 20).collect();
    let buffer = device.alloc(large.len())?;
    buffer.write(0, &large)?;
    large.chunks(300_007).try_for_each(|piece| buffer.write(piece[0] as usize, piece))?;
    report("uploads", "24 MiB".into(), (buffer.read()? != large).then(|| "other values came back".into()));

    let refused = matches!(device.alloc::<u8>(1 << 50), Err(Error::OutOfMemory { .. }));
    report("out of memory", "for a pebibyte".into(), (!refused).then(|| "it was not reported".into()));
    report("guard bands", "whole after all this".into(), device.check_guards().err().map(|error| error.to_string()));
    Ok(comparisons)
}
