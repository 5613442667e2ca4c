//! Whether to draft, and how many tokens to check. No device is involved.
//!
//! Each request has an account, in plain steps. Accepted tokens and a small allowance are paid in, and the time that
//! drafting adds is paid out. A request drafts only while its account is above zero, which bounds what it can lose.

use super::costs::Costs;
use crate::Round;

/// For each round. With the opening credit and the upkeep of context rows, about 1% each, it stays under 5%.
const ALLOWANCE: f64 = 0.02;
/// For each token that the request may generate.
const OPENING_CREDIT: f64 = 0.01;
const MOST_OPENING_CREDIT: f64 = 1.0;
/// Enough to ride out a run of rejections, and all that is lost when text stops being predictable.
const MOST_CREDIT: f64 = 8.0;
/// What is left of the record of acceptance after each round that drafted.
const MEMORY: f64 = 0.95;
/// The drafter's confidence counts as if this many tokens had borne it out.
const PRIOR_TOKENS: f64 = 2.0;

pub struct Account {
    credit: f64,
    /// Of late: the tokens accepted, and those that confidence promised. Sampling or a weak drafter parts the two.
    accepted: f64,
    promised: f64,
}

/// The chance of reaching each token.
fn reach(confidence: &[f32]) -> impl Iterator<Item = f64> {
    confidence.iter().scan(1.0, |chance, &confidence| {
        *chance *= f64::from(confidence);
        Some(*chance)
    })
}

impl Account {
    pub fn open(most_tokens: usize) -> Self {
        Self { credit: MOST_OPENING_CREDIT.min(OPENING_CREDIT * most_tokens as f64), accepted: 0.0, promised: 0.0 }
    }

    pub fn may_draft(&self) -> bool {
        self.credit > 0.0
    }

    /// Of `offered` tokens, those that it could pay for if none were accepted; but one at least, so that it can earn.
    fn affordable(&self, costs: &Costs, sequences: usize, offered: usize) -> usize {
        let price = |rows: usize| (costs.check(sequences + rows) / costs.check(sequences) - 1.0) * sequences as f64;
        (2..=offered).rfind(|&rows| price(rows) <= self.credit).unwrap_or(1)
    }

    fn trust(&self) -> f64 {
        (self.accepted + PRIOR_TOKENS) / (self.promised + PRIOR_TOKENS)
    }

    /// `confidence` is empty if the request did not draft. `spent` is in plain steps.
    pub fn settle(&mut self, round: Round, confidence: &[f32], spent: f64) {
        self.credit = MOST_CREDIT.min(self.credit + ALLOWANCE + round.accepted as f64 - spent);
        if !confidence.is_empty() {
            self.accepted = MEMORY * self.accepted + round.accepted as f64;
            self.promised = MEMORY * self.promised + reach(confidence).take(round.checked).sum::<f64>();
        }
    }
}

/// How many tokens of each proposal to check, in a round of `sequences` with `room` for more rows: the likeliest, for
/// as long as they are worth their time.
pub fn counts(costs: &Costs, proposals: &[(&Account, &[f32])], sequences: usize, room: usize) -> Vec<usize> {
    let mut tokens = Vec::new();
    for (index, (account, confidence)) in proposals.iter().enumerate() {
        let most = account.affordable(costs, sequences, room.min(confidence.len()));
        tokens.extend(reach(confidence).take(most).map(|chance| ((chance * account.trust()).min(1.0), index)));
    }
    tokens.sort_by(|a, b| b.0.total_cmp(&a.0));
    tokens.truncate(room);

    let mut outcomes = vec![(sequences as f64, costs.check(sequences))];
    for (more, (chance, _)) in tokens.iter().enumerate() {
        outcomes.push((outcomes[more].0 + chance, costs.check(sequences + more + 1)));
    }
    // Time is worth what the best kind of round would make of it, be that a plain one.
    let rates = outcomes.iter().map(|(tokens, time)| tokens / (time + costs.draft(proposals.len())));
    let worth = rates.fold(outcomes[0].0 / outcomes[0].1, f64::max);
    let gain = |count: &usize| outcomes[*count].0 - worth * outcomes[*count].1;
    let best = (0..outcomes.len()).rev().max_by(|a, b| gain(a).total_cmp(&gain(b))).unwrap_or(0);

    let mut counts = vec![0; proposals.len()];
    tokens[..best].iter().for_each(|&(_, index)| counts[index] += 1);
    counts
}

