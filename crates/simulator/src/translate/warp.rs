//! Shuffles, votes and barriers.

use super::decoder::{Decoder, Result, Unsupported, require};
use super::float::extreme;
use crate::machine::registers::{Reg, Row, each, mask_of, vectorized};
use crate::machine::{Barrier, Exchange, Mask, Perform, Reduction, Step, WARP, lanes};
use crate::numbers::Format;
use crate::ptx::{Kind, Type};

impl Decoder<'_, '_> {
    pub fn warp_operation(&mut self) -> Result {
        let name = format!("{}.{}", self.opcode, self.modifiers.join("."));
        let outputs = self.target_pair()?;
        if self.opcode == "activemask" {
            self.compute(move |registers, mask| registers.set_row(outputs[0].low, mask, &[mask; WARP]));
            return require(self.flag("b32"));
        }
        require(self.flag("sync"))?;
        let (inputs, perform) = match self.opcode {
            "shfl" => (self.sources(&[Type::B32; 3])?, self.shuffle()?),
            "vote" => (self.sources(&[Type::PREDICATE])?, self.vote()?),
            "match" => {
                let value = self.ty().and_then(|ty| self.source(ty))?;
                ([value, Reg::source(value.high), Reg::ZERO], self.matching()?)
            }
            "redux" => (self.sources(&[Type::B32])?, self.reduction()?),
            _ => (
                [Reg::ZERO; 3],
                by_lane(|_, members, lane| {
                    [members.trailing_zeros(), (members.trailing_zeros() == lane as u32).into()]
                }),
            ),
        };
        let members = self.source(Type::B32)?;
        self.emit(Step::Exchange(Box::new(Exchange { name, members, inputs, outputs, orders_stores: false, perform })));
        Ok(())
    }

    fn shuffle(&mut self) -> Result<Perform> {
        let mode = self
            .take(|name| ["up", "down", "bfly", "idx"].iter().position(|&known| known == name))
            .ok_or(Unsupported)?;
        require(self.flag("b32"))?;
        Ok(Box::new(move |[values, operands, bounds], members, mask| {
            vectorized(
                #[inline(always)]
                || {
                    let wanted = each(|lane| {
                        let (own, operand, segment) =
                            (lane as i32, operands[lane] as i32 & 31, bounds[lane] as i32 >> 8 & 31);
                        let bound = own & segment | bounds[lane] as i32 & 31 & !segment;
                        let source = match mode {
                            0 => own - operand,
                            1 => own + operand,
                            2 => own ^ operand,
                            _ => own & segment | operand & !segment,
                        };
                        if if mode == 0 { source >= bound } else { source <= bound } { source } else { -1 }
                    });
                    let sources =
                        each(|lane| if wanted[lane] < 0 { lane as u32 } else { wanted[lane] as u32 % WARP as u32 });
                    let outputs =
                        [each(|lane| values[sources[lane] as usize % WARP]), each(|lane| u32::from(wanted[lane] >= 0))];
                    // A GPU gives the value of any lane that runs the shuffle, in the reader's mask or not.
                    (outputs, mask & mask_of(|lane| (members[lane] | mask) >> sources[lane] & 1 == 0))
                },
            )
        }))
    }

    fn vote(&mut self) -> Result<Perform> {
        let tally: fn(Mask, Mask) -> u32 = match self.choice(&["all", "any", "uni", "ballot"]).ok_or(Unsupported)? {
            "all" => |votes, members| (votes == members).into(),
            "any" => |votes, _| (votes != 0).into(),
            "uni" => |votes, members| (votes == 0 || votes == members).into(),
            _ => |votes, _| votes,
        };
        self.ty()?;
        Ok(Box::new(move |[votes, ..], members, _| {
            let votes = mask_of(|lane| votes[lane] != 0);
            ([each(|lane| tally(votes & members[lane], members[lane])), [0; WARP]], 0)
        }))
    }

    fn matching(&mut self) -> Result<Perform> {
        let all = self.choice(&["any", "all"]).ok_or(Unsupported)? == "all";
        Ok(by_lane(move |[low, high, _], members, own| {
            let same = members & mask_of(|lane| (low[lane] == low[own]) & (high[lane] == high[own]));
            if all && same != members { [0, 0] } else { [same, 1] }
        }))
    }

    fn reduction(&mut self) -> Result<Perform> {
        let (operation, ty) = (self.choice(&["add", "min", "max", "and", "or", "xor"]).ok_or(Unsupported)?, self.ty()?);
        let (least, keeps_nan, keep) =
            (operation == "min", self.flag("NaN"), if self.flag("abs") { u32::MAX >> 1 } else { u32::MAX });
        let combine: Box<dyn Fn(u32, u32) -> u32> = match operation {
            "min" | "max" if ty.kind == Kind::Float => {
                Box::new(move |a, b| extreme(Format::F32, least, keeps_nan, a.into(), b.into()) as u32)
            }
            "min" | "max" => {
                Box::new(move |a, b| if (ty.integer(a.into()) < ty.integer(b.into())) == least { a } else { b })
            }
            "add" => Box::new(u32::wrapping_add),
            "and" => Box::new(|a, b| a & b),
            "or" => Box::new(|a, b| a | b),
            _ => Box::new(|a, b| a ^ b),
        };
        Ok(Box::new(move |[values, ..], members, mask| {
            let (mut results, mut last) = ([0; WARP], (0, 0));
            for own in lanes(mask) {
                if last.0 != members[own] {
                    last = (
                        members[own],
                        lanes(members[own]).map(|lane| values[lane] & keep).reduce(&combine).unwrap_or(0),
                    );
                }
                results[own] = last.1;
            }
            ([results, [0; WARP]], 0)
        }))
    }

    pub fn barrier(&mut self) -> Result {
        if self.flag("warp") {
            let (name, members, perform) = ("bar.warp".into(), self.source(Type::B32)?, by_lane(|_, _, _| [0, 0]));
            let (inputs, outputs) = ([Reg::ZERO; 3], [Reg::SINK; 2]);
            self.emit(Step::Exchange(Box::new(Exchange {
                name,
                members,
                inputs,
                outputs,
                orders_stores: true,
                perform,
            })));
            return require(self.flag("sync"));
        }
        let (_, _, kind) =
            (self.flag("cta"), self.flag("aligned"), self.choice(&["sync", "arrive", "red"]).ok_or(Unsupported)?);
        let result = if kind == "red" { Some(self.target()?) } else { None };
        let id = self.source(Type::B32)?;
        let count = if self.remaining() > usize::from(result.is_some()) { Some(self.source(Type::B32)?) } else { None };
        let reduction = match result {
            None => None,
            Some(result) => {
                let tally: fn(u32, u32) -> u32 = match self.choice(&["popc", "and", "or"]).ok_or(Unsupported)? {
                    "popc" => |votes_for, _| votes_for,
                    "and" => |votes_for, votes| (votes_for == votes).into(),
                    _ => |votes_for, _| (votes_for != 0).into(),
                };
                self.ty()?;
                Some(Reduction { vote: self.source(Type::PREDICATE)?, result, tally })
            }
        };
        self.emit(Step::Barrier(Box::new(Barrier { id, count, waits: kind != "arrive", reduction })));
        Ok(())
    }
}

/// From the inputs, a lane's members, and the lane.
fn by_lane(outputs: impl Fn(&[Row; 3], Mask, usize) -> [u32; 2] + 'static) -> Perform {
    Box::new(move |inputs, members, _| {
        let both = each(|lane| outputs(inputs, members[lane], lane));
        ([each(|lane| both[lane][0]), each(|lane| both[lane][1])], 0)
    })
}
