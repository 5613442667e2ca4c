//! Turns a kernel's PTX, and that of the functions it calls, into operations on whole warps.
//!
//! Every modifier and operand of an instruction must be understood. An instruction that is not becomes an operation that
//! stops the program as unsupported, if it is ever reached.

mod atomic;
mod bits;
mod compare;
mod control;
mod convert;
mod copy;
mod decoder;
mod flags;
mod float;
mod fragment;
mod integer;
mod layout;
mod matrix;
mod mbarrier;
mod memory;
mod operands;
mod places;
mod warp;

use crate::gpu::Gpu;
use crate::machine::registers::Reg;
use crate::machine::{Device, Initial, Op, Program, Routine, SharedLayout, Step};
use crate::module::{Item, Module, Symbol};
use crate::ptx::{self, Body, Operand, Result, Space, Variable};
use decoder::Decoder;
use std::{collections::HashMap, ops::Range};

/// Between shared arrays.
const SHARED_GAP: u64 = 256;
const MAX_FRAME_BYTES: u64 = 512 << 10;

struct Translator<'a> {
    module: &'a Module,
    gpu: &'static Gpu,
    program: Program,
    /// The index of each function's routine.
    routines: HashMap<Item, usize>,
    rows: HashMap<Initial, u32>,
    /// Rows for an instruction's intermediate values.
    scratch: Vec<u32>,
    /// The offset of each shared array: of the module's by no routine, and of a body's by its routine.
    shared: HashMap<(Option<usize>, Item), u32>,
}

/// The function that is being translated.
struct Scope<'a> {
    item: Item,
    routine: usize,
    body: &'a Body,
    /// The first row of each register.
    rows: Vec<u32>,
    /// Whether each register may decide what a thread does.
    deciding: Vec<bool>,
    /// Where each variable lies in the frame, or among a kernel's parameters.
    variables: Vec<Range<u32>>,
    frame: u32,
    /// How many of the variables are a kernel's parameters.
    kernel_params: usize,
}

pub fn translate(module: &Module, kernel: Item, device: &mut Device) -> Result<Program> {
    let function = module.function(kernel);
    let name = places::demangle(&function.name);
    if function.needs_clusters {
        return Err(format!("{name}: clusters of blocks"));
    }
    let program = Program {
        name: name.clone(),
        ops: Vec::new(),
        routines: Vec::new(),
        pointers: HashMap::new(),
        rows: Reg::FIXED_ROWS,
        initial: Vec::new(),
        params: Vec::new(),
        shared: SharedLayout::default(),
        max_threads: function.max_threads.unwrap_or(1024).min(1024),
        required_block: function.required_block,
    };
    let (routines, rows, shared) = Default::default();
    let mut translator = Translator { module, gpu: device.gpu, program, routines, rows, scratch: Vec::new(), shared };
    let mut bodies = Vec::new();
    let translated = translator
        .collect(kernel, &mut bodies)
        .and_then(|()| bodies.iter().try_for_each(|(item, body)| translator.add_routine(*item, body, device)));
    translated.map_err(|why| format!("{name}: {why}"))?;
    translator.program.shared.dynamic_start = translator.next_shared(1024) as u32;
    Ok(translator.program)
}

