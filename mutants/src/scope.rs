//! Finds the definitions that `within` names, in C-like languages, Rust and Python.
//!
//! It matches brackets and does not parse, so that it also works on kernels full of macros.

use std::ops::Range;

use regex::bytes::Regex;

use crate::InnerPath;

pub fn is_defined(file: &InnerPath, text: &[u8], name: &str) -> bool {
    !definitions(file.as_str(), text, name).is_empty()
}

/// Each definition of `name`, from the name to the end of its body, in order and without overlaps.
pub(crate) fn definitions(file: &str, text: &[u8], name: &str) -> Vec<Range<usize>> {
    let extension = file.rsplit('.').next().unwrap_or_default();
    let python = matches!(extension, "py" | "pyi" | "pyx");
    let code = blank_comments_and_strings(text, python);
    let word = regex::escape(name);
    let pattern = match extension {
        _ if python => format!(r"(?m)^([ \t]*)(?:async[ \t]+)?(?:def|class)[ \t]+({word})\b"),
        "rs" => format!(r"\b(fn|mod|impl|struct|trait)\s+({word})\b"),
        _ => format!(r"(\b(?:struct|class|namespace|define)\s+)?\b({word})\b"),
    };
    let Ok(pattern) = Regex::new(&pattern) else { return Vec::new() };
    let mut found: Vec<Range<usize>> = Vec::new();
    for head in pattern.captures_iter(&code) {
        let Some(name) = head.get(2) else { continue };
        let keyword = head.get(1).map(|keyword| keyword.as_bytes());
        let end = match keyword {
            Some(indent) if python => Some(indented_end(&code, name.end(), indent.len())),
            Some(keyword) if keyword.starts_with(b"define") => Some(macro_end(&code, name.end())),
            _ => braced_end(&code, name.end(), keyword.is_some()),
        };
        if let Some(end) = end.filter(|_| found.last().is_none_or(|last| last.end <= name.start())) {
            found.push(name.start()..end);
        }
    }
    found
}

/// The same text with comments and literals turned to spaces, so that their brackets do not count.
fn blank_comments_and_strings(text: &[u8], python: bool) -> Vec<u8> {
    let pattern = if python {
        r#"(?s-u)#[^\n]*|""".*?"""|'''.*?'''|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'"#
    } else {
        r#"(?s-u)//[^\n]*|/\*.*?\*/|R"\(.*?\)"|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\\n])'"#
    };
    let mut code = text.to_vec();
    for found in Regex::new(pattern).expect("a fixed pattern").find_iter(text) {
        code[found.range()].fill(b' ');
    }
    code
}

/// The position after the bracket that closes the one at `open`.
fn closing(code: &[u8], open: usize) -> Option<usize> {
    let close = match code[open] {
        b'(' => b')',
        b'[' => b']',
        b'<' => b'>',
        _ => b'}',
    };
    let mut depth = 0;
    for (at, &byte) in code.iter().enumerate().skip(open) {
        depth += i32::from(byte == code[open]) - i32::from(byte == close);
        if depth == 0 {
            return Some(at + 1);
        }
    }
    None
}

/// The end of the body that follows a name, or `None` where the name is only called or declared.
fn braced_end(code: &[u8], mut at: usize, after_keyword: bool) -> Option<usize> {
    let next = |from: usize| (from..code.len()).find(|&index| !code[index].is_ascii_whitespace());
    if !after_keyword {
        at = next(at)?;
        if code[at] == b'<' {
            at = next(closing(code, at)?)?;
        }
        if code[at] != b'(' {
            return None;
        }
    }
    // A constructor's initialisers and a return type may hold commas.
    let mut in_list = after_keyword;
    loop {
        at = match *code.get(at)? {
            b'{' => return closing(code, at),
            b'(' | b'[' => closing(code, at)?,
            b';' | b')' | b'}' => return None,
            b',' | b'=' if !in_list => return None,
            byte => {
                in_list |= matches!(byte, b':' | b'>');
                at + 1
            }
        };
    }
}

fn macro_end(code: &[u8], from: usize) -> usize {
    let continued = |at: usize| code[..at].ends_with(b"\\") || code[..at].ends_with(b"\\\r");
    (from..code.len()).find(|&at| code[at] == b'\n' && !continued(at)).unwrap_or(code.len())
}

/// The start of the first later line of code, outside brackets, that is indented no deeper than the definition.
fn indented_end(code: &[u8], mut at: usize, indent: usize) -> usize {
    while let Some(&byte) = code.get(at) {
        at = if matches!(byte, b'(' | b'[' | b'{') { closing(code, at).unwrap_or(code.len()) } else { at + 1 };
        let depth = code[at..].iter().take_while(|byte| matches!(byte, b' ' | b'\t')).count();
        if byte == b'\n' && depth <= indent && code.get(at + depth).is_some_and(|byte| !byte.is_ascii_whitespace()) {
            break;
        }
    }
    at
}
