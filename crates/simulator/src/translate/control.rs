//! Branches and calls.

use super::decoder::{Decoder, Result, Unsupported, require};
use crate::machine::{Call, Callee, Step, Stop};
use crate::module::Symbol;
use crate::ptx::{Operand, Type};
use std::ops::Range;

impl Decoder<'_, '_> {
    pub fn control(&mut self) -> Result {
        self.flag("uni");
        let step = match self.opcode {
            "bra" => Step::Branch(label(self.operand()?)?),
            "brx" => {
                require(self.flag("idx"))?;
                Step::Table(self.source(Type::B32)?, self.items()?.iter().map(label).collect::<Result<_>>()?)
            }
            "call" => Step::Call(Box::new(self.call()?)),
            "ret" if self.scope.routine != 0 => Step::Return,
            "ret" | "exit" => Step::Exit,
            "trap" => Step::Effect(Box::new(|_, _| Err(Stop::TRAP))),
            _ => {
                self.ty().and_then(|ty| self.source(ty))?;
                Step::Effect(Box::new(|core, _| {
                    core.poll();
                    Ok(())
                }))
            }
        };
        self.emit(step);
        Ok(())
    }

    pub fn dependent_launch(&mut self) -> Result {
        let waits = self.choice(&["wait", "launch_dependents"]).ok_or(Unsupported)? == "wait";
        self.effect(move |core, _| {
            if waits {
                core.wait_for_earlier_kernel();
            } else {
                core.run.device.triggered_next = true;
            }
            Ok(())
        });
        Ok(())
    }

    fn call(&mut self) -> Result<Call> {
        let results = self.call_variables()?;
        let callee = match self.operand()? {
            Operand::Symbol(name) => match (self.translator.module.resolve(self.scope.item.0, name), name.as_str()) {
                (Some(Symbol::Function(item)), _) => Callee::Routine(
                    *self.translator.routines.get(&item).filter(|&&routine| routine != 0).ok_or(Unsupported)?,
                ),
                (_, "vprintf") => Callee::Printf,
                (_, "__assertfail") => Callee::AssertFail,
                _ => {
                    self.detail = Some(format!("a call of {} from a kernel", super::places::demangle(name)));
                    return Err(Unsupported);
                }
            },
            pointer => Callee::Pointer(self.source_of(pointer, Type::B64)?),
        };
        let arguments = self.call_variables()?;
        if matches!(callee, Callee::Pointer(_)) {
            // Its prototype.
            self.operand()?;
        }
        Ok(Call { callee, frame: self.scope.frame, arguments, results })
    }

    fn call_variables(&mut self) -> Result<Vec<Range<u32>>> {
        let items = if matches!(self.peek(), Some(Operand::List(_))) { self.items()? } else { &[] };
        let place = |item: &Operand| match *item {
            Operand::Variable(index) if index >= self.scope.kernel_params => Ok(self.scope.variables[index].clone()),
            _ => Err(Unsupported),
        };
        items.iter().map(place).collect()
    }
}

/// The index of an instruction, which later becomes that of an operation.
fn label(operand: &Operand) -> Result<u32> {
    if let Operand::Label(index) = *operand { Ok(index as u32) } else { Err(Unsupported) }
}
