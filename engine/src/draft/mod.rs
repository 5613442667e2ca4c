//! Drafting: where proposals come from, and how much of each the trunk checks. See `docs/drafting.md`.

pub mod chain;
pub mod context_rows;
mod costs;
pub mod dspark;
mod ngram;
mod rule;

use std::collections::HashMap;
use std::path::Path;

use exl3_checkpoint::{Checkpoint, Weights};
use exl3_device::{Device, Kernel};

use self::costs::Costs;
use self::dspark::Dspark;
use self::ngram::Ngrams;
use self::rule::Account;
use crate::cache::Ring;
use crate::context::Context;
use crate::drafter::{Anchored, Cost, Drafter};
use crate::model::{Follower, Model};
use crate::step::{ROUND_ROWS, Step};
use crate::stepper::Stepper;
use crate::{Result, Round, Settings, Ticket};

/// The most sequences that draft in one round. A larger batch leaves the card little time to gain.
pub const MOST_BLOCKS: usize = 8;
/// Of every kernel of `draft.cu`.
pub(crate) const THREADS: usize = 256;

pub(crate) fn kernel(function: &str) -> Kernel {
    Kernel::new("draft.cu", function)
}

/// Where drafts come from. The output is the same, to the bit, with each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Draft {
    /// The checkpoint's DSpark drafter, if it has one.
    #[default]
    Auto,
    /// One token a step.
    Off,
    /// What followed an earlier match of the sequence's end.
    Ngram,
}

impl Draft {
    /// A drafter that will not be used is neither checked nor loaded.
    #[doc(hidden)]
    pub fn open(self, path: impl AsRef<Path>) -> exl3_checkpoint::Result<Checkpoint> {
        Checkpoint::open(path)
            .map(|checkpoint| if self == Self::Auto { checkpoint } else { checkpoint.without_drafter() })
    }

    pub(crate) fn drafter(self, weights: &Weights) -> Option<&exl3_checkpoint::Drafter> {
        weights.drafter.as_ref().filter(|_| self == Self::Auto)
    }
}

/// Tokens to follow an anchor.
#[derive(Clone, Debug, Default)]
pub struct Proposal {
    pub tokens: Vec<u32>,
    /// The chance that each is accepted, if all before it were.
    pub confidence: Vec<f32>,
}

/// What is kept of a request from round to round.
struct Drafted {
    account: Account,
    ngrams: Ngrams,
    /// Of this round, if it drafted.
    confidence: Option<Vec<f32>>,
}

pub(crate) struct Drafting {
    /// Without one, drafts are n-grams.
    dspark: Option<Dspark>,
    /// How many tokens to check in every round, whatever they cost.
    fixed: Option<usize>,
    costs: Costs,
    requests: HashMap<Ticket, Drafted>,
    /// How many sequences this round's draft pass had, if its time was typical.
    steady_pass: Option<usize>,
}

impl Drafting {
    pub fn load(device: &Device, weights: &Weights, settings: &Settings) -> Result<Option<Box<dyn Drafter>>> {
        let load = |drafter| Dspark::load(device, drafter, weights.layers.len(), settings.sequences);
        let dspark = settings.draft.drafter(weights).map(load).transpose()?;
        if dspark.is_none() && settings.draft != Draft::Ngram {
            return Ok(None);
        }
        let (costs, fixed) = (Costs::new(ROUND_ROWS, dspark.is_some()), settings.draft_tokens);
        Ok(Some(Box::new(Self { dspark, fixed, costs, requests: HashMap::new(), steady_pass: None })))
    }

    /// A request's last token needs no draft.
    fn most(&self, sequence: &Anchored) -> usize {
        sequence.most.min(self.fixed.unwrap_or(sequence.remaining.saturating_sub(1)))
    }

    fn request(&mut self, sequence: &Anchored) -> &mut Drafted {
        let open =
            || Drafted { account: Account::open(sequence.remaining), ngrams: Ngrams::default(), confidence: None };
        self.requests.entry(sequence.ticket).or_insert_with(open)
    }