/// What drafting took from each sequence of a round, in plain steps, given whether it drafted and what it had checked.
pub fn shares(costs: &Costs, round: &[(bool, usize)]) -> Vec<f64> {
    let drafting = round.iter().filter(|(has_drafted, _)| *has_drafted).count();
    let (checked, plain) = (round.iter().map(|(_, checked)| checked).sum::<usize>(), costs.check(round.len()));
    let of_pass = costs.draft(drafting) / drafting.max(1) as f64;
    let of_row = (costs.check(round.len() + checked) - plain).max(0.0) / checked.max(1) as f64;
    // A delay holds up every sequence of the round.
    let share = |&(has_drafted, checked): &(bool, usize)| {
        (f64::from(u8::from(has_drafted)) * of_pass + checked as f64 * of_row) * round.len() as f64 / plain
    };
    round.iter().map(share).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A device on which a plain step takes 1.
    #[derive(Clone, Copy, Debug)]
    struct Card {
        of_row: f64,
        of_draft: f64,
    }

    /// The time for each token of a request, where `matching(position)` drafts would be accepted.
    fn time_a_token(card: Card, tokens: usize, confidence: f32, matching: impl Fn(usize) -> usize) -> f64 {
        let (mut costs, mut account, mut done, mut time) = (Costs::new(64, true), Account::open(tokens), 0, 0.0);
        while done < tokens {
            let has_drafted = account.may_draft();
            let confidence = vec![confidence; if has_drafted { 5 } else { 0 }];
            let checked = counts(&costs, &[(&account, &confidence)], 1, 63)[0];
            let (accepted, check) = (matching(done).min(checked), 1.0 + card.of_row * checked as f64);
            costs.measured_check(1 + checked, check);
            if has_drafted {
                costs.measured_draft(1, card.of_draft);
                time += card.of_draft;
            }
            account.settle(Round { checked, accepted }, &confidence, shares(&costs, &[(has_drafted, checked)])[0]);
            (done, time) = (done + 1 + accepted, time + check);
        }
        time / done as f64
    }

    const CARDS: [Card; 3] = [
        Card { of_row: 0.05, of_draft: 0.1 },
        Card { of_row: 0.2, of_draft: 0.2 },
        Card { of_row: 0.35, of_draft: 0.3 },
    ];

    #[test]
    fn text_that_cannot_be_predicted_costs_under_four_percent_whatever_the_confidence() {
        for card in CARDS {
            for (tokens, confidence) in [64, 256, 4000].into_iter().flat_map(|it| [0.0, 0.5, 0.9, 1.0].map(|c| (it, c)))
            {
                let time = time_a_token(card, tokens, confidence, |_| 0);
                assert!(time < 1.04, "{card:?}, {tokens} tokens at a confidence of {confidence}: {time}");
            }
        }
    }

    #[test]
    fn predictable_text_gets_nearly_all_that_drafting_can_give_even_after_other_text() {
        for card in CARDS {
            let best = (1.0 + 5.0 * card.of_row + card.of_draft) / 6.0;
            let time = time_a_token(card, 1000, 0.95, |_| 5);
            assert!(time < 1.05 * best, "{card:?}: {time}");
            let time = time_a_token(card, 2000, 0.95, |position| if position < 1000 { 0 } else { 5 });
            assert!(time < 1.1 * (1.0 + best) / 2.0, "{card:?}: {time}");
        }
    }

    #[test]
    fn the_likeliest_tokens_of_a_batch_are_checked_first_and_dear_rows_less() {
        let (mut costs, account) = (Costs::new(64, true), Account { credit: MOST_CREDIT, ..Account::open(0) });
        let proposals = [(&account, &[0.6, 0.1, 0.9][..]), (&account, &[0.99, 0.99, 0.9][..])];
        assert_eq!([2, 62].map(|room| counts(&costs, &proposals, 2, room)), [[0, 2], [1, 3]]);
        (2..9).for_each(|rows| costs.measured_check(rows, 0.1 + 0.6 * rows as f64));
        assert_eq!(counts(&costs, &proposals, 2, 62), [0, 2]);
    }
}
