//! Tells flags from data, in code that is older than PTX's memory model and does not mark them.

use super::decoder::Decoder;
use crate::ptx::{Body, Instruction};

/// How many instructions may lie between a load and the atomic for which it peeks, or a fence and its flag.
const PEEK_DISTANCE: usize = 48;

fn has_any(instruction: &Instruction, modifiers: &[&str]) -> bool {
    instruction.name.split('.').any(|name| modifiers.contains(&name))
}

/// Whether each register may decide what a thread does: it reaches a guard, or goes where this cannot follow it.
pub fn deciding_registers(body: &Body) -> Vec<bool> {
    let (mut sources, mut pending) = (vec![Vec::new(); body.registers.len()], Vec::new());
    for instruction in &body.instructions {
        instruction.guard.iter().for_each(|guard| guard.for_each_register(&mut |register| pending.push(register)));
        let [first, rest @ ..] = instruction.operands.as_slice() else { continue };
        let mut inputs = Vec::new();
        rest.iter().for_each(|operand| operand.for_each_register(&mut |register| inputs.push(register)));
        match instruction.opcode() {
            "st" if !has_any(instruction, &["global"]) => pending.extend(inputs),
            "st" | "red" => {}
            _ => first.for_each_register(&mut |target| sources[target].extend(&inputs)),
        }
    }
    let mut deciding = vec![false; body.registers.len()];
    while let Some(register) = pending.pop() {
        deciding[register] = true;
        pending.append(&mut sources[register]);
    }
    deciding
}

impl Decoder<'_, '_> {
    /// Whether what this load gives may decide what a thread does, as a flag's value would.
    pub fn decides(&self) -> bool {
        let mut decides = false;
        let targets = self.scope.body.instructions[self.index].operands.first();
        targets.iter().for_each(|all| all.for_each_register(&mut |target| decides |= self.scope.deciding[target]));
        decides
    }

    /// Whether an atomic soon follows that may be guarded by this load, as in `old = *p; … atomicCAS(p, old, new)`.
    /// Such a load may see any value, so it is no race.
    pub fn peeks(&self) -> bool {
        let [own, following @ ..] = &self.scope.body.instructions[self.index..] else { return false };
        let apart = |a, b| has_any(a, &["global"]) && has_any(b, &["shared", "shared::cta"]);
        following.iter().take(PEEK_DISTANCE).take_while(|next| !matches!(next.opcode(), "bar" | "barrier")).any(
            |next| {
                matches!(next.opcode(), "atom" | "red")
                    && has_any(next, &["cas", "min", "max", "or", "and", "exch"])
                    && !(apart(own, next) || apart(next, own))
            },
        )
    }

    /// Whether this store is the first access after a fence, as in `__threadfence(); *flag = 1;`.
    pub fn raises_flag(&self) -> bool {
        let mut before = self.scope.body.instructions[..self.index].iter().rev().take(PEEK_DISTANCE);
        let last = before.find(|last| {
            matches!(last.opcode(), "membar" | "fence" | "st" | "atom" | "red") || last.name.starts_with("ld.global")
        });
        last.is_some_and(|last| matches!(last.opcode(), "membar" | "fence"))
    }
}
