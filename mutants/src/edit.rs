//! Find and replace, on bytes, whatever the file's line endings.

use std::ops::Range;

use regex::bytes::RegexBuilder;

use crate::{InnerPath, scope};

/// One change to one file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Edit {
    pub file: InnerPath,
    pub action: Action,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// `find` must occur exactly `count` times, in the definitions of `within` if that is given.
    Replace { find: String, replace: String, within: Option<String>, count: usize },
    /// Adds text at the end of the file.
    Append(String),
}

/// Replaces the bytes at a known place, as an automatic mutant does.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Splice {
    pub file: InnerPath,
    pub at: usize,
    pub old: Vec<u8>,
    pub new: String,
    /// C++ that the new text needs, for the top of the file.
    pub prelude: &'static str,
}

impl Splice {
    pub(crate) fn apply(&self, text: &[u8]) -> Result<Vec<u8>, String> {
        let rest = text.get(self.at..).and_then(|rest| rest.strip_prefix(self.old.as_slice()));
        let rest = rest.ok_or("it has changed since the mutant was made from it")?;
        let spliced = [&text[..self.at], self.new.as_bytes(), rest].concat();
        Ok(if self.prelude.is_empty() { spliced } else { with_prelude(self.prelude, &spliced) })
    }
}

/// The lines of the file keep their numbers.
pub(crate) fn with_prelude(prelude: &str, text: &[u8]) -> Vec<u8> {
    let (bom, rest) = text.split_at(if text.starts_with(b"\xEF\xBB\xBF") { 3 } else { 0 });
    [bom, prelude.as_bytes(), b"#line 1\n", rest].concat()
}

impl Edit {
    pub(crate) fn new_text(&self) -> &str {
        match &self.action {
            Action::Replace { replace, .. } => replace,
            Action::Append(text) => text,
        }
    }

    /// The edited text, or why the edit does not apply. `fill` completes the new text.
    pub(crate) fn apply(&self, text: &[u8], fill: &dyn Fn(&str) -> String) -> Result<Vec<u8>, String> {
        let new = fill(self.new_text()).replace("\r\n", "\n").replace('\n', line_ending(text));
        let Action::Replace { find, within, count, .. } = &self.action else {
            let gap = if text.is_empty() || text.ends_with(b"\n") { "" } else { line_ending(text) };
            return Ok([text, gap.as_bytes(), new.as_bytes()].concat());
        };
        let matches = self.matches(text, find, within.as_deref())?;
        if matches.len() != *count {
            return Err(mismatch(text, find, within.as_deref(), *count, &matches));
        }
        let mut edited = Vec::with_capacity(text.len() + new.len());
        let mut done = 0;
        for found in matches {
            edited.extend_from_slice(&text[done..found.start]);
            edited.extend_from_slice(new.as_bytes());
            done = found.end;
        }
        edited.extend_from_slice(&text[done..]);
        Ok(edited)
    }

    fn matches(&self, text: &[u8], find: &str, within: Option<&str>) -> Result<Vec<Range<usize>>, String> {
        let regions = match within {
            Some(name) => scope::definitions(self.file.as_str(), text, name),
            None => std::iter::once(0..text.len()).collect(),
        };
        if regions.is_empty() {
            return Err(format!("there is no definition of `{}`, which `within` names", within.unwrap_or_default()));
        }
        let pattern = regex::escape(&find.replace("\r\n", "\n")).replace('\n', r"\r?\n");
        let pattern = RegexBuilder::new(&pattern).build().map_err(|_| "`find` is too long".to_owned())?;
        let in_region = |region: Range<usize>| {
            let start = region.start;
            pattern.find_iter(&text[region]).map(move |found| start + found.start()..start + found.end())
        };
        Ok(regions.into_iter().flat_map(in_region).collect())
    }
}

fn mismatch(text: &[u8], find: &str, within: Option<&str>, count: usize, matches: &[Range<usize>]) -> String {
    let place = within.map(|name| format!(" in `{name}`")).unwrap_or_default();
    let first_line = find.trim().lines().next().unwrap_or(find);
    let shown = if first_line == find.trim() { first_line.to_owned() } else { format!("{first_line} …") };
    if matches.is_empty() {
        let squeeze = |text: &str| text.split_whitespace().collect::<String>();
        let spaced = within.is_none() && squeeze(&String::from_utf8_lossy(text)).contains(&squeeze(find));
        let hint = if spaced { "; it is there with other white space" } else { "" };
        return format!("`{shown}` does not occur{place}{hint}");
    }
    let line = |found: &Range<usize>| 1 + text[..found.start].iter().filter(|&&byte| byte == b'\n').count();
    let lines: Vec<_> = matches.iter().take(8).map(|found| line(found).to_string()).collect();
    format!(
        "`{shown}` has {} matches{place} (line {}) and should have {count}; set `count`, or narrow it with `within`",
        matches.len(),
        lines.join(", ")
    )
}

/// The ending of the file's first line.
pub(crate) fn line_ending(text: &[u8]) -> &'static str {
    let first = text.split_inclusive(|&byte| byte == b'\n').next().unwrap_or_default();
    if first.ends_with(b"\r\n") { "\r\n" } else { "\n" }
}
