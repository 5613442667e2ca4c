//! The case of `production-path` that has a drafter.

use exl3_checkpoint::random::Random;
use exl3_device::LogEntry;
use exl3_engine::{Draft, Event, Request};

use super::super::{formats, generate, small_config, tokens};
use super::{load, with_drafter};
use crate::harness::{Exam, Result};
use crate::operations::gemm::MCG_3;

/// The rows of both passes, their tokens and the chain take under 400 bytes. A row of logits takes 512.
const MOST_BYTES: usize = 500;

/// With the default source of drafts, a round is two graphs: five rows of the drafter, and six of the trunk.
pub fn rounds(exam: &mut Exam) -> Result<()> {
    let weights = Random::new(exam.seed).weights(&with_drafter(small_config()), &formats(MCG_3));
    let mut engine =
        load(exam, &weights, |settings| (settings.draft, settings.draft_tokens) = (Draft::default(), Some(5)))?;
    let (prompt, mut logs) = (tokens(exam, &weights.config, 33), Vec::new());
    generate(&mut engine, &[Request::new(&prompt, 4)], |event| {
        logs.extend(matches!(event, Event::Token { .. }).then(|| exam.take_log()));
    })?;
    // An accepted draft is a token with no launch of its own.
    logs.retain(|log| log.iter().any(|entry| matches!(entry, LogEntry::Launch { .. })));

    let (mut rows, mut outside_graphs, mut moved) = (Vec::new(), 0, 0);
    for entry in logs.last().into_iter().flatten() {
        match entry {
            LogEntry::Launch { kernel, grid, replayed, .. } => {
                rows.extend((kernel.function() == "embed").then_some(grid[0]));
                outside_graphs += usize::from(!replayed && logs.len() > 2);
            }
            LogEntry::Upload { bytes } | LogEntry::Download { bytes } => moved += bytes,
            _ => {}
        }
    }
    exam.same("rows of a round's passes", &rows, &[5, 6])?;
    exam.same(
        "launches outside a graph, and bytes too many",
        &[outside_graphs, moved.saturating_sub(MOST_BYTES)],
        &[0, 0],
    )
}
