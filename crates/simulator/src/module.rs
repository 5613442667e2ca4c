//! A loaded module: its PTX files linked together, and its variables in device memory.

use crate::machine::{Device, Program};
use crate::memory::Kind;
use crate::ptx::{self, Initial, Linkage, Space};
use crate::translate::translate;
use std::collections::HashMap;

/// Where function pointers point. Nothing is there.
const CODE_WINDOW: u64 = 0x00f4 << 48;

/// A file of the module, and an index in that.
pub type Item = (usize, usize);

#[derive(Clone, Copy)]
pub enum Symbol {
    Global { address: u64, bytes: u64 },
    Shared(Item),
    Function(Item),
}

pub struct Module {
    /// Tells its function pointers from other modules'.
    number: u64,
    /// More than one after `-rdc`.
    pub files: Vec<ptx::Module>,
    /// Private names with their file, and visible ones with none.
    symbols: HashMap<(Option<usize>, String), Symbol>,
}

impl Module {
    pub fn load(number: u64, texts: Vec<String>, device: &mut Device) -> ptx::Result<Self> {
        let files = texts.into_iter().map(ptx::Module::parse).collect::<ptx::Result<Vec<_>>>()?;
        let (mut symbols, mut placed) = (HashMap::new(), Vec::new());
        for (file, parsed) in files.iter().enumerate() {
            let key = |linkage, name: &String| ((linkage != Linkage::Visible).then_some(file), name.clone());
            for (index, function) in parsed.functions.iter().enumerate() {
                symbols.entry(key(function.linkage, &function.name)).or_insert(Symbol::Function((file, index)));
            }
            for (index, variable) in parsed.variables.iter().enumerate() {
                let key = key(variable.linkage, &variable.name);
                let elsewhere =
                    variable.linkage == Linkage::External && (variable.space, variable.bytes) != (Space::Shared, 0);
                let symbol = match variable.space {
                    _ if elsewhere || symbols.contains_key(&key) => continue,
                    Space::Shared => Symbol::Shared((file, index)),
                    Space::Global | Space::Const => {
                        let kind = if variable.managed { Kind::Managed } else { Kind::Variable };
                        let address = device.memory.allocate(variable.bytes, kind);
                        let address = address.ok_or_else(|| format!("no memory for {}", variable.name))?;
                        placed.push((file, index, address));
                        Symbol::Global { address, bytes: variable.bytes }
                    }
                    _ => continue,
                };
                symbols.insert(key, symbol);
            }
        }
        let module = Self { number, files, symbols };
        for (file, index, address) in placed {
            let variable = &module.files[file].variables[index];
            let elements = device.memory.bytes(address, variable.bytes).chunks_mut(variable.element.bytes() as usize);
            for (element, initial) in elements.zip(&variable.initial) {
                let value = module.evaluate(file, initial, variable.element)?;
                element.iter_mut().zip(value.to_le_bytes()).for_each(|(to, from)| *to = from);
            }
        }
        Ok(module)
    }

    fn evaluate(&self, file: usize, initial: &Initial, ty: ptx::Type) -> ptx::Result<u64> {
        match initial {
            Initial::Number(number) => number.bits(ty),
            Initial::Address { symbol, offset, mask } => {
                let address = match self.resolve(file, symbol) {
                    Some(Symbol::Global { address, .. }) => address,
                    Some(Symbol::Function(function)) => self.pointer(function),
                    // Such as the place of a pure virtual function in a table.
                    None => CODE_WINDOW,
                    Some(Symbol::Shared(_)) => return Err(format!("{symbol} is shared, and initialises a variable")),
                };
                Ok((address.wrapping_add(*offset as u64) & mask) >> mask.trailing_zeros().min(63))
            }
        }
    }

    pub fn resolve(&self, file: usize, name: &str) -> Option<Symbol> {
        [Some(file), None].into_iter().find_map(|scope| self.symbols.get(&(scope, name.into())).copied())
    }

    /// A name as the host gives it.
    pub fn find(&self, name: &str) -> Option<Symbol> {
        (0..self.files.len()).find_map(|file| self.resolve(file, name))
    }

    pub fn function(&self, (file, index): Item) -> &ptx::Function {
        &self.files[file].functions[index]
    }

    pub fn pointer(&self, (file, index): Item) -> u64 {
        CODE_WINDOW | (self.number + 1) << 34 | (file as u64) << 24 | (index as u64) << 4
    }

    pub fn translate(&self, name: &str, device: &mut Device) -> ptx::Result<Program> {
        match self.find(name) {
            Some(Symbol::Function(kernel)) if self.function(kernel).is_kernel => translate(self, kernel, device),
            _ => Err(format!("the program has no PTX for the kernel {name}")),
        }
    }
}
