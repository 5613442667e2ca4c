//! Operands as rows: registers, constants, special registers and addresses.

use super::decoder::{Decoder, Result, Unsupported, require};
use crate::gpu::Gpu;
use crate::machine::registers::Reg;
use crate::machine::{Address, Initial, Space};
use crate::module::Symbol;
use crate::ptx::{self, Number, Operand, Type};

impl<'a> Decoder<'a, '_> {
    pub fn target(&mut self) -> Result<Reg> {
        self.operand().and_then(|operand| self.target_of(operand))
    }

    pub fn source(&mut self, ty: Type) -> Result<Reg> {
        self.operand().and_then(|operand| self.source_of(operand, ty))
    }

    /// One of each type, and then zeros.
    pub fn sources<const N: usize>(&mut self, types: &[Type]) -> Result<[Reg; N]> {
        let mut sources = [Reg::ZERO; N];
        for (source, &ty) in sources.iter_mut().zip(types) {
            *source = self.source(ty)?;
        }
        Ok(sources)
    }

    /// The items of a vector or a pair, or a lone operand.
    pub fn items(&mut self) -> Result<&'a [Operand]> {
        Ok(match self.operand()? {
            Operand::List(items) => items,
            lone => std::slice::from_ref(lone),
        })
    }

    pub fn target_list(&mut self) -> Result<Vec<Reg>> {
        self.items()?.iter().map(|item| self.target_of(item)).collect()
    }

    pub fn source_list(&mut self, ty: Type) -> Result<Vec<Reg>> {
        self.items()?.iter().map(|item| self.source_of(item, ty)).collect()
    }

    /// `d` or `d|p`.
    pub fn target_pair(&mut self) -> Result<[Reg; 2]> {
        match self.target_list()?[..] {
            [first] => Ok([first, Reg::SINK]),
            [first, second] => Ok([first, second]),
            _ => Err(Unsupported),
        }
    }

    pub fn immediate(&mut self) -> Result<u64> {
        let &Operand::Number(Number::Integer(value)) = self.operand()? else { return Err(Unsupported) };
        Ok(value as u64)
    }

    pub fn width_of(&self, operand: &Operand) -> Option<u32> {
        if let Operand::Register(register) = *operand { Some(self.scope.body.registers[register]) } else { None }
    }

    /// The two halves of a 128-bit register, which can be read and written.
    pub fn halves_of(&self, operand: &Operand) -> Result<[Reg; 2]> {
        require(self.width_of(operand) == Some(128))?;
        let Reg { low, high } = self.target_of(operand)?;
        Ok([Reg { low, high }, Reg { low: low + 2, high: high + 2 }])
    }

    pub fn target_of(&self, operand: &Operand) -> Result<Reg> {
        match *operand {
            Operand::Register(register) => {
                let low = self.scope.rows[register];
                Ok(if self.scope.body.registers[register] > 32 { Reg { low, high: low + 1 } } else { Reg::target(low) })
            }
            Operand::Sink => Ok(Reg::SINK),
            _ => Err(Unsupported),
        }
    }

    pub fn source_of(&mut self, operand: &Operand, ty: Type) -> Result<Reg> {
        match operand {
            Operand::Register(register) => {
                let low = self.scope.rows[*register];
                Ok(if self.scope.body.registers[*register] > 32 {
                    Reg { low, high: low + 1 }
                } else {
                    Reg::source(low)
                })
            }
            Operand::Number(number) => {
                let bits = number.bits(ty).map_err(|_| Unsupported)?;
                Ok(self.constant(if ty.bits > 32 { bits } else { bits & 0xffff_ffff }))
            }
            Operand::Sink => Ok(Reg::ZERO),
            Operand::Not(predicate) => {
                let (predicate, negated) = (self.source_of(predicate, Type::PREDICATE)?, self.scratch());
                self.lanewise(negated, [predicate; 3], |a: u32, _: u32, _: u32| u32::from(a == 0));
                Ok(Reg::source(negated.low))
            }
            Operand::Symbol(name) if name.starts_with('%') => {
                self.special(name).inspect_err(|_| self.detail = Some(format!("the special register {name}")))
            }
            _ => {
                let Address { space, base, offset } = self.address_of(operand, Space::Generic)?;
                require(ty.bits == 64 || space != Space::Global)?;
                let offset = self.constant(offset as u64);
                if base == Reg::ZERO {
                    return Ok(offset);
                }
                let sum = self.scratch();
                self.lanewise(sum, [base, offset, offset], |a: u64, b: u64, _: u32| a.wrapping_add(b));
                Ok(sum)
            }
        }
    }

    pub fn constant(&mut self, value: u64) -> Reg {
        let [low, high] = [0, 32].map(|shift| self.translator.initial_row(Initial::Constant((value >> shift) as u32)));
        Reg { low, high }
    }

    /// Two rows that last to the end of the instruction.
    pub fn scratch(&mut self) -> Reg {
        self.scratch_used += 2;
        while self.translator.scratch.len() < self.scratch_used {
            let row = self.translator.new_row();
            self.translator.scratch.push(row);
        }
        Reg {
            low: self.translator.scratch[self.scratch_used - 2],
            high: self.translator.scratch[self.scratch_used - 1],
        }
    }

    fn special(&mut self, name: &str) -> Result<Reg> {
        let (name, axis) = name.split_once('.').unwrap_or((name, ""));
        let (axis, gpu) = (["x", "y", "z"].iter().position(|&known| known == axis), self.translator.gpu);
        let initial = match (&name[1..], axis) {
            ("tid", Some(axis)) => Initial::Thread(axis),
            ("ntid", Some(axis)) => Initial::BlockSize(axis),
            // Every cluster is one block.
            ("ctaid" | "clusterid", Some(axis)) => Initial::Block(axis),
            ("nctaid" | "nclusterid", Some(axis)) => Initial::GridSize(axis),
            ("cluster_ctaid" | "cluster_ctarank" | "is_explicit_cluster", _) => Initial::Constant(0),
            ("cluster_nctaid" | "cluster_nctarank", _) => Initial::Constant(1),
            ("laneid", _) => Initial::Lane,
            ("lanemask_lt", _) => Initial::Lanes([true, false, false]),
            ("lanemask_le", _) => Initial::Lanes([true, true, false]),
            ("lanemask_eq", _) => Initial::Lanes([false, true, false]),
            ("lanemask_ge", _) => Initial::Lanes([false, true, true]),
            ("lanemask_gt", _) => Initial::Lanes([false, false, true]),
            ("warpid", _) => Initial::Warp,
            ("nwarpid", _) => Initial::Constant(gpu.threads_per_multiprocessor as u32 / 32),
            ("smid", _) => Initial::Multiprocessor,
            ("nsmid", _) => Initial::Constant(gpu.multiprocessors as u32),
            ("dynamic_smem_size", _) => Initial::DynamicSharedBytes,
            // Cooperative groups find the grid's barrier here, and their own shared memory below.
            ("envreg1", _) => Initial::Workspace(32),
            ("envreg2", _) => Initial::Workspace(0),
            ("reserved_smem_offset_1", _) => {
                let (reserved, arrays) = (256..Gpu::RESERVED_SHARED as u32, &mut self.translator.program.shared.arrays);
                if arrays.first() != Some(&reserved) {
                    arrays.insert(0, reserved.clone());
                }
                Initial::Constant(reserved.start)
            }
            ("clock" | "clock64" | "globaltimer" | "globaltimer_lo", _) => {
                let now = self.scratch();
                self.effect(move |core, mask| {
                    core.read_clock(now, mask);
                    Ok(())
                });
                return Ok(now);
            }
            _ => return Err(Unsupported),
        };
        Ok(Reg::source(self.translator.initial_row(initial)))
    }

    /// The next operand, in an instruction that names `space`.
    pub fn address(&mut self, space: Space) -> Result<Address> {
        let operand = self.operand()?;
        let address = self.address_of(operand, space)?;
        // A variable's own space serves for a generic access, and a call's parameters lie in local memory.
        require(
            space == Space::Generic || address.space == space || (space, address.space) == (Space::Param, Space::Local),
        )?;
        Ok(address)
    }

    fn address_of(&mut self, operand: &Operand, space: Space) -> Result<Address> {
        let fixed = |space, offset: u64| Ok(Address { space, base: Reg::ZERO, offset: offset as i64 });
        let (scope, module) = (self.scope, self.translator.module);
        match operand {
            Operand::Offset(base, more) => {
                let address = self.address_of(base, space)?;
                Ok(Address { offset: address.offset.wrapping_add(*more), ..address })
            }
            Operand::Register(_) | Operand::Number(_) => {
                require(space != Space::Param || scope.routine == 0)?;
                Ok(Address { space, base: self.source_of(operand, Type::B64)?, offset: 0 })
            }
            &Operand::Variable(index) => match (scope.body.variables[index].space, scope.variables[index].start) {
                (_, offset) if index < scope.kernel_params => fixed(Space::Param, offset.into()),
                (ptx::Space::Local | ptx::Space::Param, offset) => {
                    Ok(Address { space: Space::Local, base: Reg::FRAME, offset: offset.into() })
                }
                (ptx::Space::Shared, _) => {
                    let offset =
                        self.translator.shared_offset((Some(scope.routine), (0, index)), &scope.body.variables[index]);
                    fixed(Space::Shared, offset.map_err(|_| Unsupported)?.into())
                }
                _ => Err(Unsupported),
            },
            Operand::Symbol(name) => match module.resolve(scope.item.0, name) {
                Some(Symbol::Global { address, .. }) => fixed(Space::Global, address),
                Some(Symbol::Function(function)) => fixed(Space::Global, module.pointer(function)),
                Some(Symbol::Shared(item)) => match &module.files[item.0].variables[item.1] {
                    dynamic if dynamic.bytes == 0 => {
                        let base = Reg::source(self.translator.initial_row(Initial::DynamicSharedStart));
                        Ok(Address { space: Space::Shared, base, offset: 0 })
                    }
                    array => fixed(
                        Space::Shared,
                        self.translator.shared_offset((None, item), array).map_err(|_| Unsupported)?.into(),
                    ),
                },
                None => {
                    self.detail = Some(format!("the symbol {name}, which no PTX defines"));
                    Err(Unsupported)
                }
            },
            _ => Err(Unsupported),
        }
    }
}
