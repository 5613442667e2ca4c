//! Integer arithmetic.

use super::decoder::{Decoder, Result, Unsupported, require};
use crate::machine::registers::Reg;
use crate::ptx::{Kind, Type};

impl Decoder<'_, '_> {
    pub fn integer_arithmetic(&mut self) -> Result {
        if let Some(pair) = self.choice(&["u16x2", "s16x2"]) {
            return self.integer_pairs(Type::named(&pair[..3]).ok_or(Unsupported)?);
        }
        let ty = self.ty()?;
        require(matches!(ty.kind, Kind::Signed | Kind::Unsigned) && ty.bits >= 16)?;
        let (two, wide) = (&[ty, ty], ty.bits == 64);
        let exact = move |value: u64| ty.integer(value);
        if self.modifiers.contains(&"cc") || matches!(self.opcode, "addc" | "subc" | "madc") {
            return self.with_carry(ty);
        }
        let opcode = self.opcode;
        match opcode {
            "add" if self.flag("sat") => self.scalar(two, move |[a, b, ..]| ty.saturate(exact(a) + exact(b))),
            "sub" if self.flag("sat") => self.scalar(two, move |[a, b, ..]| ty.saturate(exact(a) - exact(b))),
            "add" if wide => self.vector(two, |a: u64, b: u64, _: u32| a.wrapping_add(b)),
            "add" => self.vector(two, |a: u32, b: u32, _: u32| a.wrapping_add(b)),
            "sub" if wide => self.vector(two, |a: u64, b: u64, _: u32| a.wrapping_sub(b)),
            "sub" => self.vector(two, |a: u32, b: u32, _: u32| a.wrapping_sub(b)),
            "mul" | "mad" | "mul24" | "mad24" => self.multiply(ty),
            "min" | "max" if self.flag("relu") => {
                let pick = if self.opcode == "min" { i128::min } else { i128::max };
                self.scalar(two, move |[a, b, ..]| pick(exact(a), exact(b)).max(0) as u64)
            }
            "min" | "max" if ty.bits == 32 => {
                // Flipping bits turns each of the four orders into that of a signed minimum.
                let flip = if ty.is_signed() { 0 } else { i32::MIN } ^ if self.opcode == "min" { 0 } else { -1 };
                self.vector(two, move |a: i32, b: i32, _: u32| (a ^ flip).min(b ^ flip) ^ flip)
            }
            "min" => self.scalar(two, move |[a, b, ..]| exact(a).min(exact(b)) as u64),
            "max" => self.scalar(two, move |[a, b, ..]| exact(a).max(exact(b)) as u64),
            "abs" => self.scalar(&[ty], |[a, ..]| (a as i64).unsigned_abs()),
            "neg" => self.vector(&[ty], |a: u64, _: u32, _: u32| a.wrapping_neg()),
            // PTX leaves division by zero to the machine, which gives all ones.
            "div" | "rem" => {
                let (quotient, signed) = (self.opcode == "div", ty.is_signed());
                self.scalar(two, move |[a, b, ..]| match (signed, quotient) {
                    _ if b == 0 => u64::MAX,
                    (true, true) => (a as i64).wrapping_div(b as i64) as u64,
                    (true, false) => (a as i64).wrapping_rem(b as i64) as u64,
                    (false, true) => a / b,
                    (false, false) => a % b,
                })
            }
            "sad" => self.scalar(&[ty; 3], move |[a, b, c, _]| (exact(a).abs_diff(exact(b)) as u64).wrapping_add(c)),
            "dp4a" | "dp2a" => self.dot_product(ty),
            "vabsdiff4" | "vabsdiff2" => self.packed_difference(),
            _ => Err(Unsupported),
        }
    }

    fn multiply(&mut self, ty: Type) -> Result {
        let (part, saturate) = (self.choice(&["lo", "hi", "wide"]).ok_or(Unsupported)?, self.flag("sat"));
        let result = Type { bits: if part == "wide" { 2 * ty.bits } else { ty.bits }, ..ty };
        require(result.bits <= 64)?;
        let types = &[ty, ty, result][..if self.opcode.starts_with("mad") { 3 } else { 2 }];
        let factor = if self.opcode.ends_with("24") { Type { bits: 24, ..ty } } else { ty };
        match (part, factor.bits, ty.is_signed()) {
            ("lo", 16 | 32, _) => self.vector(types, |a: u32, b: u32, c: u32| a.wrapping_mul(b).wrapping_add(c)),
            ("lo", 64, _) => self.vector(types, |a: u64, b: u64, c: u64| a.wrapping_mul(b).wrapping_add(c)),
            ("wide", 32, true) => {
                self.vector(types, |a: i32, b: i32, c: i64| (i64::from(a) * i64::from(b)).wrapping_add(c))
            }
            ("wide", 32, false) => {
                self.vector(types, |a: u32, b: u32, c: u64| (u64::from(a) * u64::from(b)).wrapping_add(c))
            }
            _ => {
                let shift = if part != "hi" {
                    0
                } else if factor.bits == 24 {
                    16
                } else {
                    ty.bits
                };
                self.scalar(types, move |[a, b, c, _]| {
                    let product = (factor.integer(a).wrapping_mul(factor.integer(b)) >> shift) as u64;
                    if saturate { ty.saturate(ty.integer(product) + ty.integer(c)) } else { product.wrapping_add(c) }
                })
            }
        }
    }

