//! `cvt`: between integers, floats and packed pairs.

use super::decoder::{Decoder, Result, Unsupported, require};
use super::float::{self, Finish, Floats};
use crate::machine::registers::{each, narrow_halves, widen_halves};
use crate::numbers::{Format, Rounding};
use crate::ptx::Type;

impl Decoder<'_, '_> {
    pub fn convert(&mut self) -> Result {
        if self.flag("pack") {
            return self.pack_integers();
        }
        let mut type_name = || {
            self.take(|name| {
                (Floats::named(name).is_some() || Type::named(name).is_some() || name == "ue8m0x2").then_some(name)
            })
        };
        let (to, from) = (type_name().ok_or(Unsupported)?, type_name().ok_or(Unsupported)?);
        if to == "ue8m0x2" || from == "ue8m0x2" {
            return self.convert_scales(to, from);
        }
        let integer = |name| Type::named(name).filter(|ty| ty.bits <= 64).ok_or(Unsupported);
        let (to_integer, finish) = (self.take(|name| float::rounding(name.strip_suffix('i')?)), self.finish());
        match (Floats::named(to), Floats::named(from)) {
            (None, None) => self.resize_integer(integer(to)?, integer(from)?, finish.saturate),
            (Some(to), None) => {
                let (from, mode) = (integer(from)?, self.rounding().ok_or(Unsupported)?);
                if (to.format, from.bits, mode, finish.saturate) == (Format::F32, 32, Rounding::Nearest, false)
                    && from.is_signed()
                {
                    return self.vector(&[from], |a: i32, _: u32, _: u32| a as f32);
                }
                self.scalar(&[from], move |[a, ..]| {
                    finish.apply(to.format, to.format.encode_integer(from.integer(a), mode))
                })
            }
            (None, Some(from @ Floats { format, .. })) => {
                let (to, mode) = (integer(to)?, to_integer.ok_or(Unsupported)?);
                let for_nan = if format == Format::F64 || to.bits == 64 { to.extend(1 << (to.bits - 1)) } else { 0 };
                self.scalar(&[from.storage()], move |[a, ..]| match format.decode(flush_single(format, finish, a)) {
                    value if value.is_nan() => for_nan,
                    value => to.saturate(mode.to_integer(value) as i128),
                })
            }
            (Some(to), Some(from)) => self.convert_floats(to, from, to_integer, finish),
        }
    }

    fn resize_integer(&mut self, to: Type, from: Type, saturate: bool) -> Result {
        if saturate {
            return self.scalar(&[from], move |[a, ..]| to.saturate(from.integer(a)));
        } else if from.bits == 64 && to.bits == 64 {
            return self.vector(&[from], |a: u64, _: u32, _: u32| a);
        }
        // The register may be wider than the type, and is then filled by the type's sign.
        let extend = |ty: Type| {
            let spare = 32u32.saturating_sub(ty.bits);
            let keep = if ty.is_signed() { -1 } else { (u32::MAX >> spare) as i32 };
            move |value: i32| value << spare >> spare & keep
        };
        let (read, write) = (extend(from), extend(to));
        let keep = if (if to.bits == 64 { from } else { to }).is_signed() { -1 } else { i64::from(u32::MAX) };
        self.vector(&[from], move |a: i32, _: u32, _: u32| i64::from(write(read(a))) & keep)
    }

