//! Barriers that live in shared memory.

use super::decoder::{Decoder, Result, Unsupported, require};
use crate::machine::registers::{Reg, each};
use crate::machine::{Address, Core, Mask, Mode, Stop, WARP};
use crate::ptx::Type;

/// Its eight bytes hold a bit of phase, and 21 bits for each count.
#[derive(Clone, Copy)]
struct State {
    phase: u64,
    expected: i64,
    pending: i64,
    bytes: i64,
}

impl State {
    fn from_bits(bits: u64) -> Self {
        let field = |index: u32| (bits << (1 + 21 * index)) as i64 >> 43;
        Self { phase: bits >> 63, expected: field(0), pending: field(1), bytes: field(2) }
    }

    fn bits(self) -> u64 {
        [self.expected, self.pending, self.bytes]
            .into_iter()
            .fold(self.phase, |bits, field| bits << 21 | field as u64 & 0x1f_ffff)
    }
}

#[derive(Default)]
pub struct Change {
    pub arrivals: i64,
    /// Threads that will not come again.
    pub dropped: i64,
    /// More to be copied, or, if negative, copied.
    pub bytes: i64,
}

fn mode(barrier: Address) -> Mode {
    Mode { strong: true, ..Mode::plain(barrier.space, 8) }
}

/// Returns the state that each lane found.
pub fn change(
    core: &mut Core,
    barrier: Address,
    mask: Mask,
    change: impl Fn(usize) -> Change,
) -> std::result::Result<[u64; WARP], Stop> {
    let mut found = [0; WARP];
    core.fence(mask, false);
    core.update(&core.addresses(barrier), mode(barrier), mask, &mut |lane, memory| {
        found[lane] = bytemuck::pod_read_unaligned(memory);
        let (mut state, change) = (State::from_bits(found[lane]), change(lane));
        state.expected -= change.dropped;
        state.pending -= change.arrivals;
        state.bytes += change.bytes;
        if (state.pending, state.bytes) == (0, 0) {
            (state.phase, state.pending) = (state.phase ^ 1, state.expected);
        }
        memory.copy_from_slice(&state.bits().to_le_bytes());
    })?;
    Ok(found)
}

impl Decoder<'_, '_> {
    pub fn mbarrier(&mut self) -> Result {
        let names = ["init", "inval", "arrive", "arrive_drop", "expect_tx", "complete_tx", "test_wait", "try_wait"];
        let (operation, space, _) = (self.choice(&names).ok_or(Unsupported)?, self.space(), self.ordering());
        require(self.flag("b64"))?;
        let gives_result = operation.starts_with("arrive") || operation.ends_with("wait");
        let (target, barrier) = (if gives_result { self.target()? } else { Reg::SINK }, self.address(space)?);
        let operand = if self.has_more() { self.source(Type::B64)? } else { self.constant(1) };
        match operation {
            "inval" => {}
            "init" => self.effect(move |core, mask| {
                let counts = core.warp.registers.row(operand.low).map(i64::from);
                let states = counts.map(|count| State { phase: 0, expected: count, pending: count, bytes: 0 }.bits());
                let words = [states.map(|bits| bits as u32), states.map(|bits| (bits >> 32) as u32)];
                core.store(&core.addresses(barrier), mode(barrier), mask, &words)
            }),
            "test_wait" | "try_wait" => {
                let (shift, has_time_limit) = (if self.flag("parity") { 0 } else { 63 }, self.has_more());
                self.skip_policy(has_time_limit)?;
                self.effect(move |core, mask| {
                    let (awaited, mut words) = (core.warp.registers.read::<u64>(operand), [[0; WARP]; 2]);
                    core.load(&core.addresses(barrier), mode(barrier), mask, &mut words)?;
                    let done = each(|lane| words[1][lane] >> 31 ^ (awaited[lane] >> shift) as u32 & 1);
                    core.warp.registers.set_row(target.low, mask, &done);
                    Ok(())
                });
            }
            _ => {
                let (arrives, drops, _) = (gives_result, operation == "arrive_drop", self.flag("noComplete"));
                let sign = if operation == "complete_tx" { -1 } else { i64::from(!arrives || self.flag("expect_tx")) };
                self.effect(move |core, mask| {
                    let amounts = core.warp.registers.row(operand.low).map(i64::from);
                    let found = change(core, barrier, mask, |lane| {
                        let arrivals = if sign == 0 { amounts[lane] } else { arrives.into() };
                        Change { arrivals, dropped: if drops { arrivals } else { 0 }, bytes: sign * amounts[lane] }
                    })?;
                    core.warp.registers.write(target, mask, &found);
                    Ok(())
                });
            }
        }
        Ok(())
    }
}
