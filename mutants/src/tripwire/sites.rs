//! Where in a file a mutant lies.

use std::time::{Duration, Instant};

use similar::{Algorithm, DiffOp, capture_diff_slices_deadline};

use crate::FileChange;
use crate::auto::stores::TWICE;
use crate::edit::with_prelude;

/// The offsets of the tokens that the mutant adds, in its own text; or if it only takes away, of the tokens that it
/// takes, in the original.
pub(super) fn of(change: &FileChange) -> (&[u8], Vec<usize>) {
    let (old, mut new) = (tokens(&change.before), tokens(&change.after));
    let prelude = prelude_length(&change.after);
    new.retain(|(at, _)| *at >= prelude);
    let words = |tokens: &[(usize, _)]| tokens.iter().map(|(_, word)| *word).collect::<Vec<&[u8]>>();
    let deadline = Instant::now() + Duration::from_secs(5);
    let changes = capture_diff_slices_deadline(Algorithm::Myers, &words(&old), &words(&new), Some(deadline));
    let changes = || changes.iter().filter(|change| !matches!(change, DiffOp::Equal { .. }));
    // A diff may pair a brace or a semicolon with that of a neighbouring statement.
    let telling = |(at, word): &(usize, &[u8])| (!matches!(word, [b'{' | b'}' | b';'])).then_some(*at);
    let added: Vec<_> = changes().flat_map(|change| &new[change.new_range()]).filter_map(telling).collect();
    let taken: Vec<_> = changes().flat_map(|change| &old[change.old_range()]).filter_map(telling).collect();
    if added.is_empty() && !taken.is_empty() { (&change.before, taken) } else { (&change.after, added) }
}

/// Words and single signs, each with its offset.
pub(super) fn tokens(text: &[u8]) -> Vec<(usize, &[u8])> {
    let is_word = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_' || !byte.is_ascii();
    let pieces = text.chunk_by(|a, b| is_word(a) && is_word(b));
    let placed = pieces.scan(0, |at, piece| Some((std::mem::replace(at, *at + piece.len()), piece)));
    placed.filter(|(_, piece)| !piece[0].is_ascii_whitespace()).collect()
}

/// What the lab has put at the top of the file is no part of the change.
fn prelude_length(text: &[u8]) -> usize {
    let prelude = with_prelude(TWICE, text.get(..3).filter(|start| *start == b"\xEF\xBB\xBF").unwrap_or_default());
    if text.starts_with(&prelude) { prelude.len() } else { 0 }
}
