//! Catches the host touching pinned or managed memory before it has waited for the work that uses it.
//!
//! Pages that unfinished work wrote are closed to the program, and those that a copy read are made read-only. Only pages
//! that the work covers wholly are guarded, so any touch of one is a race.

use super::{Server, work::Work};
use crate::memory::PAGE;
use crate::report::Kind;
use exl3_checker::concurrent::{Clock, Site};
use std::ops::Range;

pub struct Guard {
    pages: Range<u64>,
    /// The work's.
    clock: Clock,
    site: Site,
    wrote: bool,
}

impl Server {
    /// For work that has just been done, and that the host has not waited for.
    pub(super) fn guard(&mut self, work: &Work, site: Site, clock: &Clock) {
        let mut runs = std::mem::take(&mut self.device.stored_for_host);
        if std::mem::take(&mut self.device.signalled_host) {
            // The host may learn from a flag that everything so far is done.
            return self.lift_guards(true);
        }
        let written = runs.len() + usize::from(matches!(work, Work::Copy { .. }));
        if let Work::Copy { to, from } = work {
            runs.extend([to, from].map(|rows| (rows.start..rows.start + rows.width.min(rows.span()), site)));
        }
        for (index, (run, site)) in runs.into_iter().enumerate() {
            let visible = self.device.memory.near(run.start).filter(|allocation| allocation.kind.is_host_visible());
            let Some(allocation) = visible.filter(|allocation| allocation.tracked.is_some()) else { continue };
            let end =
                if run.end == allocation.start + allocation.len { run.end.next_multiple_of(*PAGE) } else { run.end };
            let (pages, wrote) = (run.start.next_multiple_of(*PAGE)..end / *PAGE * *PAGE, index < written);
            if !pages.is_empty() {
                self.program.protect(pages.clone(), if wrote { libc::PROT_NONE } else { libc::PROT_READ });
                self.guards.retain(|guard| guard.pages != pages);
                self.guards.push(Guard { pages, clock: clock.clone(), site, wrote });
            }
        }
    }

    /// All of them, or those whose work the host has waited for.
    pub(super) fn lift_guards(&mut self, all: bool) {
        let Some(timeline) = &self.device.timeline else { return };
        for guard in self.guards.extract_if(.., |guard| all || timeline.host_has_waited(&guard.clock)) {
            self.program.protect(guard.pages, libc::PROT_READ | libc::PROT_WRITE);
        }
    }

    pub(super) fn host_touched(&mut self, address: u64) {
        let (memory, reporter) = (&self.device.memory, &mut self.device.reporter);
        if let Some(guard) = self.guards.iter().rfind(|guard| guard.pages.contains(&address))
            && let Some(allocation) =
                memory.near(address).filter(|allocation| address < allocation.start + allocation.len)
            && reporter.is_new(Kind::Race, [guard.site, 1])
        {
            let (own, hosts) = if guard.wrote { ("writes", "uses") } else { ("reads", "writes") };
            let what =
                format!("{own} {}, which the host {hosts} before it has waited for that", allocation.describe(address));
            reporter.finding(Kind::Race, &reporter.place(guard.site), &what);
        }
        self.lift_guards(true);
    }
}
