//! Logic, shifts, bit fields, and moves between registers.

use super::decoder::{Decoder, Result, Unsupported, require};
use crate::machine::registers::{Reg, each};
use crate::ptx::{Kind, Operand, Type};

const U32: Type = Type::B32;

impl Decoder<'_, '_> {
    pub fn bit_operation(&mut self) -> Result {
        let ty = self.ty()?;
        let bits = u64::from(ty.bits);
        match self.opcode {
            "and" | "or" | "xor" | "not" => self.logic(ty),
            "cnot" => self.scalar(&[ty], |[a, ..]| u64::from(a == 0)),
            "lop3" => self.truth_table(),
            "shl" | "shr" => self.shift(ty),
            "shf" => {
                let left = self.choice(&["l", "r"]).ok_or(Unsupported)? == "l";
                let wrap = if self.choice(&["clamp", "wrap"]).ok_or(Unsupported)? == "wrap" { 31 } else { u32::MAX };
                self.vector(&[U32; 3], move |low: u32, high: u32, count: u32| {
                    let count = (count & wrap).min(32);
                    let right = if left { 32 - count } else { count };
                    low.unbounded_shr(right) | high.unbounded_shl(32 - right)
                })
            }
            "prmt" => self.permute(),
            "popc" => self.scalar(&[ty], |[a, ..]| a.count_ones().into()),
            "clz" => self.scalar(&[ty], move |[a, ..]| u64::from(a.leading_zeros()).wrapping_sub(64 - bits)),
            "brev" => self.scalar(&[ty], move |[a, ..]| a.reverse_bits() >> (64 - bits)),
            "bfind" => {
                let from_top = self.flag("shiftamt");
                self.scalar(&[ty], move |[a, ..]| match (if ty.integer(a) < 0 { !a } else { a }).checked_ilog2() {
                    Some(position) => if from_top { ty.bits - 1 - position } else { position }.into(),
                    None => u64::MAX,
                })
            }
            "fns" => self.scalar(&[U32; 3], |[mask, base, offset, _]| {
                let (base, offset, set) = (base.min(32), offset as i32, |bit: &u64| mask >> bit & 1 != 0);
                let found = match offset {
                    0 => Some(base).filter(set),
                    1.. => (base..32).filter(set).nth(offset as usize - 1),
                    _ => (0..=base).rev().filter(set).nth(offset.unsigned_abs() as usize - 1),
                };
                found.unwrap_or(u64::MAX)
            }),
            "bfe" if ty.bits == 32 && !ty.is_signed() => self.vector(&[U32; 3], |a: u32, start: u32, len: u32| {
                a.unbounded_shr(start & 0xff) & !u32::MAX.unbounded_shl(len & 0xff)
            }),
            "bfe" => self.scalar(&[ty, U32, U32], move |[a, start, len, _]| match (len & 0xff).min(64) as u32 {
                0 => 0,
                bits => Type { bits, ..ty }.extend(ty.integer(a).unbounded_shr(start as u32 & 0xff) as u64),
            }),
            "bfi" => self.scalar(&[ty, ty, U32, U32], |[a, b, start, len]| {
                let field = (!u64::MAX.unbounded_shl(len as u32 & 0xff)).unbounded_shl(start as u32 & 0xff);
                b & !field | a.unbounded_shl(start as u32 & 0xff) & field
            }),
            "szext" | "bmsk" => {
                let wraps = self.choice(&["clamp", "wrap"]).ok_or(Unsupported)? == "wrap";
                let limit = move |count: u64| if wraps { count & 31 } else { count.min(32) } as u32;
                if self.opcode == "bmsk" {
                    return self.scalar(&[U32; 2], move |[start, len, ..]| ((1 << limit(len)) - 1) << limit(start));
                }
                self.scalar(
                    &[ty, U32],
                    move |[a, len, ..]| if limit(len) == 0 { 0 } else { Type { bits: limit(len), ..ty }.extend(a) },
                )
            }
            _ => Err(Unsupported),
        }
    }

    fn logic(&mut self, ty: Type) -> Result {
        let (target, a) = (self.target()?, self.source(ty)?);
        let b = match self.opcode {
            "not" => self.constant(if ty.kind == Kind::Predicate { 1 } else { u64::MAX }),
            _ => self.source(ty)?,
        };
        match (self.opcode, ty.bits == 64) {
            ("and", false) => self.lanewise(target, [a, b, b], |a: u32, b: u32, _: u32| a & b),
            ("or", false) => self.lanewise(target, [a, b, b], |a: u32, b: u32, _: u32| a | b),
            (_, false) => self.lanewise(target, [a, b, b], |a: u32, b: u32, _: u32| a ^ b),
            ("and", true) => self.lanewise(target, [a, b, b], |a: u64, b: u64, _: u32| a & b),
            ("or", true) => self.lanewise(target, [a, b, b], |a: u64, b: u64, _: u32| a | b),
            (_, true) => self.lanewise(target, [a, b, b], |a: u64, b: u64, _: u32| a ^ b),
        }
        Ok(())
    }

    fn truth_table(&mut self) -> Result {
        let (target, sources, table) = (self.target()?, self.sources(&[U32; 3])?, self.immediate()?);
        let rows: [u32; 8] = std::array::from_fn(|row| (table as u32 >> row & 1).wrapping_neg());
        self.lanewise(
            target,
            sources,
            #[inline(always)]
            move |a: u32, b: u32, c: u32| {
                let pick = |by: u32, zero: u32, one: u32| zero ^ (zero ^ one) & by;
                let low = pick(b, pick(c, rows[0], rows[1]), pick(c, rows[2], rows[3]));
                pick(a, low, pick(b, pick(c, rows[4], rows[5]), pick(c, rows[6], rows[7])))
            },
        );
        Ok(())
    }

