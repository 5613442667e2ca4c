//! Adds tokens to sequences that the caller has opened.

use crate::trunk::Run;
use crate::{Engine, Error, Result, Sampling, Sequence, limits};

/// Tokens to add to a sequence.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Feed<'a> {
    /// Named at most once in a call.
    pub sequence: Sequence,
    /// At least one.
    pub tokens: &'a [u32],
    /// Greedy by default.
    pub sampling: Sampling,
    /// Whether to copy the logits to the host. Off by default.
    pub wants_logits: bool,
}

impl<'a> Feed<'a> {
    /// A greedy feed.
    pub fn new(sequence: Sequence, tokens: &'a [u32]) -> Self {
        Self { sequence, tokens, sampling: Sampling::Greedy, wants_logits: false }
    }
}

/// What follows a feed's last token.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Prediction {
    /// Not yet part of the sequence.
    pub token: u32,
    /// If they were asked for.
    pub logits: Option<Vec<f32>>,
}

impl Engine {
    /// Adds tokens to sequences, in as few forward passes as the chunk size allows, and predicts each one's next.
    ///
    /// If the KV cache has no room for all of them, none is added.
    pub fn feed(&mut self, feeds: &[Feed]) -> Result<Vec<Prediction>> {
        self.reserve_for(feeds)?;
        let (mut passes, mut room) = (Vec::<Vec<Run>>::new(), 0);
        for &Feed { sequence, tokens: mut rest, sampling, .. } in feeds {
            while !rest.is_empty() {
                if room == 0 {
                    passes.push(Vec::new());
                    room = self.trunk.chunk;
                }
                let tokens;
                (tokens, rest) = rest.split_at(rest.len().min(room));
                room -= tokens.len();
                let last = passes.len() - 1;
                passes[last].push(Run { sequence, tokens, wanted: usize::from(rest.is_empty()), sampling });
            }
        }

        // Every pass runs before one sequence's failure to predict is reported.
        let mut predictions = Vec::new();
        for runs in passes {
            for predicted in self.trunk.forward(&runs)?.iter().filter(|predicted| predicted.count() > 0) {
                let logits = feeds[predictions.len()].wants_logits.then(|| predicted.logits(0)).transpose()?;
                predictions.push(predicted.token(0).map(|token| Prediction { token, logits }));
            }
        }
        predictions.into_iter().collect()
    }

    fn reserve_for(&mut self, feeds: &[Feed]) -> Result<()> {
        let mut lengths = Vec::new();
        for (index, feed) in feeds.iter().enumerate() {
            if feeds[..index].iter().any(|other| other.sequence == feed.sequence) {
                return Err(Error::Invalid("one call feeds the same sequence twice".into()));
            }
            let start = self.length(feed.sequence)?;
            limits::check_tokens(&self.trunk.config, start, feed.tokens, feed.sampling)?;
            lengths.push((feed.sequence, start + feed.tokens.len()));
        }
        self.trunk.cache.reserve(&lengths)
    }
}
