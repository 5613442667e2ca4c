//! Under `-lineinfo` a cubin keeps the PTX that it was made from, without its `.loc` lines. Two tables give them back:
//! one from machine code to lines of PTX, and one from machine code to lines of source.

use super::lines::{Row, Table};
use object::{Object, ObjectSection, RelocationTarget};
use std::collections::HashMap;
use std::fmt::Write;

pub fn ptx(image: &[u8]) -> Result<String, String> {
    let file = object::read::elf::ElfFile64::<object::Endianness>::parse(image).ok();
    let text = file.as_ref().and_then(|file| file.section_by_name(".nv_debug_ptx_txt")?.data().ok());
    let (Some(file), Some(text)) = (&file, text) else {
        return Err("machine code with no PTX. Build the program under `lab exec`, or with -lineinfo".into());
    };
    let table = |name| {
        let section = file.section_by_name(name)?;
        let functions = section.relocations().filter_map(|(offset, relocation)| match relocation.target() {
            RelocationTarget::Symbol(symbol) => Some((offset as usize, symbol.0)),
            _ => None,
        });
        Table::read(section.data().ok()?, &functions.collect())
    };
    let (source, to_ptx) = (table(".debug_line").unwrap_or_default(), table(".nv_debug_line_sass").unwrap_or_default());
    let mut directives = HashMap::new();
    for (function, rows) in &to_ptx.functions {
        let source_rows = source.functions.get(function).map_or(&[][..], Vec::as_slice);
        for row in rows {
            if let Some(index) = source_rows.partition_point(|other| other.address <= row.address).checked_sub(1) {
                directives.entry(row.line as usize).or_insert_with(|| locate(source_rows, index));
            }
        }
    }
    let (mut ptx, mut between_statements) = (String::new(), false);
    for (number, line) in (1..).zip(text.split(|&byte| byte == 0).map(String::from_utf8_lossy)) {
        let line = line.split("//").next().unwrap_or_default().trim();
        if between_statements && line.starts_with(|first: char| first.is_ascii_lowercase() || "@{".contains(first)) {
            ptx += directives.get(&number).map_or("", String::as_str);
        }
        between_statements = line.chars().last().map_or(between_statements, |last| ";{}:".contains(last));
        ptx.extend([line, "\n"]);
    }
    for (number, path) in (1..).zip(&source.files) {
        let _ = writeln!(ptx, ".file {number} \"{}\"", path.replace('"', "'"));
    }
    Ok(ptx)
}

/// The `.loc` of a row, after those of the calls that were inlined to reach it.
fn locate(rows: &[Row], index: usize) -> String {
    let chain = std::iter::successors(Some(&rows[index]), |row| rows.get(row.caller.checked_sub(1)?));
    let (mut text, mut caller) = (String::new(), String::new());
    for Row { file, line, .. } in Vec::from_iter(chain.take(64)).into_iter().rev() {
        let _ = writeln!(text, ".loc {file} {line} 0{caller}");
        caller = format!(", inlined_at {file} {line} 0");
    }
    text
}
