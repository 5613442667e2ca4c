//! Takes and ends requests between steps. A step reads a chunk of prompts, or runs one round of decoding.
//!
//! The two never share a pass, so that a decoded row's result does not depend on who else is being served.

mod job;
mod prefill;
mod round;

use std::collections::VecDeque;
use std::ops::ControlFlow;

use job::{Job, Running};

use crate::trunk::Trunk;
use crate::{End, Engine, Error, Output, Request, Result, Ticket, Update, limits};

type OnUpdate<'a> = &'a mut dyn FnMut(Ticket, Update) -> ControlFlow<()>;

#[derive(Default)]
pub struct Scheduler {
    submitted: u64,
    waiting: VecDeque<Job>,
    running: Vec<Running>,
    /// Not yet returned by a step.
    ended: Vec<(Ticket, Output)>,
    last_step_was_prefill: bool,
}

impl Scheduler {
    /// Starts requests in the order of their arrival, while there is room.
    fn admit(&mut self, trunk: &mut Trunk) -> Result<()> {
        while let Some(job) = self.waiting.pop_front() {
            match job.open(trunk) {
                Ok(opened) => self.running.push(Running::new(job, opened)),
                Err(error @ Error::Device(_)) => {
                    self.waiting.push_front(job);
                    return Err(error);
                }
                // No request is under way whose end would make room.
                Err(error) if self.running.is_empty() => self.ended.push(job.finish(End::Failed(error))),
                Err(_) => {
                    self.waiting.push_front(job);
                    break;
                }
            }
        }
        Ok(())
    }

    /// Frees what the requests that have ended hold.
    fn retire(&mut self, trunk: &mut Trunk) {
        let ended = self.running.extract_if(.., |running| running.end.is_some());
        self.ended.extend(ended.map(|running| running.close(trunk)));
    }

    /// Prefill and decoding take turns, so that a long prompt does not silence the others.
    fn step(&mut self, trunk: &mut Trunk, on_update: OnUpdate) -> Result<()> {
        self.admit(trunk)?;
        let reading = self.running.iter().filter(|running| running.unread() > 0).count();
        let is_prefill = reading > 0 && (reading == self.running.len() || !self.last_step_was_prefill);
        self.last_step_was_prefill = is_prefill;
        if is_prefill {
            self.prefill(trunk, on_update)?
        } else {
            self.round(trunk, on_update)?
        }
        self.retire(trunk);
        Ok(())
    }
}

impl Engine {
    /// Queues a request, which starts in a later [`Engine::step`], once there is a sequence and pages for it.
    ///
    /// One that the whole KV cache could not hold is refused here.
    pub fn submit(&mut self, request: &Request) -> Result<Ticket> {
        limits::check_request(self.config(), request)?;
        let job = Job::new(Ticket(self.scheduler.submitted), request);
        let ticket = job.ticket;
        if request.needs_the_model() {
            self.trunk.cache.check_capacity(request.prompt.len())?;
            self.scheduler.waiting.push_back(job);
        } else {
            self.scheduler.ended.push(job.finish(End::Length));
        }
        self.scheduler.submitted += 1;
        Ok(ticket)
    }

    /// Runs one pass of the model for the submitted requests, and returns those that have ended.
    ///
    /// Returning `Break` from `on_update` ends that request, and nothing after that token is kept. One request's
    /// failure is its [`End::Failed`]. An error from here is the device's, and the engine is then of no more use.
    pub fn step(
        &mut self,
        mut on_update: impl FnMut(Ticket, Update) -> ControlFlow<()>,
    ) -> Result<Vec<(Ticket, Output)>> {
        self.scheduler.step(&mut self.trunk, &mut on_update)?;
        Ok(std::mem::take(&mut self.scheduler.ended))
    }

    /// Ends a request now, and returns what it has generated; or `None` if a step has already returned it.
    pub fn cancel(&mut self, ticket: Ticket) -> Option<Output> {
        let scheduler = &mut self.scheduler;
        if let Some(index) = scheduler.waiting.iter().position(|job| job.ticket == ticket) {
            return scheduler.waiting.remove(index).map(|job| job.finish(End::Stopped).1);
        }
        if let Some(index) = scheduler.running.iter().position(|running| running.job.ticket == ticket) {
            return Some(scheduler.running.remove(index).close(&mut self.trunk).1);
        }
        let index = scheduler.ended.iter().position(|&(ended, _)| ended == ticket)?;
        Some(scheduler.ended.remove(index).1)
    }

    /// Whether a step would have nothing to do or return.
    pub fn is_idle(&self) -> bool {
        self.waiting() + self.running() + self.scheduler.ended.len() == 0
    }

    /// How many requests have yet to start.
    pub fn waiting(&self) -> usize {
        self.scheduler.waiting.len()
    }

    /// How many requests hold a sequence.
    pub fn running(&self) -> usize {
        self.scheduler.running.len()
    }
}
