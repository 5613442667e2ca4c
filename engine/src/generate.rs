//! Generation for a batch of prompts, on top of [`Engine::step`].

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use crate::cache::PAGE_TOKENS;
use crate::{Engine, Error, Output, Request, Result, Ticket, Update, limits};

/// Progress, as it happens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// A chunk of the prompts has been read.
    Prefill {
        /// Tokens of all the prompts, so far.
        done: usize,
        /// Tokens of all the prompts.
        total: usize,
    },
    /// A token has been generated.
    Token {
        /// Its request's index.
        request: usize,
        /// EOS only if the request ignores it.
        id: u32,
    },
}

impl Engine {
    /// Continues the prompts as one batch, and returns their outputs in the same order.
    ///
    /// Sequences opened with [`Engine::begin`] are left as they are. Returning `Break` from `on_event` stops all.
    pub fn generate(
        &mut self,
        requests: &[Request],
        on_event: impl FnMut(Event) -> ControlFlow<()>,
    ) -> Result<Vec<Output>> {
        self.check_batch(requests)?;
        let (mut tickets, mut outputs) = (Vec::new(), BTreeMap::new());
        let submitted = requests.iter().try_for_each(|request| self.submit(request).map(|ticket| tickets.push(ticket)));
        let result = submitted.and_then(|()| self.run_batch(requests, &tickets, &mut outputs, on_event));
        let outputs = tickets.iter().filter_map(|ticket| outputs.remove(ticket).or_else(|| self.cancel(*ticket)));
        result.and(Ok(outputs.collect()))
    }

    /// Refuses a batch that cannot start all at once.
    fn check_batch(&self, requests: &[Request]) -> Result<()> {
        if !self.is_idle() {
            return Err(Error::Invalid("`generate` cannot run while submitted requests are under way".into()));
        }
        requests.iter().try_for_each(|request| limits::check_request(self.config(), request))?;
        let working = || requests.iter().filter(|request| request.needs_the_model());
        self.trunk.cache.check_slots(working().count())?;
        let needed = working().map(|request| request.prompt.len().div_ceil(PAGE_TOKENS)).sum();
        if needed > self.free_pages() { Err(Error::PoolFull { needed, free: self.free_pages() }) } else { Ok(()) }
    }

    fn run_batch(
        &mut self,
        requests: &[Request],
        tickets: &[Ticket],
        outputs: &mut BTreeMap<Ticket, Output>,
        mut on_event: impl FnMut(Event) -> ControlFlow<()>,
    ) -> Result<()> {
        let total = requests.iter().filter(|it| it.needs_the_model()).map(|it| it.prompt.len()).sum();
        let (mut read, mut flow) = (vec![0; requests.len()], ControlFlow::Continue(()));
        while flow.is_continue() && !self.is_idle() {
            outputs.extend(self.step(|ticket, update| {
                flow?;
                let request = tickets.partition_point(|&earlier| earlier < ticket);
                flow = on_event(match update {
                    Update::Token { id, .. } => Event::Token { request, id },
                    Update::Prefill { done, .. } => {
                        read[request] = done;
                        Event::Prefill { done: read.iter().sum(), total }
                    }
                });
                flow
            })?);
        }
        Ok(())
    }
}