    fn proposals(&mut self, stepper: &mut Stepper, model: &Model, drafting: &[&Anchored]) -> Result<Vec<Proposal>> {
        let Some(dspark) = &self.dspark else {
            return Ok(drafting.iter().map(|it| self.request(it).ngrams.propose(it.tokens, it.most)).collect());
        };
        let mut proposals = Vec::new();
        for sequences in drafting.chunks(MOST_BLOCKS) {
            proposals.extend(dspark.propose(stepper, model, sequences)?);
            self.steady_pass = stepper.was_steady.then_some(drafting.len());
        }
        Ok(proposals)
    }
}

impl Drafter for Drafting {
    fn propose(
        &mut self,
        stepper: &mut Stepper,
        model: &Model,
        sequences: &[Anchored],
        room: usize,
    ) -> Result<Vec<Vec<u32>>> {
        let is_fixed = self.fixed.is_some();
        let drafts = |it: &&Anchored| (self.request(it).account.may_draft() || is_fixed) && self.most(it) > 0;
        let mut drafting: Vec<&Anchored> = sequences.iter().filter(drafts).collect();
        if self.dspark.is_some() && !is_fixed {
            drafting.truncate(MOST_BLOCKS);
        }
        let proposals = self.proposals(stepper, model, &drafting)?;

        let usable = |(sequence, proposal): (&&Anchored, &Proposal)| self.most(sequence).min(proposal.tokens.len());
        let mut counts: Vec<usize> = drafting.iter().zip(&proposals).map(usable).collect();
        if !is_fixed {
            let account = |index: usize| &self.requests[&drafting[index].ticket].account;
            let offer = |index: usize| (account(index), &proposals[index].confidence[..counts[index]]);
            counts = rule::counts(&self.costs, &Vec::from_iter((0..drafting.len()).map(offer)), sequences.len(), room);
        }

        let mut checked = HashMap::new();
        for ((sequence, Proposal { tokens, confidence }), count) in drafting.iter().zip(proposals).zip(counts) {
            self.request(sequence).confidence = Some(confidence);
            checked.insert(sequence.ticket, tokens[..count].to_vec());
        }
        Ok(sequences.iter().map(|sequence| checked.remove(&sequence.ticket).unwrap_or_default()).collect())
    }

    fn learn(&mut self, rounds: &[(Ticket, Round)], cost: Cost) {
        if cost.is_steady {
            self.costs.measured_check(cost.rows, cost.check.as_secs_f64());
        }
        if let Some(sequences) = self.steady_pass.take() {
            self.costs.measured_draft(sequences, cost.draft.as_secs_f64());
        }
        let has_drafted = |ticket| self.requests.get(ticket).is_some_and(|request| request.confidence.is_some());
        let round: Vec<_> = rounds.iter().map(|(ticket, round)| (has_drafted(ticket), round.checked)).collect();
        for ((ticket, round), spent) in rounds.iter().zip(rule::shares(&self.costs, &round)) {
            if let Some(request) = self.requests.get_mut(ticket) {
                request.account.settle(*round, &request.confidence.take().unwrap_or_default(), spent);
            }
        }
    }

    fn forget(&mut self, ticket: Ticket) {
        self.requests.remove(&ticket);
    }

    fn follow<'a>(&'a self, context: &'a Context, step: &'a Step) -> Option<Follower<'a>> {
        self.dspark.as_ref().map(|dspark| dspark.follow(context, step))
    }

    fn rings(&self) -> Vec<&Ring> {
        self.dspark.as_ref().map(Dspark::rings).unwrap_or_default()
    }

    fn warm_up(&mut self, stepper: &mut Stepper, model: &Model, sequences: usize) -> Result<()> {
        self.dspark.as_ref().map_or(Ok(()), |dspark| dspark.warm_up(stepper, model, sequences))
    }
}