    /// The arithmetic of numbers wider than a register.
    fn with_carry(&mut self, ty: Type) -> Result {
        let (operation, takes) =
            self.opcode.strip_suffix('c').map_or((self.opcode, false), |operation| (operation, true));
        require(matches!(operation, "add" | "sub" | "mad"))?;
        let gives = if self.flag("cc") { Reg::target(Reg::CARRY.low) } else { Reg::SINK };
        let (multiplies, subtracts) = (operation == "mad", operation == "sub");
        let shift = if multiplies && self.choice(&["lo", "hi"]).ok_or(Unsupported)? == "hi" { ty.bits } else { 0 };
        let (target, [a, b, c]) = (self.target()?, self.sources(&[ty; 3][..2 + usize::from(multiplies)])?);
        let unsigned = move |value: u64| Type { kind: Kind::Unsigned, ..ty }.integer(value);
        let compute = move |[a, b, c, carry]: [u64; 4]| {
            let carry = i128::from(takes && carry != 0);
            let sum = match (multiplies, subtracts) {
                (true, _) => {
                    unsigned((ty.integer(a).wrapping_mul(ty.integer(b)) >> shift) as u64) + unsigned(c) + carry
                }
                (_, true) => unsigned(a) - unsigned(b) - carry,
                _ => unsigned(a) + unsigned(b) + carry,
            };
            [sum as u64, (sum >> ty.bits) as u64 & 1]
        };
        self.by_lane([target, gives], [a, b, c, Reg::CARRY], Box::new(compute));
        Ok(())
    }

    fn integer_pairs(&mut self, half: Type) -> Result {
        let floor = if self.flag("relu") { 0 } else { i128::MIN };
        let operation = match self.opcode {
            "add" => i128::wrapping_add,
            "min" => i128::min,
            "max" => i128::max,
            _ => return Err(Unsupported),
        };
        self.scalar(&[Type::B32; 2], move |[a, b, ..]| {
            let at = |shift: u32| {
                (operation(half.integer(a >> shift), half.integer(b >> shift)).max(floor) as u64 & 0xffff) << shift
            };
            at(0) | at(16)
        })
    }

    fn dot_product(&mut self, first: Type) -> Result {
        let (second, four) = (self.ty()?, self.opcode == "dp4a");
        // The masks keep the sign of a signed element, and clear that of an unsigned one.
        let keep = |ty: Type, unsigned: i32| if ty.is_signed() { -1 } else { unsigned };
        let (keep_a, keep_b) = (keep(first, if four { 0xff } else { 0xffff }), keep(second, 0xff));
        let byte = move |word: i32, index: u32, keep: i32| word << (24 - 8 * index) >> 24 & keep;
        if four {
            return self.vector(&[Type::B32; 3], move |a: i32, b: i32, c: i32| {
                let term = |index| byte(a, index, keep_a) * byte(b, index, keep_b);
                c.wrapping_add(term(0) + term(1) + term(2) + term(3))
            });
        }
        let at = if self.choice(&["lo", "hi"]).ok_or(Unsupported)? == "hi" { 2 } else { 0 };
        self.scalar(&[Type::B32; 3], move |values| {
            let [a, b, c, _] = values.map(|value| value as i32);
            c.wrapping_add(
                (a << 16 >> 16 & keep_a) * byte(b, at, keep_b) + (a >> 16 & keep_a) * byte(b, at + 1, keep_b),
            ) as u64
        })
    }

    fn packed_difference(&mut self) -> Result {
        let bits = if self.opcode == "vabsdiff4" { 8 } else { 16 };
        let (left, right, sums) = (Type { bits, ..self.ty()? }, Type { bits, ..self.ty()? }, self.flag("add"));
        self.scalar(&[Type::B32; 3], move |[a, b, c, _]| {
            (0..32).step_by(bits as usize).fold(if sums { c } else { 0 }, |result, shift| {
                let difference = left.integer(a >> shift).abs_diff(right.integer(b >> shift)) as u64;
                result + if sums { difference } else { (difference & ((1 << bits) - 1)) << shift }
            })
        })
    }
}
