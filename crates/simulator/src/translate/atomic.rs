//! `atom` and `red`.

use super::decoder::{Decoder, Result, Unsupported, require};
use super::float::{Floats, extreme};
use super::memory::{pack, unpack};
use crate::machine::{Mode, Space, WARP, Words};
use crate::numbers::{Format, Rounding};
use crate::ptx::Type;

/// From the old value, the operand, and whether the memory is global.
type Update = Box<dyn Fn(u64, u64, bool) -> u64>;

impl Decoder<'_, '_> {
    pub fn atomic(&mut self) -> Result {
        let (space, ordering, has_policy, _) = (self.space(), self.ordering(), self.cache_hints(), self.flag("noftz"));
        let operation =
            self.choice(&["and", "or", "xor", "cas", "exch", "add", "inc", "dec", "min", "max"]).ok_or(Unsupported)?;
        let floats = self.modifiers.iter().find_map(|name| Floats::named(name));
        let (ty, bytes) = self.elements()?;
        require(bytes <= 16)?;
        let targets = if self.opcode == "atom" { self.data(ty, bytes, true)? } else { Vec::new() };
        let (address, operands) = (self.address(space)?, self.data(ty, bytes, false)?);
        let replacements = if operation == "cas" { Some(self.data(ty, bytes, false)?) } else { None };
        self.skip_policy(has_policy)?;
        let (update, width) = match floats {
            Some(floats) => (float_update(operation, floats.format)?, floats.stride()),
            None => (integer_update(operation, ty), ty.bits),
        };
        let mode = Mode { strong: true, ..Mode::plain(address.space, bytes) };
        self.effect(move |core, mask| {
            if let Some(whole_grid) = ordering.release {
                core.fence(mask, whole_grid);
            }
            let (addresses, operands) = (core.addresses(address), pack(&core.warp.registers, &operands, ty));
            let replacements = replacements.as_ref().map(|sources| pack(&core.warp.registers, sources, ty));
            let mut olds = [0u128; WARP];
            core.update(&addresses, mode, mask, &mut |lane, memory| {
                let of_lane =
                    |words: &Words| words[..4].iter().rev().fold(0, |value, row| value << 32 | u128::from(row[lane]));
                let (old, operand) =
                    (memory.iter().rev().fold(0, |value, &byte| value << 8 | u128::from(byte)), of_lane(&operands));
                let (global, element) = (Space::of(addresses.of(lane)) == Space::Global, u64::MAX >> (64 - width));
                let new = match &replacements {
                    Some(replacements) => {
                        if old == operand {
                            of_lane(replacements)
                        } else {
                            old
                        }
                    }
                    None => (0..8 * bytes).step_by(width as usize).fold(0, |new, at| {
                        let result = update((old >> at) as u64 & element, (operand >> at) as u64 & element, global);
                        new | u128::from(result & element) << at
                    }),
                };
                memory.copy_from_slice(&new.to_le_bytes()[..memory.len()]);
                olds[lane] = old;
            })?;
            unpack(&mut core.warp.registers, &targets, ty, mask, |word| olds.map(|old| (old >> (32 * word)) as u32));
            Ok(())
        });
        Ok(())
    }
}

fn integer_update(operation: &str, ty: Type) -> Update {
    let update: fn(Type, u64, u64) -> u64 = match operation {
        "and" => |_, old, value| old & value,
        "or" => |_, old, value| old | value,
        "xor" => |_, old, value| old ^ value,
        "add" => |_, old, value| old.wrapping_add(value),
        "inc" => |_, old, limit| if old >= limit { 0 } else { old + 1 },
        "dec" => |_, old, limit| if old == 0 || old > limit { limit } else { old - 1 },
        "min" => |ty, old, value| ty.integer(old).min(ty.integer(value)) as u64,
        "max" => |ty, old, value| ty.integer(old).max(ty.integer(value)) as u64,
        _ => |_, _, value| value,
    };
    Box::new(move |old, value, _| update(ty, old, value))
}

fn float_update(operation: &str, format: Format) -> Result<Update> {
    let least = operation == "min";
    Ok(match operation {
        "add" => Box::new(move |old, value, global| {
            // Only in global memory does an f32 atomic flush subnormals.
            let flush = |bits| if global && format == Format::F32 { format.flush(bits) } else { bits };
            flush(format.multiply_add(format.decode(flush(old)), 1.0, format.decode(flush(value)), Rounding::Nearest))
        }),
        "min" | "max" => Box::new(move |old, value, _| extreme(format, least, false, old, value)),
        _ => return Err(Unsupported),
    })
}
