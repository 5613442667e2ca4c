//! Operations for which lanes wait for each other.

use super::registers::{Row, any_bits, each};
use super::{Core, Effect, Exchange, Mask, Step, Stop, WARP, lanes};

impl<'a> Core<'a, '_> {
    pub(super) fn step_of(&self, lane: usize) -> &'a Step {
        &self.program.ops[self.warp.next[lane] as usize].step
    }

    /// Performs each meeting that all its members have come to. Lanes that have exited are not waited for.
    pub(super) fn hold_meetings(&mut self) -> Result<(), Stop> {
        let mut unseen = self.warp.waiting;
        while let Some(lane) = lanes(unseen).next() {
            let (step, at) = (self.step_of(lane), self.warp.next[lane]);
            let members = match step {
                Step::Exchange(exchange) => self.members(exchange)[lane],
                _ => self.warp.live,
            };
            let agrees = |other: usize| match (step, self.step_of(other)) {
                (Step::Exchange(own), Step::Exchange(other)) => own.name == other.name,
                (Step::Barrier(_), Step::Barrier(_)) => true,
                _ => false,
            };
            let together = self.warp.next == [at; WARP];
            if members & !self.warp.waiting != 0
                || !together && !lanes(members).all(|other| self.warp.next[other] == at || agrees(other))
            {
                unseen &= !(1 << lane);
                continue;
            }
            self.at = at;
            match step {
                Step::Exchange(exchange) => self.exchange_apart(exchange, members),
                Step::Barrier(barrier) => self.arrive(barrier, lane, false)?,
                Step::Aligned(effect) if members == Mask::MAX => self.perform_aligned(effect)?,
                _ => return Err(self.unsupported("a matrix instruction in a warp of fewer than 32 live threads")),
            }
            self.warp.next = each(|lane| self.warp.next[lane] + (members >> lane & 1));
            self.warp.waiting &= !members;
            unseen &= !members;
        }
        Ok(())
    }

    pub(super) fn perform_aligned(&mut self, effect: &Effect) -> Result<(), Stop> {
        self.note_meeting(Mask::MAX, false);
        effect(self, Mask::MAX)?;
        self.note_meeting(Mask::MAX, false);
        Ok(())
    }

    /// A GPU lets a lane take part though its mask leaves it out.
    #[inline(always)]
    fn members(&self, exchange: &Exchange) -> Row {
        let masks = self.warp.registers.row(exchange.members.low);
        each(|lane| (masks[lane] | 1 << lane) & self.warp.live)
    }

    /// Performs the exchange if no `active` lane waits for any other.
    #[inline(always)]
    pub(super) fn exchange_at_once(&mut self, exchange: &Exchange, active: Mask) -> bool {
        let members = self.members(exchange);
        let wanted = any_bits(|lane| members[lane] & (active >> lane & 1).wrapping_neg());
        if wanted != active {
            return false;
        }
        let registers = &self.warp.registers;
        let [a, b, c] = exchange.inputs;
        let inputs = [*registers.row(a.low), *registers.row(b.low), *registers.row(c.low)];
        let outputs = self.perform(exchange, &inputs, &members, active);
        for (target, values) in exchange.outputs.iter().zip(&outputs) {
            self.warp.registers.set_row(target.low, active, values);
        }
        true
    }

    /// Each lane takes its operands from the operation that it came to.
    fn exchange_apart(&mut self, first: &'a Exchange, mask: Mask) {
        let own = each(|lane| match (mask >> lane & 1 != 0).then(|| self.step_of(lane)) {
            Some(Step::Exchange(own)) => &**own,
            _ => first,
        });
        let inputs = [0, 1, 2].map(|index| each(|lane| self.warp.registers.row(own[lane].inputs[index].low)[lane]));
        let members = each(|lane| self.members(own[lane])[lane] & mask);
        let outputs = self.perform(first, &inputs, &members, mask);
        for lane in lanes(mask) {
            for (target, values) in own[lane].outputs.iter().zip(&outputs) {
                self.warp.registers.row_mut(target.low)[lane] = values[lane];
            }
        }
    }

    #[inline(always)]
    fn perform(&mut self, exchange: &Exchange, inputs: &[Row; 3], members: &Row, mask: Mask) -> [Row; 2] {
        let (mut outputs, undefined) = (exchange.perform)(inputs, members, mask);
        if undefined != 0 {
            let value = self.undefined_value();
            lanes(undefined).for_each(|lane| outputs[0][lane] = value);
        }
        let mut unseen = if self.run.checking { mask } else { 0 };
        while let Some(lane) = lanes(unseen).next() {
            self.note_meeting(members[lane], exchange.orders_stores);
            unseen &= !members[lane];
        }
        outputs
    }
}
