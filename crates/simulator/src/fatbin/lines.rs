//! DWARF 2 line tables as ptxas writes them, with its extension for inlined calls, which other readers skip.

use std::collections::{BTreeMap, HashMap};

/// Sets the row of the call that was inlined.
const INLINED_CALL: u8 = 0x90;

#[derive(Clone, Copy)]
pub struct Row {
    pub address: u64,
    pub file: u32,
    pub line: u32,
    /// Counts the function's rows from 1. Zero is none.
    pub caller: usize,
}

#[derive(Default)]
pub struct Table {
    pub files: Vec<String>,
    /// By the index of their symbol.
    pub functions: BTreeMap<usize, Vec<Row>>,
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn bytes(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    fn fixed(&mut self, count: usize) -> Option<u64> {
        Some(self.bytes(count)?.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)))
    }

    fn variable(&mut self, signed: bool) -> Option<u64> {
        let bytes = self.bytes(self.0.iter().position(|byte| byte & 0x80 == 0)? + 1)?;
        let sign = if signed && bytes.last()? & 0x40 != 0 { u64::MAX } else { 0 };
        Some(bytes.iter().rev().fold(sign, |value, &byte| value << 7 | u64::from(byte & 0x7f)))
    }

    /// None at the end of a list.
    fn name(&mut self) -> Option<String> {
        let bytes = self.bytes(self.0.iter().position(|&byte| byte == 0)? + 1)?;
        (bytes.len() > 1).then(|| String::from_utf8_lossy(&bytes[..bytes.len() - 1]).into())
    }
}

impl Table {
    /// `symbols` has the function that each address in the section is relative to, by the address's offset.
    pub fn read(section: &[u8], symbols: &HashMap<usize, usize>) -> Option<Self> {
        let (mut table, mut units) = (Self::default(), Reader(section));
        while let Some(length) = units.fixed(4) {
            let mut unit = Reader(units.bytes(length as usize)?);
            let (end, first_file) = (section.len() - units.0.len(), table.files.len() as u32);
            let header_length = unit.bytes(2).and_then(|_| unit.fixed(4))?;
            let mut header = Reader(unit.bytes(header_length as usize)?);
            let &[step, _, line_base, line_range, first_special] = header.bytes(5)? else { return None };
            let operand_counts = header.bytes(usize::from(first_special).checked_sub(1)?)?;
            table.read_files(header)?;
            let first = Row { address: 0, file: first_file + 1, line: 1, caller: 0 };
            let (mut row, mut function) = (first, 0);
            let advance =
                |row: &mut Row, steps: u64| row.address = row.address.wrapping_add(steps.wrapping_mul(step.into()));
            while let Some(opcode) = unit.fixed(1).map(|opcode| opcode as u8) {
                match opcode {
                    _ if opcode >= first_special => {
                        advance(&mut row, (opcode - first_special).checked_div(line_range)?.into());
                        let lines = i32::from(line_base as i8) + i32::from((opcode - first_special) % line_range);
                        row.line = row.line.wrapping_add_signed(lines);
                    }
                    0 => {
                        let (length, operand_at) = (unit.variable(false)?, end + 1 - unit.0.len());
                        match unit.bytes(length as usize)?.split_first()? {
                            (1, _) => row = first,
                            (2, address) => {
                                (function, row.address) = (*symbols.get(&operand_at)?, Reader(address).fixed(8)?)
                            }
                            (&INLINED_CALL, operands) => row.caller = Reader(operands).variable(false)? as usize,
                            _ => {}
                        }
                    }
                    2 => advance(&mut row, unit.variable(false)?),
                    3 => row.line = row.line.wrapping_add(unit.variable(true)? as u32),
                    4 => row.file = first_file.wrapping_add(unit.variable(false)? as u32),
                    8 => advance(&mut row, (255 - first_special).checked_div(line_range)?.into()),
                    9 => row.address = row.address.wrapping_add(unit.fixed(2)?),
                    _ => {
                        (0..operand_counts[usize::from(opcode) - 1]).try_for_each(|_| unit.variable(false).map(drop))?
                    }
                }
                if opcode == 1 || opcode >= first_special {
                    table.functions.entry(function).or_default().push(row);
                }
            }
        }
        Some(table)
    }

    fn read_files(&mut self, mut header: Reader) -> Option<()> {
        let folders = Vec::from_iter(std::iter::from_fn(|| header.name()));
        while let Some(name) = header.name() {
            let (folder, _time, _size) = (header.variable(false)?, header.variable(false)?, header.variable(false)?);
            let folder = folders.get((folder as usize).wrapping_sub(1));
            self.files.push(folder.map_or(name.clone(), |folder| format!("{folder}/{name}")));
        }
        Some(())
    }
}
