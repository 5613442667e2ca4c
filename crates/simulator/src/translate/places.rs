//! Names for kernels and lines of source, as findings give them.

use crate::ptx::{Body, Function, Instruction, Module};
use cpp_demangle::{DemangleOptions, Symbol};
use std::{collections::HashMap, rc::Rc};

const TOOLKIT_FOLDERS: [&str; 4] = ["/bin/../", "-linux/include/", "/include/cccl/", "/usr/include/"];

pub fn demangle(name: &str) -> String {
    // Separate compilation puts `__nv_static_N_`, a file's tag of N bytes and `_` before a private name.
    let tagged = name.strip_prefix("__nv_static_").and_then(|rest| rest.split_once('_'));
    let name = tagged.and_then(|(length, rest)| rest.get(length.parse::<usize>().ok()?..)?.get(1..)).unwrap_or(name);
    let options = DemangleOptions::new().no_params().no_return_type();
    let plain = Symbol::new(name)
        .ok()
        .filter(|_| name.starts_with("_Z"))
        .and_then(|symbol| symbol.demangle_with_options(&options).ok());
    let plain = plain.unwrap_or_else(|| name.into());
    match plain.split_once('<') {
        Some((template, arguments)) if arguments.len() > 60 => format!("{template}<…>"),
        _ => plain,
    }
}

pub struct Places<'a> {
    module: &'a Module,
    function: &'a Function,
    body: &'a Body,
    known: HashMap<Option<usize>, Rc<str>>,
}

impl<'a> Places<'a> {
    pub fn new(module: &'a Module, function: &'a Function, body: &'a Body) -> Self {
        Self { module, function, body, known: HashMap::new() }
    }

    /// `file:line`, and the calls that were inlined to reach it. The toolkit's headers are left out where they can be.
    pub fn of(&mut self, instruction: &Instruction) -> Rc<str> {
        let describe = || {
            let chain = std::iter::successors(instruction.location, |&index| self.body.locations[index].caller);
            let mut lines = Vec::from_iter(chain.take(64).filter_map(|index| {
                let location = self.body.locations[index];
                Some((self.module.files.get(&location.file)?, location.line))
            }));
            let in_toolkit = |path: &str| TOOLKIT_FOLDERS.iter().any(|folder| path.contains(folder));
            if lines.iter().all(|(path, _)| in_toolkit(path)) {
                lines.truncate(1);
            } else {
                lines.retain(|(path, _)| !in_toolkit(path));
            }
            lines.dedup();
            let lines = Vec::from_iter(lines.iter().map(|(path, line)| format!("{path}:{line}")));
            match lines.as_slice() {
                [] => format!("{} (built without -lineinfo)", demangle(&self.function.name)).into(),
                [line] => line.as_str().into(),
                [line, callers @ ..] => format!("{line} (from {})", callers.join(", ")).into(),
            }
        };
        self.known.entry(instruction.location).or_insert_with(describe).clone()
    }
}