impl Translator<'_> {
    /// Lists callees before their callers, so that lanes in a call are behind those that have returned.
    fn collect(&mut self, item: Item, bodies: &mut Vec<(Item, Body)>) -> Result<()> {
        if self.routines.contains_key(&item) {
            return Ok(());
        }
        let (module, index) = (self.module, self.program.routines.len());
        self.routines.insert(item, index);
        self.program.routines.push(Routine::default());
        if index != 0 {
            self.program.pointers.insert(module.pointer(item), index);
        }
        let body = module.files[item.0].body(module.function(item))?;
        for call in body.instructions.iter().filter(|instruction| instruction.opcode() == "call") {
            let callees = match call.operands.iter().find(|operand| !matches!(operand, Operand::List(_))) {
                Some(Operand::Symbol(name)) => match module.resolve(item.0, name) {
                    Some(Symbol::Function(callee)) => vec![callee],
                    _ => Vec::new(),
                },
                _ => (module.files.iter().enumerate())
                    .flat_map(|(file, parsed)| (0..parsed.functions.len()).map(move |index| (file, index)))
                    .collect(),
            };
            for callee in callees.into_iter().filter(|&callee| !module.function(callee).is_kernel) {
                self.collect(callee, bodies)?;
            }
        }
        bodies.push((item, body));
        Ok(())
    }

    fn add_routine(&mut self, item: Item, body: &Body, device: &mut Device) -> Result<()> {
        let (function, routine, blocks) = (self.module.function(item), self.routines[&item], layout::blocks(body));
        let (first_row, entry) = (self.program.rows, self.program.ops.len());
        let rows = layout::assign_rows(body, &blocks, &mut self.program.rows);
        let (results, declared) = (function.results.len(), function.results.len() + function.params.len());
        let kernel_params = if function.is_kernel { declared } else { 0 };
        let mut variables = place_variables(&body.variables[..kernel_params])?;
        variables.extend(place_variables(&body.variables[kernel_params..])?);
        let frame = variables[kernel_params..].iter().map(|range| range.end).max().unwrap_or(0);
        let (results, params) = (variables[..results].to_vec(), variables[results..declared].to_vec());
        if function.is_kernel {
            self.program.params = params.iter().map(|range| range.start as usize..range.end as usize).collect();
        }
        self.program.routines[routine] =
            Routine { entry: entry as u32, rows: first_row..self.program.rows, frame, results, params };

        // A callee's frame follows, as aligned as any variable can be.
        let (deciding, frame) = (flags::deciding_registers(body), frame.next_multiple_of(32));
        let scope = Scope { item, routine, body, rows, deciding, variables, frame, kernel_params };
        let mut places = places::Places::new(&self.module.files[item.0], function, body);
        let mut starts = vec![0; body.instructions.len()];
        for (position, block) in blocks.iter().enumerate() {
            starts[block.start] = self.program.ops.len() as u32;
            for index in block.clone() {
                let place = places.of(&body.instructions[index]);
                for (guard, step) in Decoder::translate(self, &scope, index) {
                    let named = !matches!(step, Step::Compute(_) | Step::Branch(_) | Step::Return | Step::Exit);
                    let site = if named { device.reporter.site(&place) } else { 0 };
                    self.program.ops.push(Op { guard, step, place: place.clone(), site });
                }
            }
            let last = &body.instructions[block.end - 1];
            if layout::falls_through(last) && blocks.get(position + 1).is_none_or(|next| next.start != block.end) {
                let (step, place) = (Step::Branch(block.end as u32), places.of(last));
                self.program.ops.push(Op { guard: None, step, place, site: 0 });
            }
        }
        for op in &mut self.program.ops[entry..] {
            let targets = match &mut op.step {
                Step::Branch(target) => std::slice::from_mut(target),
                Step::Table(_, targets) => targets,
                _ => continue,
            };
            targets.iter_mut().for_each(|target| *target = starts[*target as usize]);
        }
        Ok(())
    }

    fn new_row(&mut self) -> u32 {
        self.program.rows += 1;
        self.program.rows as u32 - 1
    }

    fn initial_row(&mut self, initial: Initial) -> u32 {
        if initial == Initial::Constant(0) {
            return Reg::ZERO.low;
        } else if let Some(&row) = self.rows.get(&initial) {
            return row;
        }
        let row = self.new_row();
        self.rows.insert(initial, row);
        self.program.initial.push((row, initial));
        row
    }

    fn next_shared(&self, align: u64) -> u64 {
        let end = self.program.shared.arrays.last().map_or(0, |array| array.end);
        (u64::from(end).max(Gpu::RESERVED_SHARED) + SHARED_GAP).next_multiple_of(align.max(128))
    }

    fn shared_offset(&mut self, key: (Option<usize>, Item), variable: &Variable) -> Result<u32> {
        if let Some(&offset) = self.shared.get(&key) {
            return Ok(offset);
        }
        let (start, layout) = (self.next_shared(variable.align), &mut self.program.shared);
        if start + variable.bytes > 1 << 24 {
            return Err("too much shared memory".into());
        }
        layout.arrays.push(start as u32..(start + variable.bytes) as u32);
        layout.declared = layout.declared.next_multiple_of(variable.align.min(16)) + variable.bytes;
        self.shared.insert(key, start as u32);
        Ok(start as u32)
    }
}

/// Those that are not in local memory or parameters take no room.
fn place_variables(variables: &[Variable]) -> ptx::Result<Vec<Range<u32>>> {
    let mut end = 0u64;
    let place = |variable: &Variable| {
        let start = end.next_multiple_of(variable.align);
        if matches!(variable.space, Space::Local | Space::Param) {
            end = start + variable.bytes;
        }
        if end > MAX_FRAME_BYTES { Err("too much local memory".into()) } else { Ok(start.min(end) as u32..end as u32) }
    };
    variables.iter().map(place).collect()
}
