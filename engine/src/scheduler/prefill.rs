//! A step that reads prompts.

use super::job::Running;
use super::{OnUpdate, Scheduler};
use crate::cache::PAGE_TOKENS;
use crate::trunk::{Predictions, Run, SCORED_ROWS, Trunk};
use crate::{End, Result, Score, Update};

/// A long prompt keeps a snapshot about this often, for a later one that shares only its start.
const SNAPSHOT_INTERVAL: usize = 32_768;

impl Running {
    /// Where a later prompt is likely to resume. A chat's next turn rewrites the last token of this one.
    fn landmarks(&self) -> [usize; 2] {
        [self.fork, (self.job.prompt_length - 1) / PAGE_TOKENS * PAGE_TOKENS]
    }

    /// How far to read, given `room` rows. For snapshots, a piece ends at a landmark or else at a page boundary.
    fn piece_end(&self, room: usize, takes_snapshots: bool) -> usize {
        let end = self.length + room.min(self.unread());
        if !takes_snapshots {
            return end;
        }
        let boundary = if end < self.job.prompt_length { end / PAGE_TOKENS * PAGE_TOKENS } else { end };
        let stops = self.landmarks().into_iter().chain([boundary]);
        stops.filter(|&stop| stop > self.length).fold(end, usize::min)
    }

    fn score_prompt(&mut self, predicted: &Predictions, alternatives: usize) -> Result<()> {
        let following = &self.job.tokens[predicted.position + 1..];
        for (row, &token) in following.iter().take(predicted.count()).enumerate() {
            if let Err(error) = predicted.token(row) {
                self.end = Some(End::Failed(error));
                break;
            }
            self.job.output.prompt_scores.push(Score::of(&predicted.logits(row)?, token, alternatives));
        }
        Ok(())
    }

    fn finish_piece(&mut self, trunk: &mut Trunk, end: usize, rows: &Predictions, on_update: OnUpdate) -> Result<()> {
        let lasts = self.landmarks().contains(&end) || self.length / SNAPSHOT_INTERVAL < end / SNAPSHOT_INTERVAL;
        self.length = end;
        if let Some(alternatives) = self.job.request.prompt_scores {
            self.score_prompt(rows, alternatives)?;
        }
        let (total, scores) = (self.job.prompt_length, &self.job.output.prompt_scores[..]);
        if self.end.is_none() && on_update(self.job.ticket, Update::Prefill { done: end, total, scores }).is_break() {
            self.end = Some(End::Stopped);
        }
        if self.end.is_none() && self.unread() == 0 {
            match self.job.remaining() {
                0 => self.end = Some(End::Length),
                _ => self.emit(trunk, rows, rows.count() - 1, on_update)?,
            }
        }
        self.save(trunk, lasts)
    }
}

impl Scheduler {
    /// Fills a chunk. The shortest prompts go first, so that a long one delays them by one step at most.
    pub(super) fn prefill(&mut self, trunk: &mut Trunk, on_update: OnUpdate) -> Result<()> {
        let mut reading: Vec<&mut Running> = self.running.iter_mut().filter(|running| running.unread() > 0).collect();
        reading.sort_by_key(|running| running.unread());
        let (mut room, mut scored_room, mut pieces) = (trunk.chunk, SCORED_ROWS, Vec::new());
        for running in reading {
            let is_scored = running.job.request.prompt_scores.is_some();
            let end = running.piece_end(if is_scored { room.min(scored_room) } else { room }, trunk.cache.saves());
            let rows = end - running.length;
            let wanted = if is_scored { rows } else { usize::from(end == running.job.prompt_length) };
            room -= rows;
            scored_room -= if is_scored { rows } else { 0 };
            pieces.extend((rows > 0).then_some((running, end, wanted)));
        }

        let mut runs = Vec::new();
        for (running, end, wanted) in &pieces {
            let (tokens, sampling) = (&running.job.tokens[running.length..*end], running.job.request.sampling);
            runs.push(Run { sequence: running.sequence, tokens, wanted: *wanted, sampling });
        }
        let predictions = trunk.forward(&runs)?;
        for ((running, end, _), predicted) in pieces.into_iter().zip(&predictions) {
            running.finish_piece(trunk, end, predicted, on_update)?;
        }
        Ok(())
    }
}
