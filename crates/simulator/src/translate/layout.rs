//! Orders a function's basic blocks, and gives its registers their rows.

use crate::ptx::{Body, Instruction, Operand};
use std::collections::HashMap;
use std::ops::Range;

fn ends_block(instruction: &Instruction) -> bool {
    matches!(instruction.opcode(), "bra" | "brx" | "ret" | "exit" | "trap")
}

pub fn falls_through(instruction: &Instruction) -> bool {
    !ends_block(instruction) || instruction.guard.is_some()
}

fn targets(instruction: &Instruction) -> impl Iterator<Item = usize> {
    let labels = match instruction.operands.last() {
        Some(Operand::List(table)) => table.as_slice(),
        label => label.map_or(&[][..], std::slice::from_ref),
    };
    labels.iter().filter_map(|label| if let Operand::Label(target) = label { Some(*target) } else { None })
}

/// The reachable blocks, each after all that lead to it, and every loop in one piece. Lanes that run in this order meet
/// again where their paths do.
pub fn blocks(body: &Body) -> Vec<Range<usize>> {
    let instructions = &body.instructions;
    let after_branches = (1..=instructions.len()).filter(|&index| ends_block(&instructions[index - 1]));
    let mut starts = Vec::from_iter(after_branches.chain(instructions.iter().flat_map(targets)).chain([0]));
    starts.sort_unstable();
    starts.dedup();
    let successors = Vec::from_iter(starts.windows(2).map(|block| {
        let last = &instructions[block[1] - 1];
        let next = targets(last).chain(falls_through(last).then_some(block[1]));
        Vec::from_iter(next.map(|start| starts.partition_point(|&other| other < start)))
    }));
    let mut order = Vec::new();
    arrange(&successors, &[0], &mut vec![true; successors.len()], &mut order);
    order.into_iter().map(|block| starts[block]..starts[block + 1]).collect()
}

/// Lists the `open` blocks that `entries` reach: strongly connected parts in order, and each without its head likewise.
fn arrange(successors: &[Vec<usize>], entries: &[usize], open: &mut [bool], order: &mut Vec<usize>) {
    let mut search = Search { successors, open, depths: HashMap::new(), stack: Vec::new(), parts: Vec::new() };
    entries.iter().for_each(|&entry| _ = search.visit(entry));
    for part in search.parts.into_iter().rev() {
        order.push(part[0]);
        if part.len() > 1 {
            part[1..].iter().for_each(|&block| open[block] = true);
            arrange(successors, &successors[part[0]], open, order);
        }
    }
}

/// Tarjan's search. It closes each block that it has put in a part.
struct Search<'a> {
    successors: &'a [Vec<usize>],
    open: &'a mut [bool],
    depths: HashMap<usize, usize>,
    stack: Vec<usize>,
    parts: Vec<Vec<usize>>,
}

impl Search<'_> {
    /// Returns the least depth on the stack that the block leads back to.
    fn visit(&mut self, block: usize) -> usize {
        if !self.open[block] {
            return usize::MAX;
        } else if let Some(&depth) = self.depths.get(&block) {
            return depth;
        }
        let depth = self.stack.len();
        self.depths.insert(block, depth);
        self.stack.push(block);
        let least = self.successors[block].iter().fold(depth, |least, &next| least.min(self.visit(next)));
        if least == depth {
            let part = self.stack.split_off(depth);
            part.iter().for_each(|&member| self.open[member] = false);
            self.parts.push(part);
        }
        least
    }
}

/// The first row of each register. Those that live and die within one block share rows, which keeps a warp in the cache.
pub fn assign_rows(body: &Body, blocks: &[Range<usize>], next_row: &mut usize) -> Vec<u32> {
    // The block and instruction of each register's last use, or None once it is known to outlive a block.
    let mut last_uses = HashMap::<usize, Option<(usize, usize)>>::new();
    for (block, index) in blocks.iter().flat_map(|block| block.clone().map(|index| (block.start, index))) {
        let Instruction { guard, operands, .. } = &body.instructions[index];
        let defines = guard.is_none() && !matches!(operands.first(), Some(Operand::Offset(..)));
        let inputs = guard.iter().chain(operands.iter().skip(1)).map(|operand| (operand, false));
        for (operand, defined) in inputs.chain(operands.first().map(|operand| (operand, defines))) {
            operand.for_each_register(&mut |register| {
                let last = last_uses.entry(register).or_insert(defined.then_some((block, index)));
                *last = last.filter(|(earlier, _)| *earlier == block).map(|_| (block, index));
            });
        }
    }
    let (mut rows, mut free) = (vec![0; body.registers.len()], [const { Vec::new() }; 5]);
    let width = |register: usize| body.registers[register].div_ceil(32) as usize;
    for index in blocks.iter().flat_map(Range::clone) {
        let Instruction { guard, operands, .. } = &body.instructions[index];
        let mut named = Vec::new();
        guard
            .iter()
            .chain(operands)
            .for_each(|operand| operand.for_each_register(&mut |register| named.push(register)));
        named.sort_unstable();
        named.dedup();
        for &register in &named {
            if rows[register] == 0 {
                rows[register] = last_uses[&register].and_then(|_| free[width(register)].pop()).unwrap_or_else(|| {
                    *next_row += width(register);
                    (*next_row - width(register)) as u32
                });
            }
        }
        named.retain(|register| last_uses[register].is_some_and(|(_, last)| last == index));
        named.into_iter().for_each(|register| free[width(register)].push(rows[register]));
    }
    rows
}
