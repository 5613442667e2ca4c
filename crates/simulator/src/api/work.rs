//! What streams and graphs hold, and how each is done.

use super::{Result, Server, gemm::Gemm, graphs::Node, unsupported};
use crate::machine::{Device, Launch, Stop};
use crate::report::Kind;
use exl3_checker::concurrent::{Clock, Content, Race, Site, Timeline, Tracked};
use std::{ops::Range, rc::Rc};

#[derive(Clone)]
pub enum Work {
    Kernel(Launch),
    Copy {
        to: Rows,
        from: Rows,
    },
    Fill {
        to: Rows,
        pattern: Vec<u8>,
    },
    Gemm(Box<Gemm>),
    /// A graph inside another: a handle of its own, and its nodes.
    Graph(u64, Rc<[Node]>),
    Free(u64),
    /// A function of the program's, and its arguments.
    Callback([u64; 4]),
    Record(u64),
    /// In a graph, for an event from outside it.
    Wait(u64),
    Nothing,
}

/// Runs of `width` bytes: `height` of them in each of `depth` layers.
#[derive(Clone, Copy)]
pub struct Rows {
    pub start: u64,
    pub width: u64,
    pub pitch: u64,
    pub height: u64,
    pub layer: u64,
    pub depth: u64,
}

impl Rows {
    pub fn flat(start: u64, pitch: u64, width: u64, height: u64) -> Self {
        Self { start, width, pitch, height, layer: 0, depth: 1 }
    }

    /// From the first byte to the last.
    pub fn span(self) -> u64 {
        if [self.width, self.height, self.depth].contains(&0) {
            return 0;
        }
        let last =
            (self.depth - 1).saturating_mul(self.layer).saturating_add((self.height - 1).saturating_mul(self.pitch));
        last.saturating_add(self.width)
    }

    pub fn starts(self) -> impl Iterator<Item = u64> {
        let depth = if self.span() == 0 { 0 } else { self.depth };
        (0..depth).flat_map(move |z| (0..self.height).map(move |y| self.start + z * self.layer + y * self.pitch))
    }
}

/// Parts of a run that are not plainly written, by their offsets in it.
pub type Doubts = Vec<(Range<usize>, Content)>;

impl Server {
    /// Does work in its place on a stream. If the host `waits` for it, nothing later can race with it.
    pub(super) fn perform(&mut self, work: &Work, name: &str, stream: u64, clock: &mut Clock, waits: bool) -> Result {
        if self.lasting_error.is_some() {
            return Ok(());
        } else if let Some(timeline) = &mut self.device.timeline {
            if timeline.is_exhausted() {
                return unsupported("more work than the checks can follow in one process: use --no-checks");
            }
            let overlaps =
                self.streams.triggered.remove(&stream) && matches!(work, Work::Kernel(launch) if launch.starts_early);
            self.device.overlapped = timeline.last_pending(stream).filter(|_| overlaps);
            timeline.begin(clock);
        }
        let site = self.device.reporter.site(name);
        let outcome = match work {
            Work::Kernel(launch) => self.run_kernel(launch),
            Work::Gemm(gemm) => gemm.perform(&mut self.device, site),
            &Work::Copy { to, from } => {
                to.starts().zip(from.starts()).try_for_each(|starts| self.copy_run(starts, to.width, site, waits))
            }
            Work::Fill { to, pattern } => to.starts().try_for_each(|start| {
                let bytes = self.device.write_run(start, to.width, site)?;
                match pattern[..] {
                    [byte] => bytes.fill(byte),
                    _ => bytes.chunks_exact_mut(pattern.len()).for_each(|element| element.copy_from_slice(pattern)),
                }
                Ok(())
            }),
            &Work::Free(address) => {
                if let Some(index) = self.device.memory.starting_at(address) {
                    let _ = self.device.write_run(address, self.device.memory.allocations[index].len, site);
                    self.free(index);
                }
                Ok(())
            }
            &Work::Callback(call) => {
                // It may tell another thread of the program that the stream has got this far.
                self.host_waited(clock);
                self.lift_guards(true);
                self.program.call_back(call);
                Ok(())
            }
            &Work::Record(event) => {
                self.streams.record(event, clock.clone());
                Ok(())
            }
            &Work::Wait(event) => {
                clock.join(&self.streams.recorded(event));
                Ok(())
            }
            Work::Graph(..) => unreachable!("its nodes are performed one by one"),
            Work::Nothing => Ok(()),
        };
        if let Some(timeline) = &mut self.device.timeline {
            timeline.end(stream, clock);
            self.streams.triggered.extend(std::mem::take(&mut self.device.triggered_next).then_some(stream));
        }
        if !waits {
            self.guard(work, site, clock);
        }
        match outcome {
            Err(Stop::Unsupported(what)) => return unsupported(what),
            Err(Stop::Error(code)) => {
                self.lasting_error = Some(code);
                self.lift_guards(true);
                self.flush_printed();
            }
            Ok(()) => {}
        }
        Ok(())
    }

