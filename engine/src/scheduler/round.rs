//! A step that decodes. Each sequence feeds its anchor and the tokens drafted after it, and every row is sampled as it
//! would be alone. Drafts are kept for as long as they equal those samples.

use std::time::Instant;

use super::job::Running;
use super::{OnUpdate, Scheduler};
use crate::cache::ROLLBACK_TOKENS;
use crate::drafter::{Anchored, Cost};
use crate::step::ROUND_ROWS;
use crate::trunk::{Predictions, Run, Trunk};
use crate::{End, Error, Result, Round};

impl Running {
    fn anchored(&self, longest: usize) -> Anchored<'_> {
        let (tokens, remaining) = (&self.job.tokens[..], self.job.remaining());
        let most = ROLLBACK_TOKENS.min(longest - tokens.len());
        Anchored { ticket: self.job.ticket, slot: self.sequence.slot(), tokens, most, remaining }
    }

    /// Emits the accepted drafts and the token after them, and rolls back the rest.
    fn verify(&mut self, trunk: &mut Trunk, drafts: &[u32], rows: &Predictions, on_update: OnUpdate) -> Result<Round> {
        let mut accepted = 0;
        self.emit(trunk, rows, 0, on_update)?;
        while self.end.is_none() && drafts.get(accepted) == self.job.tokens.last() {
            accepted += 1;
            self.emit(trunk, rows, accepted, on_update)?;
        }
        trunk.cache.roll_back(self.sequence, drafts.len() - accepted)?;
        self.length += 1 + accepted;
        self.save(trunk, false)?;
        Ok(Round { checked: drafts.len(), accepted })
    }
}

/// Each sequence's anchor, followed by as many drafts as the pass, the context and the KV cache have room for.
fn draft(trunk: &mut Trunk, decoding: &[&mut Running]) -> Result<Vec<Vec<u32>>> {
    let longest = trunk.cache.longest_sequence();
    let sequences: Vec<Anchored> = decoding.iter().map(|running| running.anchored(longest)).collect();
    let mut room = trunk.chunk.min(ROUND_ROWS) - sequences.len();
    let proposals = match &mut trunk.drafter {
        Some(drafter) if room > 0 => drafter.propose(&mut trunk.stepper, &trunk.model, &sequences, room)?,
        _ => Vec::new(),
    };

    let (mut proposals, mut fed) = (proposals.into_iter(), Vec::new());
    for (running, Anchored { tokens, most, .. }) in decoding.iter().zip(&sequences) {
        let most = room.min(*most).min(trunk.cache.room_for(running.sequence)? - tokens.len());
        let drafts = proposals.next().unwrap_or_default().into_iter().take(most);
        let mut rows = vec![tokens[running.length]];
        rows.extend(drafts.take_while(|&id| (id as usize) < trunk.config.vocab_size));
        room -= rows.len() - 1;
        trunk.cache.reserve(&[(running.sequence, running.length + rows.len())])?;
        fed.push(rows);
    }
    Ok(fed)
}

impl Scheduler {
    /// A request whose anchor finds no page ends, and at once leaves its own pages to the others.
    fn reserve_anchors(&mut self, trunk: &mut Trunk) -> Result<()> {
        let mut index = 0;
        while let Some(running) = self.running.get_mut(index) {
            match trunk.cache.reserve(&[(running.sequence, running.length + 1)]) {
                Err(error @ Error::PoolFull { .. }) => {
                    running.end = Some(End::Failed(error));
                    self.retire(trunk);
                }
                reserved => index += reserved.map(|()| 1)?,
            }
        }
        Ok(())
    }

    pub(super) fn round(&mut self, trunk: &mut Trunk, on_update: OnUpdate) -> Result<()> {
        self.reserve_anchors(trunk)?;
        let ready = self.running.iter_mut().enumerate().filter(|(_, running)| running.unread() == 0);
        let (places, mut decoding): (Vec<_>, Vec<_>) = ready.take(trunk.chunk.min(ROUND_ROWS)).unzip();
        let Some(&last) = places.last() else { return Ok(()) };

        let started = Instant::now();
        let fed = draft(trunk, &decoding)?;
        let drafted = Instant::now();
        let mut runs = Vec::new();
        for (running, tokens) in decoding.iter().zip(&fed) {
            let sampling = running.job.request.sampling;
            runs.push(Run { sequence: running.sequence, tokens, wanted: tokens.len(), sampling });
        }
        let predictions = trunk.forward(&runs)?;
        let (rows, is_steady) = (fed.iter().map(Vec::len).sum(), trunk.stepper.was_steady);
        let cost = Cost { rows, draft: drafted - started, check: drafted.elapsed(), is_steady };

        let mut rounds = Vec::new();
        for ((running, tokens), predicted) in decoding.iter_mut().zip(&fed).zip(&predictions) {
            let round = running.verify(trunk, &tokens[1..], predicted, on_update)?;
            running.job.output.rounds.extend(trunk.drafter.is_some().then_some(round));
            rounds.push((running.job.ticket, round));
        }
        if let Some(drafter) = &mut trunk.drafter {
            drafter.learn(&rounds, cost);
        }
        // Those that did not fit in this pass are first in the next.
        self.running.rotate_left(last + 1);
        Ok(())
    }
}
