//! Floating-point arithmetic. An approximate instruction gives the correctly rounded value, which is within its bound.

use super::decoder::{Decoder, Result, Unsupported, require};
use crate::machine::registers::{Halves, Reg, narrow_halves, widen_halves};
use crate::numbers::{Format, Rounding};
use crate::ptx::{Kind, Type};

/// One float, or two side by side.
#[derive(Clone, Copy, PartialEq)]
pub struct Floats {
    pub format: Format,
    pub count: u32,
}

impl Floats {
    pub fn named(name: &str) -> Option<Self> {
        let (name, count) = name.strip_suffix("x2").map_or((name, 1), |name| (name, 2));
        Some(Self { format: Format::named(name)?, count }).filter(|floats| floats.count * floats.stride() <= 64)
    }

    /// The bits that one of them takes.
    pub fn stride(self) -> u32 {
        self.format.bits().next_power_of_two()
    }

    pub fn storage(self) -> Type {
        let kind = if self.count == 1 && self.stride() >= 32 { Kind::Float } else { Kind::Bits };
        Type { kind, bits: self.stride() * self.count }
    }

    #[inline(always)]
    pub fn element(self, bits: u64, index: u32) -> u64 {
        bits >> (index * self.stride()) & u64::MAX >> (64 - self.stride())
    }
}

/// What is done to a result's bits.
#[derive(Clone, Copy)]
pub struct Finish {
    pub flush: bool,
    /// To the range from 0 to 1.
    pub saturate: bool,
    pub relu: bool,
}

impl Finish {
    #[inline(always)]
    pub fn apply(self, format: Format, bits: u64) -> u64 {
        let bits = if self.flush { format.flush(bits) } else { bits };
        if !self.saturate && !self.relu {
            return bits;
        }
        match format.decode(bits) {
            value if value.is_nan() && self.relu => format.nan(),
            value if value.is_nan() || value <= 0.0 => 0,
            value if value > 1.0 && self.saturate => format.encode(1.0, Rounding::Nearest),
            _ => bits,
        }
    }
}

impl Decoder<'_, '_> {
    pub fn rounding(&mut self) -> Option<Rounding> {
        self.take(rounding)
    }

    pub fn finish(&mut self) -> Finish {
        Finish { flush: self.flag("ftz"), saturate: self.flag("sat"), relu: self.flag("relu") }
    }

    pub fn float_arithmetic(&mut self) -> Result {
        let floats = self.take(Floats::named).filter(|floats| floats.stride() >= 16).ok_or(Unsupported)?;
        let (format, finish, mode) = (floats.format, self.finish(), self.rounding().unwrap_or(Rounding::Nearest));
        if let Some(narrow) = self.take(Floats::named) {
            return self.mixed_precision(narrow, mode, finish);
        }
        let plain = mode == Rounding::Nearest && !finish.saturate && !finish.relu;
        if plain
            && self.modifiers.is_empty()
            && let Some(done) = self.common_arithmetic(floats, finish.flush)
        {
            return done;
        }
        let value = move |bits: u64| format.decode(bits);
        let approximation: fn(f64) -> f64 = match self.opcode {
            "add" => {
                return self.by_element(floats, 2, finish, move |[a, b, _]| {
                    format.multiply_add(value(a), 1.0, value(b), mode)
                });
            }
            "sub" => {
                return self.by_element(floats, 2, finish, move |[a, b, _]| {
                    format.multiply_add(value(b), -1.0, value(a), mode)
                });
            }
            "mul" => return self.scaled(floats, 2, finish, move |[a, b, _], by| format.multiply(by * a, b, mode)),
            "fma" | "mad" => {
                return self
                    .scaled(floats, 3, finish, move |[a, b, c], by| format.multiply_add(by * a, b, by * c, mode));
            }
            "min" | "max" => return self.extreme(floats, finish),
            "abs" | "neg" => {
                let (keep, flip) = if self.opcode == "abs" { (format.nan(), 0) } else { (u64::MAX, format.sign()) };
                let canonical = format != Format::F64;
                return self.by_element(floats, 1, finish, move |[a, ..]| {
                    if canonical && value(a).is_nan() { format.nan() } else { a & keep ^ flip }
                });
            }
            "copysign" => {
                return self.by_element(floats, 2, finish, move |[a, b, _]| a & format.sign() | b & format.nan());
            }
            "testp" => return self.classify(floats),
            "div" => {
                let by_reciprocal = self.choice(&["approx", "full"]) == Some("approx");
                return self.scaled(floats, 2, finish, move |[a, b, _], by| match b {
                    // The reciprocal is subnormal, and is flushed.
                    b if by_reciprocal && b.abs() > 2f64.powi(126) => format.multiply(a, 0f64.copysign(b), mode),
                    b => format.divide(by * a, b, mode),
                });
            }
            "rcp" if !self.modifiers.contains(&"approx") => {
                return self.scaled(floats, 1, finish, move |[a, ..], by| format.divide(by, a, mode));
            }
            "sqrt" if !self.modifiers.contains(&"approx") => {
                return self.by_element(floats, 1, finish, move |[a, ..]| format.square_root(value(a), mode));
            }
            "rcp" => f64::recip,
            "sqrt" => f64::sqrt,
            "rsqrt" => |x| x.sqrt().recip(),
            "sin" => f64::sin,
            "cos" => f64::cos,
            "lg2" => f64::log2,
            "ex2" => f64::exp2,
            "tanh" => f64::tanh,
            _ => return Err(Unsupported),
        };
        require(self.flag("approx"))?;
        // These read and write only the upper word.
        let kept = if format == Format::F64 && finish.flush { u64::MAX << 32 } else { u64::MAX };
        self.by_element(floats, 1, finish, move |[a, ..]| format.encode(approximation(value(a & kept)), mode) & kept)
    }

