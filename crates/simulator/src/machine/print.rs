//! `printf` and `assert` in a kernel.

use super::{Addresses, Call, Core, Mode, Space, Stop, WARP, coordinates};
use std::ffi::CString;
use std::io::Write;

/// The size of a GPU's buffer for `printf`, and so the most that one string or field can be.
const MAX_TEXT: usize = 1 << 20;

impl Core<'_, '_> {
    fn argument(&mut self, call: &Call, index: usize, lane: usize) -> u64 {
        let bytes = call.arguments.get(index).map(|variable| &*self.in_frame(variable, lane)).unwrap_or_default();
        bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
    }

    fn read_value(&mut self, address: u64, bytes: u32, lane: usize) -> Result<u64, Stop> {
        let mut words = [[0; WARP]; 8];
        self.load(&Addresses::new(|_| address), Mode::plain(Space::Generic, bytes), 1 << lane, &mut words)?;
        Ok(u64::from(words[1][lane]) << 32 | u64::from(words[0][lane]))
    }

    fn read_text(&mut self, address: u64, limit: usize, lane: usize) -> Result<Vec<u8>, Stop> {
        let mut text = Vec::new();
        while text.len() < limit.min(MAX_TEXT) {
            match self.read_value(address.wrapping_add(text.len() as u64), 1, lane)? as u8 {
                0 => break,
                byte => text.push(byte),
            }
        }
        Ok(text)
    }

    pub(super) fn printf(&mut self, call: &Call, lane: usize) -> Result<(), Stop> {
        let (format, mut cursor) = (self.argument(call, 0, lane), self.argument(call, 1, lane));
        let (format, mut count) = (self.read_text(format, MAX_TEXT, lane)?, 0u32);
        let mut next = |core: &mut Self, bytes: u32| {
            cursor = cursor.next_multiple_of(bytes.into()) + u64::from(bytes);
            count += 1;
            core.read_value(cursor - u64::from(bytes), bytes, lane)
        };
        let mut rest = format.into_iter();
        while let Some(byte) = rest.next() {
            if byte != b'%' {
                self.run.printed.push(byte);
                continue;
            }
            let (mut spec, mut wide) = (String::from("%"), false);
            let conversion = loop {
                match rest.next().unwrap_or(0) {
                    b'l' | b'z' | b'j' | b't' => wide = true,
                    b'*' => spec += &(next(self, 4)? as i32).to_string(),
                    flag @ (b'0'..=b'9' | b'-' | b'+' | b' ' | b'#' | b'.' | b'h') => spec.push(flag.into()),
                    other => break char::from(other),
                }
            };
            let value = match conversion {
                '%' => {
                    self.run.printed.push(b'%');
                    continue;
                }
                'd' | 'i' | 'u' | 'o' | 'x' | 'X' if wide => {
                    spec += "ll";
                    Value::Word(next(self, 8)?)
                }
                'd' | 'i' | 'u' | 'o' | 'x' | 'X' | 'c' => Value::Word(next(self, 4)?),
                'p' => Value::Word(next(self, 8)?),
                'e' | 'E' | 'f' | 'F' | 'g' | 'G' | 'a' | 'A' => Value::Float(f64::from_bits(next(self, 8)?)),
                's' => match next(self, 8)? {
                    0 => Value::Text(c"(null)".into()),
                    address => {
                        let limit = spec.split_once('.').and_then(|(_, digits)| digits.parse().ok());
                        let text = self.read_text(address, limit.unwrap_or(MAX_TEXT), lane)?;
                        Value::Text(CString::new(text).unwrap_or_default())
                    }
                },
                _ => return Err(self.unsupported(&format!("printf with `{spec}{conversion}`"))),
            };
            spec.retain(|letter| letter != 'h' || !wide && "diuoxX".contains(conversion));
            self.run.printed.extend(value.format(&CString::new(format!("{spec}{conversion}")).unwrap_or_default()));
        }
        if let Some(result) = call.results.first() {
            self.in_frame(result, lane).iter_mut().zip(count.to_le_bytes()).for_each(|(to, from)| *to = from);
        }
        Ok(())
    }

    /// Prints what a GPU prints. It is the program's own check, and no finding of ours.
    pub(super) fn assertion_failed(&mut self, call: &Call, lane: usize) -> Result<Stop, Stop> {
        let mut text = |index| {
            let address = self.argument(call, index, lane);
            self.read_text(address, MAX_TEXT, lane).map(|text| String::from_utf8_lossy(&text).into_owned())
        };
        let (condition, file, function, line) = (text(0)?, text(1)?, text(3)?, self.argument(call, 2, lane));
        let [x, y, z] = coordinates(self.block.number, self.run.launch.grid);
        let [i, j, k] = coordinates(self.thread(lane) as u64, self.run.launch.block);
        if self.run.poison.is_none() {
            let place = format!("{file}:{line}: {function}: block: [{x},{y},{z}], thread: [{i},{j},{k}]");
            let _ = writeln!(std::io::stderr(), "{place} Assertion `{condition}` failed.");
        }
        Ok(Stop::ASSERTION)
    }
}

enum Value {
    Word(u64),
    Float(f64),
    Text(CString),
}

impl Value {
    fn format(&self, spec: &CString) -> Vec<u8> {
        let print = |text: &mut [u8]| {
            let (start, room, spec) = (text.as_mut_ptr().cast(), text.len(), spec.as_ptr());
            // SAFETY: `spec` has one conversion, which suits the value.
            unsafe {
                match self {
                    Self::Word(word) => libc::snprintf(start, room, spec, *word),
                    Self::Float(float) => libc::snprintf(start, room, spec, *float),
                    Self::Text(string) => libc::snprintf(start, room, spec, string.as_ptr()),
                }
            }
        };
        let mut text = vec![0; (print(&mut []).max(0) as usize).min(MAX_TEXT) + 1];
        print(&mut text);
        text.pop();
        text
    }
}