    fn convert_floats(&mut self, to: Floats, from: Floats, to_integer: Option<Rounding>, finish: Finish) -> Result {
        let (mode, finite) = (self.rounding().unwrap_or(Rounding::Nearest), self.flag("satfinite"));
        require(from.count <= to.count && from.format != Format::TF32)?;
        let types = &[from.storage(); 2][..(to.count / from.count) as usize];
        let plain = mode == Rounding::Nearest
            && to_integer.is_none()
            && !(finite || finish.flush || finish.saturate || finish.relu);
        match (to.format, from.format) {
            (Format::F32, Format::BF16) if plain && to.count == 1 => {
                return self.vector(types, |a: u32, _: u32, _: u32| a << 16);
            }
            (Format::F32, Format::F16) if plain && to.count == 1 => {
                let (target, source) = (self.target()?, self.source(from.storage())?);
                self.compute(
                    #[inline(always)]
                    move |registers, mask| {
                        let halves = widen_halves(registers.row(source.low));
                        registers.write(target, mask, &each(|lane| halves[2 * lane]));
                    },
                );
                return Ok(());
            }
            (Format::F16, Format::F32) if plain && from.count == 1 => {
                let (target, [first, second]) = (self.target()?, self.sources(types)?);
                let (low, high) = if to.count == 2 { (second, first) } else { (first, second) };
                self.compute(
                    #[inline(always)]
                    move |registers, mask| {
                        let (low, high) = (registers.read::<f32>(low), registers.read::<f32>(high));
                        registers.set_row(
                            target.low,
                            mask,
                            &narrow_halves(&bytemuck::cast(each(|lane| [low[lane], high[lane]]))),
                        );
                    },
                );
                return Ok(());
            }
            _ => {}
        }
        let element = move |bits: u64| {
            let value = from.format.decode(flush_single(from.format, finish, bits));
            let value = to_integer.map_or(value, |mode| mode.to_integer(value));
            let rounded = |by: f64| match finite {
                true => to.format.encode_finite(by * value, mode),
                false => to.format.encode(by * value, mode),
            };
            let bits = match (from.format, to.format) {
                (Format::F64, narrow) if value.is_nan() && narrow != Format::F64 => narrow.narrow_nan(bits),
                // A GPU does this one with integers, and cuts a NaN like a number.
                (_, Format::TF32) if value.is_nan() && mode == Rounding::Away => {
                    (bits as u32 >> 13).wrapping_sub(finite.into()).into()
                }
                (_, Format::F32) if finish.flush => Format::F32.flush_result(rounded),
                _ => rounded(1.0),
            };
            let bits = Finish { flush: false, ..finish }.apply(to.format, bits);
            if to.format == Format::TF32 { bits << 13 } else { bits }
        };
        self.scalar(types, move |[a, b, ..]| match (to.count, from.count) {
            (1, _) => element(a),
            (_, 1) => element(a) << to.stride() | element(b),
            _ => element(from.element(a, 1)) << to.stride() | element(from.element(a, 0)),
        })
    }

    /// Powers of two in eight bits, as microscaled formats use them.
    fn convert_scales(&mut self, to: &str, from: &str) -> Result {
        if (to, from) == ("bf16x2", "ue8m0x2") {
            require(self.flag("rn"))?;
            let widen = |scale: u64| match scale & 0xff {
                0 => 0x40,
                0xff => 0x7fff,
                scale => scale << 7,
            };
            return self.scalar(&[Type::B32], move |[a, ..]| widen(a >> 8) << 16 | widen(a));
        }
        let up = self.choice(&["rz", "rp"]).ok_or(Unsupported)? == "rp";
        let largest = if self.flag("satfinite") { 0xfe } else { 0xff };
        let narrow = move |single: u64| match single & 0x7fff_ffff {
            0x7f80_0001.. => 0xff,
            ..=0x40_0000 => 0,
            magnitude => ((magnitude + if up { 0x7f_ffff } else { 0 }) >> 23).min(largest),
        };
        match from {
            "f32" => self.scalar(&[Type::B32; 2], move |[a, b, ..]| narrow(a) << 8 | narrow(b)),
            "bf16x2" => self.scalar(&[Type::B32], move |[a, ..]| narrow(a & 0xffff_0000) << 8 | narrow(a << 16)),
            _ => Err(Unsupported),
        }
    }

    fn pack_integers(&mut self) -> Result {
        let narrow = |name: &str| {
            let bits = name.get(1..)?.parse().ok().filter(|bits| matches!(bits, 2 | 4 | 8 | 16))?;
            Some(Type { bits, ..Type::named(&format!("{}8", &name[..1]))? })
        };
        let (to, from) = (self.take(narrow).ok_or(Unsupported)?, self.ty()?);
        require(self.flag("sat"))?;
        let types = &[from; 3][..if self.flag("b32") { 3 } else { 2 }];
        let field = move |value: u64| to.saturate(from.integer(value)) & ((1 << to.bits) - 1);
        self.scalar(types, move |[a, b, c, _]| (c << to.bits | field(a)) << to.bits | field(b))
    }
}

/// In a conversion, `.ftz` applies to f32 alone.
fn flush_single(format: Format, finish: Finish, bits: u64) -> u64 {
    if finish.flush && format == Format::F32 { format.flush(bits) } else { bits }
}
