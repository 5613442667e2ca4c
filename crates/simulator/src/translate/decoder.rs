//! One instruction's modifiers, and the operations that it becomes.

use super::{Scope, Translator};
use crate::machine::registers::{Lane, Reg, Registers, each, vectorized};
use crate::machine::{Core, Mask, Step, Stop, lanes};
use crate::ptx::{Operand, Type};

/// The instruction, or this form of it, cannot be run.
pub struct Unsupported;
pub type Result<T = ()> = std::result::Result<T, Unsupported>;

pub fn require(condition: bool) -> Result {
    if condition { Ok(()) } else { Err(Unsupported) }
}

pub struct Decoder<'a, 'module> {
    pub(super) translator: &'a mut Translator<'module>,
    pub(super) scope: &'a Scope<'a>,
    /// The instruction's, in its body.
    pub index: usize,
    pub opcode: &'a str,
    /// Those not yet understood.
    pub modifiers: Vec<&'a str>,
    operands: &'a [Operand],
    /// How many have been taken.
    taken: usize,
    pub(super) scratch_used: usize,
    /// More than the instruction's name, for the message.
    pub detail: Option<String>,
    steps: Vec<Step>,
}

type Guard = Option<(u32, Mask)>;

impl<'a, 'module> Decoder<'a, 'module> {
    pub(super) fn translate(
        translator: &'a mut Translator<'module>,
        scope: &'a Scope<'a>,
        index: usize,
    ) -> Vec<(Guard, Step)> {
        let instruction = &scope.body.instructions[index];
        let mut decoder = Self {
            translator,
            scope,
            index,
            opcode: instruction.opcode(),
            modifiers: instruction.name.split('.').skip(1).collect(),
            operands: &instruction.operands,
            taken: 0,
            scratch_used: 0,
            detail: None,
            steps: Vec::new(),
        };
        let guard = match &instruction.guard {
            None => Ok(None),
            Some(Operand::Not(predicate)) => decoder.target_of(predicate).map(|reg| Some((reg.low, Mask::MAX))),
            Some(predicate) => decoder.target_of(predicate).map(|reg| Some((reg.low, 0))),
        };
        let understood =
            guard.is_ok() && decoder.dispatch().is_ok() && decoder.modifiers.is_empty() && !decoder.has_more();
        if !understood {
            let what = decoder.detail.take().unwrap_or_else(|| format!("the instruction {}", instruction.name));
            decoder.steps.clear();
            decoder.effect(move |core, _| Err(core.unsupported(&what)));
        }
        let guard = guard.unwrap_or(None);
        decoder.steps.into_iter().map(|step| (guard, step)).collect()
    }

    fn dispatch(&mut self) -> Result {
        let is_float = self
            .modifiers
            .iter()
            .any(|name| name.starts_with("bf16") || matches!(name.get(..3), Some("f16" | "f32" | "f64")));
        match self.opcode {
            "mov" => self.mov(),
            "cvt" => self.convert(),
            "cvta" | "isspacep" => self.convert_address(),
            "setp" | "set" => self.compare(),
            "selp" | "slct" => self.select(),
            "ld" | "ldu" => self.load(),
            "st" => self.store(),
            "atom" | "red" => self.atomic(),
            "membar" | "fence" => self.fence(),
            "cp" => self.copy_async(),
            "mbarrier" => self.mbarrier(),
            "shfl" | "vote" | "match" | "redux" | "elect" | "activemask" => self.warp_operation(),
            "bar" | "barrier" => self.barrier(),
            "mma" | "wmma" | "ldmatrix" | "stmatrix" | "movmatrix" => self.matrix(),
            "bra" | "brx" | "call" | "ret" | "exit" | "trap" | "nanosleep" => self.control(),
            "griddepcontrol" => self.dependent_launch(),
            // Hints.
            "prefetch" | "prefetchu" | "applypriority" | "discard" | "pmevent" | "setmaxnreg" | "createpolicy" => {
                self.modifiers.clear();
                self.taken = self.operands.len();
                Ok(())
            }
            "and" | "or" | "xor" | "not" | "cnot" | "lop3" | "shl" | "shr" | "shf" | "prmt" | "popc" | "clz"
            | "brev" | "bfind" | "fns" | "bfe" | "bfi" | "szext" | "bmsk" => self.bit_operation(),
            _ if is_float => self.float_arithmetic(),
            _ => self.integer_arithmetic(),
        }
    }

