//! Streams and events: what each piece of work is ordered after.

use super::work::Work;
use super::{Failure, INVALID_HANDLE, INVALID_VALUE, Result, Server};
use exl3_checker::concurrent::Clock;
use std::collections::{HashMap, HashSet};
use std::time::Instant;

pub const LEGACY: u64 = 1;
const PER_THREAD: u64 = 2;
const NON_BLOCKING: u64 = 1;
const DISABLE_TIMING: u64 = 2;
/// In a capture, makes an event a node of the graph and not merely an edge.
const EXTERNAL: u64 = 1;

#[derive(Default)]
pub struct Stream {
    pub clock: Clock,
    /// Not ordered with the legacy stream.
    pub non_blocking: bool,
    priority: i32,
    pub capture: Option<Tails>,
}

/// A place in a graph that is being captured: the nodes that the next one follows.
#[derive(Clone)]
pub struct Tails {
    pub graph: u64,
    pub nodes: Vec<usize>,
}

#[derive(Default)]
struct Event {
    timed: bool,
    recorded: Option<(Clock, Instant)>,
    captured: Option<Tails>,
}

#[derive(Default)]
pub struct Streams {
    pub all: HashMap<u64, Stream>,
    events: HashMap<u64, Event>,
    /// What the legacy stream must follow of streams that were destroyed.
    destroyed: Clock,
    /// Streams, and chains of a graph, whose last work was a kernel that lets the next start early.
    pub triggered: HashSet<u64>,
}

impl Streams {
    pub fn record(&mut self, event: u64, clock: Clock) {
        if let Some(event) = self.events.get_mut(&event) {
            (event.recorded, event.captured) = (Some((clock, Instant::now())), None);
        }
    }

    /// What the last record of an event follows.
    pub fn recorded(&self, event: u64) -> Clock {
        self.events.get(&event).and_then(|event| Some(event.recorded.as_ref()?.0.clone())).unwrap_or_default()
    }

    pub fn get(&mut self, stream: u64) -> &mut Stream {
        self.all.entry(stream).or_default()
    }

    fn event(&mut self, event: u64) -> Result<&mut Event> {
        self.events.get_mut(&event).ok_or(INVALID_HANDLE)
    }
}

impl Server {
    pub(super) fn stream_call(&mut self, name: &str, [a, b, c, ..]: [u64; 24]) -> Result {
        let name = name.strip_prefix("cuda").or(name.strip_prefix("cu")).unwrap_or(name);
        // The runtime's plainest forms take no flags.
        let flags = if matches!(self.call.name.as_str(), "cudaStreamCreate" | "cudaEventCreate") { 0 } else { b };
        match name {
            "StreamCreate" | "StreamCreateWithFlags" | "StreamCreateWithPriority" => {
                let (handle, priority) = (self.new_handle(), if name.ends_with("Priority") { c as i32 } else { 0 });
                self.streams
                    .all
                    .insert(handle, Stream { non_blocking: flags & NON_BLOCKING != 0, priority, ..Stream::default() });
                self.give(a, handle)
            }
            "StreamDestroy" => {
                let stream = self.streams.all.remove(&a).filter(|_| a > PER_THREAD).ok_or(INVALID_HANDLE)?;
                if !stream.non_blocking {
                    self.streams.destroyed.join(&stream.clock);
                }
                Ok(())
            }
            "StreamGetFlags" => self
                .stream(a)
                .map(|stream| self.streams.get(stream).non_blocking)
                .and_then(|flag| self.give(b, u32::from(flag))),
            "StreamGetPriority" => self
                .stream(a)
                .map(|stream| self.streams.get(stream).priority)
                .and_then(|priority| self.give(b, priority)),
            "StreamGetId" => self.stream(a).and_then(|stream| self.give(b, stream)),
            "StreamGetDevice" => self.give(b, 0),
            "StreamGetCtx" => self.give(b, super::devices::CONTEXT),
            "StreamSetAttribute" => Ok(()),
            "StreamSynchronize" | "StreamQuery" => self.wait_for_stream(a),
            "DeviceSynchronize" | "CtxSynchronize" | "ThreadSynchronize" => self.wait_for_device(),
            "LaunchHostFunc" => self.submit(a, Work::Callback([b, c, 0, 0])),
            "StreamAddCallback" => self.submit(a, Work::Callback([b, a, 0, c])),
            "StreamWaitEvent" => self.wait_for_event(a, b, c & EXTERNAL != 0),
            "EventCreate" | "EventCreateWithFlags" => {
                let handle = self.new_handle();
                self.streams.events.insert(handle, Event { timed: flags & DISABLE_TIMING == 0, ..Event::default() });
                self.give(a, handle)
            }
            "EventDestroy" => self.streams.events.remove(&a).map(drop).ok_or(INVALID_HANDLE),
            "EventRecord" | "EventRecordWithFlags" => {
                let stream = self.stream(b)?;
                let captured =
                    self.streams.get(stream).capture.clone().filter(|_| name == "EventRecord" || c & EXTERNAL == 0);
                self.streams.event(a)?.captured.clone_from(&captured);
                if captured.is_some() { Ok(()) } else { self.submit(b, Work::Record(a)) }
            }
            "EventSynchronize" | "EventQuery" => match self.streams.event(a)? {
                Event { captured: Some(_), .. } => Err(Failure::Code(907)),
                _ => {
                    self.host_waited(&self.streams.recorded(a));
                    Ok(())
                }
            },
            "EventElapsedTime" => {
                let mut time = |event| {
                    self.streams
                        .event(event)
                        .and_then(|event| event.recorded.clone().filter(|_| event.timed).ok_or(INVALID_HANDLE))
                };
                let ((first, start), (second, end)) = (time(b)?, time(c)?);
                // It succeeds only once both have happened.
                [first, second].iter().for_each(|clock| self.host_waited(clock));
                self.give(a, 1e3 * ((end - start).as_secs_f32() - (start - end).as_secs_f32()))
            }
            _ => Err(Failure::Unknown),
        }
    }

