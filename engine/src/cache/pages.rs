//! Which sequences and snapshots hold which pages. No device is involved.

use std::ops::Range;

use super::PAGE_TOKENS;

#[derive(Clone, Copy, Default)]
struct Holders {
    sequences: u32,
    snapshots: u32,
}

pub struct PageAllocator {
    holders: Vec<Holders>,
    /// Held by nothing. The last one is handed out first.
    blank: Vec<u32>,
    /// How many no sequence holds.
    free: usize,
    tables: Vec<Vec<u32>>,
}

impl PageAllocator {
    pub fn new(pages: usize, sequences: usize) -> Self {
        let (holders, blank) = (vec![Holders::default(); pages], (0..pages as u32).rev().collect());
        Self { holders, blank, free: pages, tables: vec![Vec::new(); sequences] }
    }

    pub fn total_pages(&self) -> usize {
        self.holders.len()
    }

    pub fn free_pages(&self) -> usize {
        self.free
    }

    pub fn blank_pages(&self) -> usize {
        self.blank.len()
    }

    pub fn table(&self, sequence: usize) -> &[u32] {
        &self.tables[sequence]
    }

    /// How many more pages a sequence needs for `tokens` in all.
    pub fn shortfall(&self, sequence: usize, tokens: usize) -> usize {
        tokens.div_ceil(PAGE_TOKENS).saturating_sub(self.tables[sequence].len())
    }

    /// Gives a sequence room for `tokens` in all, and returns the new part of its table. Enough pages must be blank.
    pub fn grow(&mut self, sequence: usize, tokens: usize) -> Range<usize> {
        let first = self.tables[sequence].len();
        let taken: Vec<u32> = self.blank.drain(self.blank.len() - self.shortfall(sequence, tokens)..).rev().collect();
        self.share(sequence, &taken);
        first..first + taken.len()
    }

    /// Adds pages that others may hold too to a sequence's table.
    pub fn share(&mut self, sequence: usize, pages: &[u32]) {
        for &page in pages {
            let holders = &mut self.holders[page as usize];
            self.free -= usize::from(holders.sequences == 0);
            holders.sequences += 1;
        }
        self.tables[sequence].extend(pages);
    }

    /// Takes back the pages that `tokens` do not need.
    pub fn shrink(&mut self, sequence: usize, tokens: usize) {
        let table = &mut self.tables[sequence];
        for page in table.split_off(tokens.div_ceil(PAGE_TOKENS).min(table.len())) {
            let holders = &mut self.holders[page as usize];
            holders.sequences -= 1;
            self.free += usize::from(holders.sequences == 0);
            self.reclaim(page);
        }
    }

    pub fn pin(&mut self, pages: &[u32]) {
        pages.iter().for_each(|&page| self.holders[page as usize].snapshots += 1);
    }

    pub fn unpin(&mut self, pages: &[u32]) {
        for &page in pages {
            self.holders[page as usize].snapshots -= 1;
            self.reclaim(page);
        }
    }

    /// Whether one snapshot is all that holds a page.
    pub fn is_pinned_once(&self, page: u32) -> bool {
        matches!(self.holders[page as usize], Holders { sequences: 0, snapshots: 1 })
    }

    fn reclaim(&mut self, page: u32) {
        if let Holders { sequences: 0, snapshots: 0 } = self.holders[page as usize] {
            self.blank.push(page);
        }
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
        fn every_page_has_one_owner_unless_it_is_shared(
            moves in prop::collection::vec((0..3usize, 0..9 * PAGE_TOKENS), 1..60),
        ) {
            let mut allocator = PageAllocator::new(PAGES, 3);
            let mut lengths = [0usize; 3];
            for (sequence, tokens) in moves {
                let before = allocator.tables.clone();
                let others: usize = (0..3).filter(|&other| other != sequence).map(|other| before[other].len()).sum();
                if tokens < lengths[sequence] {
                    allocator.shrink(sequence, tokens);
                    lengths[sequence] = tokens;
                } else if allocator.shortfall(sequence, tokens) <= allocator.free_pages() {
                    let added = allocator.grow(sequence, tokens);
                    prop_assert_eq!(added, before[sequence].len()..tokens.div_ceil(PAGE_TOKENS));
                    lengths[sequence] = tokens;
                } else {
                    prop_assert!(others + tokens.div_ceil(PAGE_TOKENS) > PAGES);
                }
                for (index, table) in allocator.tables.iter().enumerate() {
                    prop_assert_eq!(table.len(), lengths[index].div_ceil(PAGE_TOKENS));
                    prop_assert!(table.iter().zip(&before[index]).all(|(now, then)| now == then));
                }
                let mut all = [allocator.tables.concat(), allocator.blank.clone()].concat();
                all.sort();
                prop_assert_eq!(all, (0..PAGES as u32).collect::<Vec<_>>());
            }
        }
    }
}