    fn copy_run(
        &mut self,
        (to, from): (u64, u64),
        bytes: u64,
        site: Site,
        waits: bool,
    ) -> std::result::Result<(), Stop> {
        let device = &mut self.device;
        let [into_device, out_of_device] = [to, from].map(|address| device.memory.contains(address));
        if !out_of_device {
            if into_device {
                self.program.read_into(from, device.write_run(to, bytes, site)?);
            } else {
                let data = self.program.read_bytes(from, bytes as usize);
                self.program.write_bytes(to, &data);
            }
            return Ok(());
        }
        let to_host = device.memory.near(to).is_none_or(|allocation| allocation.kind.is_host_visible());
        let doubts = device.read_run(from, bytes, site, !waits, !to_host)?;
        if into_device {
            device.write_run(to, bytes, site)?;
            // SAFETY: both runs were just found inside allocations.
            unsafe { device.memory.pointer(from).copy_to(device.memory.pointer(to), bytes as usize) };
        } else {
            self.program.write_bytes(to, device.memory.bytes(from, bytes));
        }
        device.pass_on(to, doubts, site);
        Ok(())
    }
}

impl Device {
    /// Lets `check` see a run's record, and reports the race that it finds.
    fn check_run(
        &mut self,
        (address, bytes): (u64, u64),
        (site, verb): (Site, &str),
        check: impl FnOnce(&mut Tracked, &Timeline, Range<usize>) -> Option<Race>,
    ) -> std::result::Result<(), Stop> {
        let Some(index) = self.memory.find(address, bytes) else {
            let place =
                self.memory.near(address).map_or(format!("address {address:#x}"), |near| near.describe(address));
            if self.timeline.is_some() && self.reporter.is_new(Kind::Fault, [site, 0]) {
                self.reporter.finding(
                    Kind::Fault,
                    &self.reporter.place(site),
                    &format!("{verb} {bytes} bytes at {place}, out of bounds"),
                );
            }
            return Err(Stop::ILLEGAL_ADDRESS);
        };
        let allocation = &mut self.memory.allocations[index];
        let offsets = allocation.offsets(address, bytes);
        if let (Some(tracked), Some(timeline)) = (&mut allocation.tracked, &self.timeline)
            && let Some(race) = check(tracked, timeline, offsets)
            && self.reporter.is_new(Kind::Race, [site, race.site])
        {
            let (byte, earlier) =
                (allocation.describe(allocation.start + race.offset as u64), if race.wrote { "write" } else { "read" });
            let what = format!(
                "{verb} {byte}, with nothing to order it after the {earlier} by another stream at {}",
                self.reporter.place(race.site)
            );
            self.reporter.finding(Kind::Race, &self.reporter.place(site), &what);
        }
        Ok(())
    }

    /// Suspect parts are always among the doubts, and merely `unwritten` ones if asked for.
    pub fn read_run(
        &mut self,
        address: u64,
        bytes: u64,
        site: Site,
        kept: bool,
        unwritten: bool,
    ) -> std::result::Result<Doubts, Stop> {
        let mut doubts = Vec::new();
        self.check_run((address, bytes), (site, "reads"), |tracked, timeline, offsets| {
            if unwritten || tracked.may_be_suspect() {
                let relative =
                    |(run, content): (Range<usize>, _)| (run.start - offsets.start..run.end - offsets.start, content);
                doubts.extend(tracked.doubtful(offsets.clone()).into_iter().map(relative));
            }
            tracked.read(timeline, offsets, site, kept)
        })?;
        Ok(doubts)
    }

    pub fn write_run(&mut self, address: u64, bytes: u64, site: Site) -> std::result::Result<&mut [u8], Stop> {
        self.check_run((address, bytes), (site, "writes"), |tracked, timeline, offsets| {
            tracked.write(timeline, offsets, site)
        })?;
        Ok(self.memory.bytes(address, bytes))
    }

    /// Marks what was just written at `address`; or, if the host has it, reports what is suspect.
    pub fn pass_on(&mut self, address: u64, doubts: Doubts, site: Site) {
        let index =
            self.memory.find(address, 1).filter(|&index| !self.memory.allocations[index].kind.is_host_visible());
        for (run, content) in doubts {
            if let Some(allocation) = index.map(|index| &mut self.memory.allocations[index]) {
                let offsets = allocation.offsets(address + run.start as u64, run.len() as u64);
                allocation.tracked.iter_mut().for_each(|tracked| tracked.mark(offsets.clone(), content));
            } else if let Content::Suspect(origin) = content {
                self.report_unwritten(origin, &format!("changes what {} gives the host", self.reporter.place(site)));
            }
        }
    }
}