    /// The key of the stream that a handle means in the present call.
    pub(super) fn stream(&mut self, handle: u64) -> Result<u64> {
        let per_thread = handle == PER_THREAD
            || handle == 0 && ["_ptsz", "_ptds"].iter().any(|suffix| self.call.name.ends_with(suffix));
        match handle {
            _ if per_thread => Ok(1 << 60 | self.call.thread),
            0 | LEGACY => Ok(LEGACY),
            _ => self.streams.all.contains_key(&handle).then_some(handle).ok_or(INVALID_HANDLE),
        }
    }

    /// What the next work on a stream follows. The legacy stream and the blocking ones wait for each other.
    pub(super) fn next_on(&mut self, stream: u64) -> Result<Clock> {
        let Stream { clock, non_blocking, .. } = self.streams.get(stream);
        let (mut clock, non_blocking) = (clock.clone(), *non_blocking);
        if stream == LEGACY {
            clock.join(&self.streams.destroyed);
            for other in self.streams.all.values().filter(|other| !other.non_blocking) {
                clock.join(&other.clock);
                if let Some(tails) = &other.capture {
                    return Err(self.graphs.invalidate(tails.graph, 906));
                }
            }
        } else if !non_blocking {
            clock.join(&self.streams.get(LEGACY).clock);
        }
        Ok(clock)
    }

    pub(super) fn submit(&mut self, handle: u64, work: Work) -> Result {
        self.enqueue(handle, work, false)
    }

    pub(super) fn submit_and_wait(&mut self, handle: u64, work: Work) -> Result {
        self.enqueue(handle, work, true)
    }

    fn enqueue(&mut self, handle: u64, work: Work, waits: bool) -> Result {
        let (stream, name) = (self.stream(handle)?, self.call.name.clone());
        if let Some(tails) = &mut self.streams.get(stream).capture {
            // Memory that a graph frees is used again by its next launch.
            let work = if matches!(work, Work::Free(_)) { Work::Nothing } else { work };
            return self.graphs.capture(tails, name, work);
        }
        let mut clock = self.next_on(stream)?;
        self.perform(&work, &name, stream, &mut clock, waits)?;
        if waits {
            self.host_waited(&clock);
        }
        self.streams.get(stream).clock = clock;
        Ok(())
    }

    fn wait_for_event(&mut self, handle: u64, event: u64, external: bool) -> Result {
        let (stream, state) = (self.stream(handle)?, self.streams.event(event)?);
        let (captured, recorded) = (state.captured.clone(), state.recorded.clone());
        match (&mut self.streams.get(stream).capture, captured) {
            (Some(_), _) if external => return self.submit(handle, Work::Wait(event)),
            (_, Some(tails)) if !self.graphs.is_capturing(tails.graph) => return Err(INVALID_VALUE),
            (Some(own), Some(tails)) if own.graph == tails.graph => own.nodes.extend(tails.nodes),
            (Some(own), captured) if captured.is_some() || recorded.is_some() => {
                return Err(self.graphs.invalidate(own.graph, 905));
            }
            (own @ None, Some(tails)) => *own = Some(tails),
            _ => self.streams.get(stream).clock.join(&recorded.map(|(clock, _)| clock).unwrap_or_default()),
        }
        Ok(())
    }

    fn wait_for_stream(&mut self, handle: u64) -> Result {
        let stream = self.stream(handle)?;
        if let Some(tails) = &self.streams.get(stream).capture {
            return Err(self.graphs.invalidate(tails.graph, 900));
        }
        self.next_on(stream).map(|clock| self.host_waited(&clock))
    }

    pub(super) fn wait_for_device(&mut self) -> Result {
        self.outside_capture()?;
        self.device.timeline.iter_mut().for_each(|timeline| timeline.host_waited_for_all());
        self.streams.destroyed = Clock::default();
        self.lift_guards(true);
        self.flush_printed();
        Ok(())
    }

    pub(super) fn host_waited(&mut self, clock: &Clock) {
        self.device.timeline.iter_mut().for_each(|timeline| timeline.host_waited(clock));
        self.lift_guards(false);
        self.flush_printed();
    }

    pub(super) fn flush_printed(&mut self) {
        if !self.device.printed.is_empty() {
            self.program.print(&std::mem::take(&mut self.device.printed));
        }
    }
}
