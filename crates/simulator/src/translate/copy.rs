//! `cp.async`. A copy is made at once, and the checks hold its destination out of reach until it is waited for.

use super::decoder::{Decoder, Result, Unsupported, require};
use super::mbarrier::{self, Change};
use crate::machine::registers::{each, mask_of};
use crate::machine::{Addresses, Mode, Space, WARP, lanes};
use crate::ptx::Type;

impl Decoder<'_, '_> {
    pub fn copy_async(&mut self) -> Result {
        require(self.flag("async"))?;
        if self.flag("bulk") {
            return self.copy_bulk();
        } else if self.flag("mbarrier") {
            return self.arrive_after_copies();
        }
        let pending = match self.choice(&["commit_group", "wait_group", "wait_all"]) {
            None => return self.start_copy(),
            Some("wait_group") => Some(self.immediate()?),
            Some("wait_all") => None,
            Some(_) => {
                self.effect(|core, mask| {
                    core.commit_copies(mask);
                    Ok(())
                });
                return Ok(());
            }
        };
        self.effect(move |core, mask| {
            core.wait_for_copies(mask, pending);
            Ok(())
        });
        Ok(())
    }

    fn start_copy(&mut self) -> Result {
        let (_, has_policy) = (self.flag("cg"), self.cache_hints());
        require(self.space() == Space::Shared && self.space() == Space::Global)?;
        let (to, from, bytes) = (self.address(Space::Shared)?, self.address(Space::Global)?, self.immediate()? as u32);
        require(matches!(bytes, 4 | 8 | 16))?;
        // How many bytes to read, or a predicate that says to read none. The rest are zeros.
        let limit = match self.peek().filter(|_| self.remaining() > usize::from(has_policy)) {
            Some(operand) => Some((self.source(Type::B32)?, self.width_of(operand) == Some(1))),
            None => None,
        };
        self.skip_policy(has_policy)?;
        self.effect(move |core, mask| {
            let sizes = match limit.map(|(limit, is_predicate)| (core.warp.registers.row(limit.low), is_predicate)) {
                Some((ignored, true)) => each(|lane| if ignored[lane] != 0 { 0 } else { bytes }),
                Some((sizes, false)) => each(|lane| sizes[lane].min(bytes)),
                None => [bytes; WARP],
            };
            let (sources, mut words) = (core.addresses(from), [[0; WARP]; 4]);
            let mut unread = mask & mask_of(|lane| sizes[lane] != 0);
            while let Some(size) = lanes(unread).next().map(|lane| sizes[lane]) {
                let group = unread & mask_of(|lane| sizes[lane] == size);
                core.load(&sources, Mode { bytes: size, ..Mode::plain(Space::Global, bytes) }, group, &mut words)?;
                unread &= !group;
            }
            core.store(&core.addresses(to), Mode { in_flight: true, ..Mode::plain(Space::Shared, bytes) }, mask, &words)
        });
        Ok(())
    }

    fn arrive_after_copies(&mut self) -> Result {
        let (counted, space) = (self.flag("noinc"), self.space());
        require(self.flag("arrive") && self.flag("b64"))?;
        let barrier = self.address(space)?;
        self.effect(move |core, mask| {
            core.wait_for_copies(mask, None);
            mbarrier::change(core, barrier, mask, |_| Change { arrivals: counted.into(), ..Change::default() })
                .map(drop)
        });
        Ok(())
    }

    /// The form without a tensor map. It counts as the issuing thread's own loads and stores.
    fn copy_bulk(&mut self) -> Result {
        let has_policy = self.cache_hints();
        match self.choice(&["commit_group", "wait_group"]) {
            Some("wait_group") => return self.immediate().map(|_| _ = self.flag("read")),
            Some(_) => return Ok(()),
            None => {}
        }
        let (to, from) = (self.space(), self.space());
        let signals = self.choice(&["mbarrier::complete_tx::bytes", "bulk_group"]).ok_or(Unsupported)? != "bulk_group";
        let (to, from, size) = (self.address(to)?, self.address(from)?, self.source(Type::B32)?);
        let barrier = if signals { Some(self.address(Space::Shared)?) } else { None };
        self.skip_policy(has_policy)?;
        self.effect(move |core, mask| {
            let (sizes, targets, sources) =
                (*core.warp.registers.row(size.low), core.addresses(to), core.addresses(from));
            for lane in lanes(mask) {
                for offset in (0..sizes[lane].into()).step_by(16) {
                    let (mut words, at) = ([[0; WARP]; 4], |start: u64| Addresses::new(|_| start.wrapping_add(offset)));
                    core.load(&at(sources.of(lane)), Mode::plain(from.space, 16), 1 << lane, &mut words)?;
                    core.store(&at(targets.of(lane)), Mode::plain(to.space, 16), 1 << lane, &words)?;
                }
            }
            let Some(barrier) = barrier else { return Ok(()) };
            mbarrier::change(core, barrier, mask, |lane| Change { bytes: -i64::from(sizes[lane]), ..Change::default() })
                .map(drop)
        });
        Ok(())
    }
}