    /// Takes the first modifier that `read` understands.
    pub fn take<T>(&mut self, read: impl Fn(&'a str) -> Option<T>) -> Option<T> {
        let (index, value) = self.modifiers.iter().enumerate().find_map(|(index, name)| Some((index, read(name)?)))?;
        self.modifiers.remove(index);
        Some(value)
    }

    pub fn choice(&mut self, names: &[&str]) -> Option<&'a str> {
        self.take(|name| names.contains(&name).then_some(name))
    }

    pub fn flag(&mut self, name: &str) -> bool {
        self.choice(&[name]).is_some()
    }

    pub fn ty(&mut self) -> Result<Type> {
        self.take(Type::named).filter(|ty| ty.bits <= 64).ok_or(Unsupported)
    }

    pub fn peek(&self) -> Option<&'a Operand> {
        self.operands.get(self.taken)
    }

    pub fn has_more(&self) -> bool {
        self.peek().is_some()
    }

    pub fn remaining(&self) -> usize {
        self.operands.len() - self.taken
    }

    pub fn operand(&mut self) -> Result<&'a Operand> {
        let operand = self.peek().ok_or(Unsupported)?;
        self.taken += 1;
        Ok(operand)
    }

    pub fn emit(&mut self, step: Step) {
        self.steps.push(step);
    }

    pub fn effect(&mut self, effect: impl Fn(&mut Core, Mask) -> std::result::Result<(), Stop> + 'static) {
        self.emit(Step::Effect(Box::new(effect)));
    }

    /// `compute` must be marked to be inlined, if it is large.
    pub fn compute(&mut self, compute: impl Fn(&mut Registers, Mask) + 'static) {
        self.emit(Step::Compute(Box::new(move |registers, mask| {
            vectorized(
                #[inline(always)]
                || compute(registers, mask),
            )
        })));
    }

    /// For common instructions. It computes every lane, active or not, in vectors.
    pub fn lanewise<A: Lane, B: Lane, C: Lane, D: Lane>(
        &mut self,
        target: Reg,
        [a, b, c]: [Reg; 3],
        f: impl Fn(A, B, C) -> D + 'static,
    ) {
        self.compute(
            #[inline(always)]
            move |registers, mask| {
                let (a, b, c) = (registers.read::<A>(a), registers.read::<B>(b), registers.read::<C>(c));
                registers.write(
                    target,
                    mask,
                    &each(
                        #[inline(always)]
                        |lane| f(a[lane], b[lane], c[lane]),
                    ),
                );
            },
        );
    }

    /// The same, on the next operands: a target, and a source of each type.
    pub fn vector<A: Lane, B: Lane, C: Lane, D: Lane>(
        &mut self,
        types: &[Type],
        f: impl Fn(A, B, C) -> D + 'static,
    ) -> Result {
        let (target, sources) = (self.target()?, self.sources(types)?);
        self.lanewise(target, sources, f);
        Ok(())
    }

    /// For rare instructions. It computes one lane at a time.
    pub fn by_lane(&mut self, targets: [Reg; 2], sources: [Reg; 4], f: Box<dyn Fn([u64; 4]) -> [u64; 2]>) {
        self.emit(Step::Compute(Box::new(move |registers, mask| {
            for lane in lanes(mask) {
                let [first, second] = f(sources.map(|source| registers.get(source, lane)));
                registers.set(targets[0], lane, first);
                registers.set(targets[1], lane, second);
            }
        })));
    }

    /// The same, on the next operands. Each source is extended as its type is.
    pub fn scalar(&mut self, types: &[Type], f: impl Fn([u64; 4]) -> u64 + 'static) -> Result {
        let (target, sources) = (self.target()?, self.sources(types)?);
        let types: [Type; 4] = std::array::from_fn(|index| types.get(index).copied().unwrap_or(Type::B64));
        let extend = move |values: [u64; 4]| std::array::from_fn(|index| types[index].extend(values[index]));
        self.by_lane([target, Reg::SINK], sources, Box::new(move |values| [f(extend(values)), 0]));
        Ok(())
    }
}
