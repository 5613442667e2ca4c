//! Which pages belong to which sequence. No device is involved.

use std::ops::Range;

use super::PAGE_TOKENS;
use crate::{Error, Result};

pub struct PagePool {
    /// The last one is handed out first.
    free: Vec<u32>,
    tables: Vec<Vec<u32>>,
}

impl PagePool {
    pub fn new(pages: usize, sequences: usize) -> Self {
        Self { free: (0..pages as u32).rev().collect(), tables: vec![Vec::new(); sequences] }
    }

    pub fn free_pages(&self) -> usize {
        self.free.len()
    }

    pub fn table(&self, sequence: usize) -> &[u32] {
        &self.tables[sequence]
    }

    /// Whether there is room for each (sequence, tokens in all).
    pub fn check_room(&self, lengths: impl IntoIterator<Item = (usize, usize)>) -> Result<()> {
        let needed = lengths.into_iter().map(|(sequence, tokens)| self.shortfall(sequence, tokens)).sum();
        if needed > self.free.len() {
            return Err(Error::PoolFull { needed, free: self.free.len() });
        }
        Ok(())
    }

    /// Gives a sequence room for `tokens` in all, and returns the new part of its table. Takes all or nothing.
    pub fn grow(&mut self, sequence: usize, tokens: usize) -> Result<Range<usize>> {
        self.check_room([(sequence, tokens)])?;
        let kept = self.free.len() - self.shortfall(sequence, tokens);
        let table = &mut self.tables[sequence];
        let first = table.len();
        table.extend(self.free.drain(kept..).rev());
        Ok(first..table.len())
    }

    /// Takes back the pages that `tokens` do not need.
    pub fn shrink(&mut self, sequence: usize, tokens: usize) {
        let table = &mut self.tables[sequence];
        self.free.extend(table.drain(tokens.div_ceil(PAGE_TOKENS).min(table.len())..));
    }

    fn shortfall(&self, sequence: usize, tokens: usize) -> usize {
        tokens.div_ceil(PAGE_TOKENS).saturating_sub(self.tables[sequence].len())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const PAGES: usize = 12;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn every_page_has_one_owner_and_a_refusal_changes_nothing(
            moves in prop::collection::vec((0..3usize, 0..9 * PAGE_TOKENS), 1..60),
        ) {
            let mut pool = PagePool::new(PAGES, 3);
            let mut lengths = [0usize; 3];
            for (sequence, tokens) in moves {
                let before = pool.tables.clone();
                let others: usize = (0..3).filter(|&other| other != sequence).map(|other| before[other].len()).sum();
                if tokens < lengths[sequence] {
                    pool.shrink(sequence, tokens);
                    lengths[sequence] = tokens;
                } else if let Ok(added) = pool.grow(sequence, tokens) {
                    prop_assert_eq!(added, before[sequence].len()..tokens.div_ceil(PAGE_TOKENS));
                    lengths[sequence] = tokens;
                } else {
                    prop_assert!(others + tokens.div_ceil(PAGE_TOKENS) > PAGES);
                }
                for (index, table) in pool.tables.iter().enumerate() {
                    prop_assert_eq!(table.len(), lengths[index].div_ceil(PAGE_TOKENS));
                    prop_assert!(table.iter().zip(&before[index]).all(|(now, then)| now == then));
                }
                let mut all = [pool.tables.concat(), pool.free.clone()].concat();
                all.sort();
                prop_assert_eq!(all, (0..PAGES as u32).collect::<Vec<_>>());
            }
        }
    }
}
