//! Drafts that need no model: what followed the longest earlier match of a sequence's end.

use std::collections::HashMap;

use super::Proposal;

/// How many of the latest places with the same last two tokens are compared.
const CANDIDATES: usize = 16;
/// A longer match predicts no better.
const LONGEST_MATCH: usize = 32;

/// Of one sequence, which only grows.
#[derive(Default)]
pub struct Ngrams {
    /// For each pair of tokens, the last position at which it ends.
    latest: HashMap<[u32; 2], u32>,
    /// For each position, the one before at which the same pair ends; 0 if there is none.
    earlier: Vec<u32>,
}

impl Ngrams {
    pub fn propose(&mut self, tokens: &[u32], most: usize) -> Proposal {
        for end in self.earlier.len()..tokens.len() {
            let earlier = (end > 0).then(|| self.latest.insert([tokens[end - 1], tokens[end]], end as u32));
            self.earlier.push(earlier.flatten().unwrap_or(0));
        }
        let before = |&end: &usize| Some(self.earlier[end] as usize).filter(|&end| end > 0);
        let candidates = std::iter::successors(before(&(tokens.len() - 1)), before).take(CANDIDATES);
        let matched = |end: usize| {
            let pairs = tokens[..=end].iter().rev().zip(tokens.iter().rev()).take(LONGEST_MATCH);
            (pairs.take_while(|(a, b)| a == b).count(), end)
        };
        let Some((length, end)) = candidates.map(matched).max() else { return Proposal::default() };
        Proposal {
            // Text that overlaps its own match is a loop, and goes round again.
            tokens: tokens[end + 1..].iter().copied().cycle().take(most).collect(),
            // A guess, which grows with the match. The rule corrects it by what is accepted.
            confidence: (length..length + most).map(|length| length as f32 / (length + 2) as f32).collect(),
        }
    }
}

#[test]
fn the_longest_match_wins_and_then_the_latest() {
    let proposed = |tokens: &[u32]| Ngrams::default().propose(tokens, 3).tokens;
    assert_eq!(proposed(&[9, 1, 2, 3, 4, 1, 2, 5, 9, 1, 2]), [3, 4, 1]);
    assert_eq!(proposed(&[1, 2, 3, 1, 2, 4, 5, 1, 2]), [4, 5, 1]);
    assert_eq!(proposed(&[7, 1, 2, 1, 2]), [1, 2, 1]);
    assert!(proposed(&[1, 2, 3, 2]).is_empty() && proposed(&[1]).is_empty());

    let (text, mut growing) = ([1, 1, 1, 2, 1, 1, 2, 3, 1, 2], Ngrams::default());
    (1..=text.len()).for_each(|end| assert_eq!(growing.propose(&text[..end], 3).tokens, proposed(&text[..end])));
}