    fn shift(&mut self, ty: Type) -> Result {
        let (types, spare) = (&[ty, U32], 32u32.saturating_sub(ty.bits));
        match (self.opcode, ty.bits == 64, ty.is_signed()) {
            ("shl", false, _) => self.vector(types, |a: u32, by: u32, _: u32| a.unbounded_shl(by)),
            ("shl", true, _) => self.vector(types, |a: u64, by: u32, _: u32| a.unbounded_shl(by)),
            (_, false, false) => {
                self.vector(types, move |a: u32, by: u32, _: u32| (a << spare >> spare).unbounded_shr(by))
            }
            (_, false, true) => self.vector(types, move |a: i32, by: u32, _: u32| a << spare >> spare >> by.min(31)),
            (_, true, false) => self.vector(types, |a: u64, by: u32, _: u32| a.unbounded_shr(by)),
            (_, true, true) => self.vector(types, |a: i64, by: u32, _: u32| a >> by.min(63)),
        }
    }

    fn permute(&mut self) -> Result {
        let bytes = |a: u32, b: u32, selectors: u32| {
            let byte = |index: u32| {
                let selector = selectors >> (4 * index);
                let top = (if selector & 4 == 0 { a } else { b } << (24 - 8 * (selector & 3))) as i32;
                (if selector & 8 == 0 { top } else { top >> 7 }) as u32 >> 24 << (8 * index)
            };
            byte(0) | byte(1) | byte(2) | byte(3)
        };
        let selectors: [u32; 4] = match self.choice(&["f4e", "b4e", "rc8", "ecl", "ecr", "rc16"]) {
            None => return self.vector(&[U32; 3], bytes),
            Some("f4e") => [0x3210, 0x4321, 0x5432, 0x6543],
            Some("b4e") => [0x5670, 0x6701, 0x7012, 0x0123],
            Some("rc8") => [0x0000, 0x1111, 0x2222, 0x3333],
            Some("ecl") => [0x3210, 0x3211, 0x3222, 0x3333],
            Some("ecr") => [0x0000, 0x1110, 0x2210, 0x3210],
            Some(_) => [0x1010, 0x3232, 0x1010, 0x3232],
        };
        self.scalar(&[U32; 3], move |[a, b, c, _]| bytes(a as u32, b as u32, selectors[c as usize % 4]).into())
    }

    pub fn copy_register(&mut self, target: Reg, source: Reg) {
        if target.high == Reg::SINK.high {
            self.lanewise(target, [source; 3], |a: u32, _: u32, _: u32| a);
        } else {
            self.lanewise(target, [source; 3], |a: u64, _: u32, _: u32| a);
        }
    }

    pub fn mov(&mut self) -> Result {
        let ty = self.take(Type::named).ok_or(Unsupported)?;
        let (targets, sources) = (self.items()?, self.items()?);
        let count = targets.len().max(sources.len()) as u32;
        require(matches!(count, 1 | 2 | 4) && targets.len().min(sources.len()) == 1 && ty.bits >= count)?;
        let part = if count == 1 { ty } else { Type { kind: Kind::Bits, bits: ty.bits / count } };
        if ty.bits == 128 {
            return self.move_quadword(targets, sources);
        }
        let targets: Vec<_> = targets.iter().map(|target| self.target_of(target)).collect::<Result<_>>()?;
        let sources: Vec<_> = sources.iter().map(|source| self.source_of(source, part)).collect::<Result<_>>()?;
        let bits = part.bits;
        match (&targets[..], &sources[..]) {
            (&[target], &[source]) => self.copy_register(target, source),
            (&[target], &[low, high]) if bits == 32 => self.copy_register(target, Reg { low: low.low, high: high.low }),
            (&[target], &[low, high]) if bits == 16 => {
                self.lanewise(target, [low, high, high], |low: u32, high: u32, _: u32| low & 0xffff | high << 16);
            }
            (&[target], parts) => {
                let parts = std::array::from_fn(|index| parts.get(index).copied().unwrap_or(Reg::ZERO));
                let pack =
                    move |parts: [u64; 4]| parts.iter().rev().fold(0, |whole, &next| whole << bits | part.extend(next));
                self.by_lane([target, Reg::SINK], parts, Box::new(move |parts| [pack(parts), 0]));
            }
            _ => {
                let source = sources[0];
                self.compute(
                    #[inline(always)]
                    move |registers, mask| {
                        for (target, at) in targets.iter().zip((0..).step_by(bits as usize)) {
                            let word = registers.row(if at < 32 { source.low } else { source.high });
                            registers.set_row(target.low, mask, &each(|lane| word[lane] >> (at % 32)));
                        }
                    },
                );
            }
        }
        Ok(())
    }

    fn move_quadword(&mut self, targets: &[Operand], sources: &[Operand]) -> Result {
        let targets = match targets {
            [low, high] => [self.target_of(low)?, self.target_of(high)?],
            whole => self.halves_of(&whole[0])?,
        };
        let sources = match sources {
            [low, high] => [self.source_of(low, Type::B64)?, self.source_of(high, Type::B64)?],
            whole => self.halves_of(&whole[0])?,
        };
        targets.into_iter().zip(sources).for_each(|(target, source)| self.copy_register(target, source));
        Ok(())
    }
}
