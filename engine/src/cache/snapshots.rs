//! The prefixes that a request can resume from. No device is involved.
//!
//! A snapshot stands at a page boundary. It pins the pages before that, and has a place in the store for its rings.
//! Prefixes are compared token by token, so there is no hash to collide.

use super::{PAGE_TOKENS, PageAllocator};

/// Every request is compared with each.
pub const MOST_SNAPSHOTS: usize = 256;

pub struct Snapshot {
    pub tokens: Vec<u32>,
    pub pages: Vec<u32>,
    pub place: usize,
    /// The sequence whose next snapshot replaces this one, if it does not last.
    gives_way_to: Option<u64>,
}

#[derive(Default)]
pub struct Snapshots {
    /// The most recently used is last.
    kept: Vec<Snapshot>,
}

impl Snapshots {
    pub fn count(&self) -> usize {
        self.kept.len()
    }

    /// The longest snapshot with which `tokens` start. From now on it lasts.
    pub fn longest_before(&mut self, tokens: &[u32]) -> Option<&Snapshot> {
        let matches = (0..self.kept.len()).filter(|&index| tokens.starts_with(&self.kept[index].tokens));
        let index = matches.max_by_key(|&index| self.kept[index].tokens.len())?;
        self.kept[index].gives_way_to = None;
        self.kept[index..].rotate_left(1);
        self.kept.last()
    }

    /// How many of `tokens`, in whole pages, some snapshot starts with.
    pub fn shared_with(&self, tokens: &[u32]) -> usize {
        let shared = |snapshot: &Snapshot| {
            let pages = snapshot.tokens.chunks(PAGE_TOKENS).zip(tokens.chunks(PAGE_TOKENS));
            pages.take_while(|(theirs, ours)| theirs == ours).count()
        };
        self.kept.iter().map(shared).max().unwrap_or(0) * PAGE_TOKENS
    }

    /// Records a sequence's first `tokens`, and returns which of the `places` is to hold their rings; or `None` if
    /// they are known already.
    pub fn add(
        &mut self,
        allocator: &mut PageAllocator,
        (slot, serial): (usize, u64),
        tokens: &[u32],
        lasts: bool,
        places: usize,
    ) -> Option<usize> {
        if let Some(earlier) = self.kept.iter().position(|snapshot| snapshot.gives_way_to == Some(serial)) {
            self.remove(allocator, earlier);
        }
        if self.kept.iter().any(|snapshot| snapshot.tokens == tokens) {
            self.longest_before(tokens);
            return None;
        }
        if self.kept.len() >= places {
            // With one place, a prompt's snapshot is worth more than its output's.
            if !lasts && places == 1 {
                return None;
            }
            self.remove(allocator, 0);
        }
        let place = (0..places).find(|&place| self.kept.iter().all(|snapshot| snapshot.place != place))?;
        let pages = allocator.table(slot)[..tokens.len() / PAGE_TOKENS].to_vec();
        allocator.pin(&pages);
        self.kept.push(Snapshot { tokens: tokens.to_vec(), pages, place, gives_way_to: (!lasts).then_some(serial) });
        Some(place)
    }

    /// Drops snapshots until `needed` pages are blank, which must be possible. Of those whose going frees a page, the
    /// least recently used goes first.
    pub fn evict(&mut self, allocator: &mut PageAllocator, needed: usize) {
        while allocator.blank_pages() < needed {
            let frees_a_page =
                |snapshot: &Snapshot| snapshot.pages.last().is_some_and(|&page| allocator.is_pinned_once(page));
            self.remove(allocator, self.kept.iter().position(frees_a_page).unwrap_or(0));
        }
    }

    pub fn clear(&mut self, allocator: &mut PageAllocator) {
        self.kept.drain(..).for_each(|snapshot| allocator.unpin(&snapshot.pages));
    }

    fn remove(&mut self, allocator: &mut PageAllocator, index: usize) {
        allocator.unpin(&self.kept.remove(index).pages);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const PAGES: usize = 9;
    const PLACES: usize = 4;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        /// Each move ends a slot's sequence and starts another, whose pages are each filled with one of two tokens.
        #[test]
        fn a_hit_finds_the_pages_and_rings_that_were_written_for_it_and_every_page_comes_back(
            moves in prop::collection::vec((0..2usize, prop::collection::vec((0..2u32, any::<bool>()), 1..5)), 1..40),
        ) {
            let (mut allocator, mut snapshots) = (PageAllocator::new(PAGES, 2), Snapshots::default());
            let (mut written, mut rings) = (HashMap::new(), HashMap::new());
            for (serial, (slot, pages)) in moves.into_iter().enumerate() {
                allocator.shrink(slot, 0);
                let tokens: Vec<u32> = pages.iter().flat_map(|&(token, _)| [token; PAGE_TOKENS]).collect();
                let prefix = |pages: usize| &tokens[..pages * PAGE_TOKENS];
                if let Some(hit) = snapshots.longest_before(&tokens) {
                    prop_assert_eq!(&rings[&hit.place], prefix(hit.pages.len()));
                    allocator.share(slot, &hit.pages);
                }
                let needed = allocator.shortfall(slot, tokens.len());
                snapshots.evict(&mut allocator, needed);
                for index in allocator.grow(slot, tokens.len()) {
                    written.insert(allocator.table(slot)[index], prefix(index + 1).to_vec());
                    let place = snapshots.add(&mut allocator, (slot, serial as u64), prefix(index + 1), pages[index].1, PLACES);
                    rings.extend(place.map(|place| (place, prefix(index + 1).to_vec())));
                }
                for (index, page) in allocator.table(slot).iter().enumerate() {
                    prop_assert_eq!(&written[page], prefix(index + 1));
                }
                prop_assert!(snapshots.count() <= PLACES);
            }
            (0..2).for_each(|slot| allocator.shrink(slot, 0));
            prop_assert_eq!(allocator.free_pages(), PAGES);
            snapshots.clear(&mut allocator);
            prop_assert_eq!(allocator.blank_pages(), PAGES);
        }
    }
}
