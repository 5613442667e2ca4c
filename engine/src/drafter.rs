//! What the scheduler asks of a drafter. Whatever one proposes, the text is the trunk's own.

use std::time::Duration;

use crate::cache::Ring;
use crate::context::Context;
use crate::model::{Follower, Model};
use crate::step::Step;
use crate::stepper::Stepper;
use crate::{Result, Round, Ticket};

/// A sequence at the start of a round.
pub struct Anchored<'a> {
    pub ticket: Ticket,
    /// Its rows' `sequence`, and so its place in every ring.
    pub slot: usize,
    /// The prompt and the output. The last is the anchor, which the trunk has not been fed.
    pub tokens: &'a [u32],
    /// The most drafted tokens that can follow it.
    pub most: usize,
    /// How many tokens the request may still generate.
    pub remaining: usize,
}

/// What a round took, for all its sequences.
#[derive(Clone, Copy, Debug)]
pub struct Cost {
    /// Of the trunk's pass.
    pub rows: usize,
    pub draft: Duration,
    pub check: Duration,
    /// Whether `check` is free of compiling and capturing.
    pub is_steady: bool,
}

pub trait Drafter: Send {
    /// The tokens to check after each anchor, up to `room` in all. What does not fit is cut.
    fn propose(
        &mut self,
        stepper: &mut Stepper,
        model: &Model,
        sequences: &[Anchored],
        room: usize,
    ) -> Result<Vec<Vec<u32>>>;

    /// How a round went.
    fn learn(&mut self, _rounds: &[(Ticket, Round)], _cost: Cost) {}

    /// A request has ended.
    fn forget(&mut self, _ticket: Ticket) {}

    /// Launches to add to every pass of the trunk.
    fn follow<'a>(&'a self, _context: &'a Context, _step: &'a Step) -> Option<Follower<'a>> {
        None
    }

    /// Its state, which snapshots save and restore.
    fn rings(&self) -> Vec<&Ring> {
        Vec::new()
    }

    /// Prepares each pass that up to this many sequences can need.
    fn warm_up(&mut self, _stepper: &mut Stepper, _model: &Model, _sequences: usize) -> Result<()> {
        Ok(())
    }
}

pub(crate) fn drafter_rings(drafter: &Option<Box<dyn Drafter>>) -> Vec<&Ring> {
    drafter.as_ref().map(|drafter| drafter.rings()).unwrap_or_default()
}