    /// The instructions that most time goes on, when they round to nearest.
    fn common_arithmetic(&mut self, floats: Floats, flush: bool) -> Option<Result> {
        let types = [floats.storage(); 3];
        if floats.format == Format::F16 && !flush {
            return Some(match self.opcode {
                "add" => self.in_halves(&types[..2], |a, b, _| a + b),
                "sub" => self.in_halves(&types[..2], |a, b, _| a - b),
                "mul" => self.in_halves(&types[..2], |a, b, _| a * b),
                "fma" => self.in_halves(&types, sum_rounded_to_odd),
                _ => return None,
            });
        } else if floats != (Floats { format: Format::F32, count: 1 }) {
            return None;
        }
        let least = if flush { f32::MIN_POSITIVE } else { 0.0 };
        let kept = move |x: f32| if x.abs() < least { 0f32.copysign(x) } else { x };
        // As `Format::flush_result`.
        let rounded = move |x: f32, twice: f32| if twice.abs() < 2.0 * least { 0f32.copysign(x) } else { x };
        Some(match self.opcode {
            "fma" if !flush => self.vector(&types, |a: f32, b: f32, c: f32| a.mul_add(b, c)),
            "add" if !flush => self.vector(&types[..2], |a: f32, b: f32, _: u32| a + b),
            "mul" if !flush => self.vector(&types[..2], |a: f32, b: f32, _: u32| a * b),
            "div" if !flush => self.vector(&types[..2], |a: f32, b: f32, _: u32| a / b),
            "fma" => self.vector(&types, move |a: f32, b: f32, c: f32| {
                let (a, b, c) = (kept(a), kept(b), kept(c));
                rounded(kept(a.mul_add(b, c)), (a + a).mul_add(b, c + c))
            }),
            "add" => self.vector(&types[..2], move |a: f32, b: f32, _: u32| kept(kept(a) + kept(b))),
            "sub" => self.vector(&types[..2], move |a: f32, b: f32, _: u32| kept(kept(a) - kept(b))),
            "mul" => self.vector(&types[..2], move |a: f32, b: f32, _: u32| {
                rounded(kept(kept(a) * kept(b)), 2.0 * kept(a) * kept(b))
            }),
            "div" => self.vector(&types[..2], move |a: f32, b: f32, _: u32| {
                rounded(kept(kept(a) / kept(b)), 2.0 * kept(a) / kept(b))
            }),
            "neg" => self.vector(&types[..1], move |a: f32, _: u32, _: u32| -kept(a)),
            "abs" => self.vector(&types[..1], move |a: f32, _: u32, _: u32| kept(a).abs()),
            "min" | "max" if self.remaining() == 3 => {
                let sign = if self.opcode == "min" { 1.0 } else { -1.0 };
                self.vector(&types[..2], move |a: f32, b: f32, _: u32| {
                    let (a, b) = (kept(a) * sign, kept(b) * sign);
                    sign * if b.is_nan() | (a < b) | (a == b) & a.is_sign_negative() { a } else { b }
                })
            }
            _ => return None,
        })
    }

    /// An f32 has enough bits that rounding a sum or a product of halves twice does no harm.
    fn in_halves(&mut self, types: &[Type], f: impl Fn(f32, f32, f32) -> f32 + 'static) -> Result {
        let (target, [a, b, c]) = (self.target()?, self.sources(types)?);
        self.compute(
            #[inline(always)]
            move |registers, mask| {
                let mut result: Halves = widen_halves(registers.row(a.low));
                let (b, c) = (widen_halves(registers.row(b.low)), widen_halves(registers.row(c.low)));
                for index in 0..result.len() {
                    result[index] = f(result[index], b[index], c[index]);
                }
                registers.set_row(target.low, mask, &narrow_halves(&result));
            },
        );
        Ok(())
    }

