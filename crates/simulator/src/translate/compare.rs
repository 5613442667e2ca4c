//! Comparisons and selections.

use super::decoder::{Decoder, Result, Unsupported, require};
use super::float::Floats;
use crate::machine::registers::Reg;
use crate::numbers::{Format, Rounding};
use crate::ptx::{Kind, Type};

const LESS: u32 = 1;
const EQUAL: u32 = 2;
const GREATER: u32 = 4;
const UNORDERED: u32 = 8;

/// The relations for which a comparison holds.
fn relations(name: &str) -> Option<u32> {
    Some(match name {
        "eq" => EQUAL,
        "ne" => LESS | GREATER,
        "lt" | "lo" => LESS,
        "le" | "ls" => LESS | EQUAL,
        "gt" | "hi" => GREATER,
        "ge" | "hs" => GREATER | EQUAL,
        "num" => LESS | EQUAL | GREATER,
        "nan" => UNORDERED,
        _ => relations(name.strip_suffix('u').filter(|name| name.len() == 2)?)? | UNORDERED,
    })
}

#[inline(always)]
fn holds<T: PartialOrd>(wanted: u32, a: T, b: T) -> u32 {
    let relation = if a < b {
        LESS
    } else if a == b {
        EQUAL
    } else if a > b {
        GREATER
    } else {
        UNORDERED
    };
    u32::from(wanted & relation != 0)
}

impl Decoder<'_, '_> {
    pub fn compare(&mut self) -> Result {
        let (wanted, flush) = (self.take(relations).ok_or(Unsupported)?, self.flag("ftz"));
        let combine: Option<fn(u64, u64) -> u64> = match self.choice(&["and", "or", "xor"]) {
            Some("and") => Some(|a, b| a & b),
            Some("or") => Some(|a, b| a | b),
            Some(_) => Some(|a, b| a ^ b),
            None => None,
        };
        let name = self.modifiers.pop().ok_or(Unsupported)?;
        let (floats, ty) = (Floats::named(name), Type::named(name).filter(|ty| ty.bits <= 64).ok_or(Unsupported)?);
        let paired = floats.is_some_and(|floats| floats.count == 2);
        // What `set` gives for true.
        let truth = match (self.opcode, self.take(Floats::named)) {
            ("setp", None) => None,
            ("set", Some(result)) => Some(result.format.encode(1.0, Rounding::Nearest)),
            ("set", None) => Some(self.ty().map(|_| if paired { 0xffff } else { 0xffff_ffff })?),
            _ => return Err(Unsupported),
        };
        let (targets, [a, b]) = (self.target_pair()?, self.sources(&[ty; 2])?);
        let lone = truth.is_none() && combine.is_none() && targets[1] == Reg::SINK;
        let sign = u64::from(ty.is_signed()) << 63;
        match (floats, ty.bits) {
            (None, 64) if lone => {
                self.lanewise(targets[0], [a, b, b], move |a: u64, b: u64, _: u32| holds(wanted, a ^ sign, b ^ sign))
            }
            (None, bits @ (16 | 32)) if lone => {
                let order = move |value: u32| value << (32 - bits) ^ (sign >> 32) as u32;
                self.lanewise(targets[0], [a, b, b], move |a: u32, b: u32, _: u32| holds(wanted, order(a), order(b)));
            }
            _ if lone && name == "f32" && !flush => {
                self.lanewise(targets[0], [a, b, b], move |a: f32, b: f32, _: u32| holds(wanted, a, b))
            }
            _ => {
                let c = if combine.is_some() { self.source(Type::PREDICATE)? } else { Reg::ZERO };
                let test = move |a: u64, b: u64, index: u32| match floats {
                    None => holds(wanted, ty.integer(a), ty.integer(b)),
                    Some(floats @ Floats { format, .. }) => {
                        let [a, b] = [a, b].map(|bits| floats.element(bits, index));
                        let [a, b] = [a, b].map(|bits| format.decode(if flush { format.flush(bits) } else { bits }));
                        holds(wanted, a, b)
                    }
                };
                let compute = move |[a, b, c, _]: [u64; 4]| {
                    let first = test(a, b, 0);
                    let results = [first, if paired { test(a, b, 1) } else { first ^ 1 }].map(u64::from);
                    let [p, q] = combine.map_or(results, |combine| results.map(|result| combine(result, c)));
                    truth.map_or([p, q], |truth| [(p * truth) | if paired { (q * truth) << 16 } else { 0 }, 0])
                };
                self.by_lane(targets, [a, b, c, c], Box::new(compute));
            }
        }
        Ok(())
    }

    pub fn select(&mut self) -> Result {
        let ty = self.ty()?;
        if self.opcode == "selp" {
            let types = &[ty, ty, Type::PREDICATE];
            return match ty.bits {
                64 => self.vector(types, |a: u64, b: u64, c: u32| if c != 0 { a } else { b }),
                _ => self.vector(types, |a: u32, b: u32, c: u32| if c != 0 { a } else { b }),
            };
        }
        let (by, flush) = (self.ty()?, self.flag("ftz"));
        require(by.bits == 32)?;
        self.scalar(&[ty, ty, by], move |[a, b, c, _]| {
            let first = match by.kind {
                Kind::Float => Format::F32.decode(if flush { Format::F32.flush(c) } else { c }) >= 0.0,
                _ => by.integer(c) >= 0,
            };
            if first { a } else { b }
        })
    }
}