    fn by_element(
        &mut self,
        floats: Floats,
        operands: usize,
        finish: Finish,
        f: impl Fn([u64; 3]) -> u64 + 'static,
    ) -> Result {
        let format = floats.format;
        self.scalar(&[floats.storage(); 3][..operands], move |[a, b, c, _]| {
            (0..floats.count).fold(0, |result, index| {
                let elements = [a, b, c].map(|bits| floats.element(bits, index));
                let elements = if finish.flush { elements.map(|bits| format.flush(bits)) } else { elements };
                result | finish.apply(format, f(elements)) << (index * floats.stride())
            })
        })
    }

    /// For an operation whose result can round up to the least normal number. `f` gives its result times a factor.
    fn scaled(
        &mut self,
        floats: Floats,
        operands: usize,
        finish: Finish,
        f: impl Fn([f64; 3], f64) -> u64 + 'static,
    ) -> Result {
        let format = floats.format;
        self.by_element(floats, operands, finish, move |bits| {
            let values = bits.map(|bits| format.decode(bits));
            if finish.flush { format.flush_result(|by| f(values, by)) } else { f(values, 1.0) }
        })
    }

    fn mixed_precision(&mut self, narrow: Floats, mode: Rounding, finish: Finish) -> Result {
        let (target, a) = (self.target()?, self.source(narrow.storage())?);
        let (b, c_sign) = match self.opcode {
            "fma" => (self.source(narrow.storage())?, 1.0),
            "add" | "sub" => {
                (self.constant(narrow.format.encode(1.0, mode)), if self.opcode == "add" { 1.0 } else { -1.0 })
            }
            _ => return Err(Unsupported),
        };
        let c = self.source(Type { kind: Kind::Float, bits: 32 })?;
        let compute = move |[a, b, c, _]: [u64; 4]| {
            let (a, b, c) = (narrow.format.decode(a), narrow.format.decode(b), Format::F32.decode(c));
            [finish.apply(Format::F32, Format::F32.multiply_add(a, b, c_sign * c, mode)), 0]
        };
        self.by_lane([target, Reg::SINK], [a, b, c, c], Box::new(compute));
        Ok(())
    }

    fn extreme(&mut self, floats: Floats, finish: Finish) -> Result {
        let (keeps_nan, xor_sign, absolute) = (self.flag("NaN"), self.flag("xorsign"), self.flag("abs"));
        let (format, least, operands) = (floats.format, self.opcode == "min", self.remaining().clamp(3, 4) - 1);
        self.by_element(floats, operands, finish, move |values| {
            let magnitudes = values[..operands].iter().map(|&bits| if absolute { bits & format.nan() } else { bits });
            let result = magnitudes.reduce(|a, b| extreme(format, least, keeps_nan, a, b)).unwrap_or(0);
            if xor_sign && !format.decode(result).is_nan() {
                result | (values[0] ^ values[1]) & format.sign()
            } else {
                result
            }
        })
    }

    fn classify(&mut self, floats: Floats) -> Result {
        let class = self.choice(&["finite", "infinite", "number", "notanumber", "normal", "subnormal"]);
        let (class, format) = (class.ok_or(Unsupported)?.to_owned(), floats.format);
        self.scalar(&[floats.storage()], move |[bits, ..]| {
            let (value, subnormal) = (format.decode(bits), format.flush(bits) != bits);
            u64::from(match class.as_str() {
                "finite" => value.is_finite(),
                "infinite" => value.is_infinite(),
                "number" => !value.is_nan(),
                "notanumber" => value.is_nan(),
                "normal" => value.is_finite() && !subnormal,
                _ => subnormal,
            })
        })
    }
}

pub fn rounding(name: &str) -> Option<Rounding> {
    Some(match name {
        "rn" => Rounding::Nearest,
        "rna" => Rounding::Away,
        "rz" => Rounding::Zero,
        "rm" => Rounding::Down,
        "rp" => Rounding::Up,
        _ => return None,
    })
}

/// The lesser or the greater, with -0 below +0.
pub fn extreme(format: Format, least: bool, keeps_nan: bool, a: u64, b: u64) -> u64 {
    let (x, y) = (format.decode(a), format.decode(b));
    match (x.is_nan(), y.is_nan()) {
        (false, false) => {
            if x.total_cmp(&y).is_lt() == least {
                a
            } else {
                b
            }
        }
        (true, false) if !keeps_nan => b,
        (false, true) if !keeps_nan => a,
        _ => format.nan(),
    }
}

/// `a × b + c` for halves, in an f32 that rounds to the right half.
#[inline(always)]
fn sum_rounded_to_odd(a: f32, b: f32, c: f32) -> f32 {
    let (product, sum) = (a * b, a * b + c);
    let part = sum - product;
    let error = (product - (sum - part)) + (c - part);
    let inexact = u32::from(error.abs() > 0.0);
    let too_large = (error.to_bits() ^ sum.to_bits()) >> 31 & inexact;
    f32::from_bits(sum.to_bits().wrapping_sub(too_large) | inexact)
}
