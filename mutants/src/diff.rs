//! Reads and applies unified diffs, as `git diff` and `diff -u` write them.

use std::iter::Peekable;

use crate::InnerPath;
use crate::edit::line_ending;

/// Why a diff cannot be read.
#[derive(Debug, thiserror::Error)]
#[error("line {line}: {message}")]
pub struct DiffError {
    pub line: usize,
    pub message: String,
}

/// The part of a diff that concerns one file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileDiff {
    /// `None` where the file is created.
    pub old: Option<String>,
    /// `None` where the file is deleted.
    pub new: Option<String>,
    hunks: Vec<Hunk>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Hunk {
    /// Index of the first old line.
    start: usize,
    /// Each line's mark (space, minus or plus) and text.
    lines: Vec<(u8, String)>,
    ends_without_newline: bool,
}

/// Reads every file's part. Text around the parts, such as a commit message, is passed over.
pub fn parse_diff(text: &str) -> Result<Vec<FileDiff>, DiffError> {
    let mut lines = text.trim_start_matches('\u{feff}').lines().zip(1..).peekable();
    let mut files: Vec<FileDiff> = Vec::new();
    while let Some((line, number)) = lines.next() {
        let mut pair = |first: &str, second: &str| {
            let old = line.strip_prefix(first)?;
            let (new, _) = lines.next_if(|(next, _)| next.starts_with(second))?;
            Some(FileDiff { old: file_name(old), new: file_name(&new[second.len()..]), hunks: Vec::new() })
        };
        if let Some(file) = pair("--- ", "+++ ").or_else(|| pair("rename from ", "rename to ")) {
            files.push(file);
        } else if line.starts_with("@@") {
            let fail = |message: &str| DiffError { line: number, message: message.to_owned() };
            let file = files.last_mut().ok_or_else(|| fail("a hunk comes before any `---` and `+++` lines"))?;
            file.hunks.push(hunk(line, &mut lines).map_err(fail)?);
        }
    }
    if files.is_empty() && !text.trim().is_empty() && !text.contains("diff --git ") {
        return Err(DiffError { line: 1, message: "not a unified diff: it has no `---` and `+++` lines".to_owned() });
    }
    Ok(files)
}

fn hunk<'a>(header: &str, rest: &mut Peekable<impl Iterator<Item = (&'a str, usize)>>) -> Result<Hunk, &'static str> {
    let range = |word: Option<&str>, sign: char| -> Option<(usize, usize)> {
        let word = word?.strip_prefix(sign)?;
        let (start, length) = word.split_once(',').unwrap_or((word, "1"));
        Some((start.parse().ok()?, length.parse().ok()?))
    };
    let mut words = header.split(' ').skip(1);
    let ((start, mut old), (_, mut new)) = range(words.next(), '-')
        .zip(range(words.next(), '+'))
        .ok_or("a hunk's header must look like `@@ -12,7 +12,7 @@`")?;
    let start = if old == 0 { start } else { start.saturating_sub(1) };
    let mut hunk = Hunk { start, lines: Vec::new(), ends_without_newline: false };
    let miscounted = "the hunk does not have as many lines as its header says";
    while old > 0 || new > 0 {
        let (line, _) = rest.next().ok_or(miscounted)?;
        // Editors strip the space from an empty line of context.
        let mark = line.bytes().next().unwrap_or(b' ');
        if !matches!(mark, b' ' | b'-' | b'+') {
            return Err(miscounted);
        }
        old = old.checked_sub(usize::from(mark != b'+')).ok_or(miscounted)?;
        new = new.checked_sub(usize::from(mark != b'-')).ok_or(miscounted)?;
        hunk.lines.push((mark, line.get(1..).unwrap_or_default().to_owned()));
        if rest.next_if(|(next, _)| next.starts_with('\\')).is_some() {
            hunk.ends_without_newline |= mark != b'-';
        }
    }
    let stray = |next: &str| next.starts_with(['+', '-']) && !next.starts_with("--");
    if rest.peek().is_some_and(|(next, _)| stray(next)) { Err(miscounted) } else { Ok(hunk) }
}

/// A header's file name, without its time stamp and with git's quoting undone.
fn file_name(header: &str) -> Option<String> {
    let name = header.split('\t').next().unwrap_or(header).trim_end();
    let Some(quoted) = name.strip_prefix('"').and_then(|name| name.strip_suffix('"')) else {
        return (name != "/dev/null").then(|| name.to_owned());
    };
    let mut bytes = quoted.bytes();
    let mut plain = Vec::new();
    while let Some(byte) = bytes.next() {
        plain.push(match if byte == b'\\' { bytes.next() } else { None } {
            None => byte,
            Some(b't') => b'\t',
            Some(b'n') => b'\n',
            Some(first @ b'0'..=b'3') => bytes.by_ref().take(2).fold(first & 7, |code, digit| code << 3 | digit & 7),
            Some(escaped) => escaped,
        });
    }
    Some(String::from_utf8_lossy(&plain).into_owned())
}

impl FileDiff {
    /// The paths that the headers may mean, likeliest first: with and without their first folder.
    /// Names that lead out of the tree mean nothing.
    pub fn paths(&self) -> Vec<InnerPath> {
        let mut paths = Vec::new();
        for name in self.new.iter().chain(&self.old).filter(|name| InnerPath::new(name).is_ok()) {
            let stripped = name.split_once('/').map(|(_, rest)| rest);
            let from_git = name.starts_with("a/") || name.starts_with("b/");
            let forms = if from_git { [stripped, Some(name.as_str())] } else { [Some(name.as_str()), stripped] };
            paths.extend(forms.into_iter().flatten().filter_map(|form| InnerPath::new(form).ok()));
        }
        paths
    }

    /// Why this part cannot serve as a mutant.
    pub(crate) fn objection(&self) -> Option<String> {
        let name = self.new.as_ref().or(self.old.as_ref()).map_or("/dev/null", String::as_str);
        if self.old.is_none() || self.new.is_none() || self.hunks.is_empty() {
            return Some(format!(
                "it creates, deletes or renames `{name}`; a mutant changes the text of existing files"
            ));
        }
        InnerPath::new(name).err()
    }

    pub(crate) fn new_lines(&self) -> impl Iterator<Item = &str> {
        let lines = self.hunks.iter().flat_map(|hunk| &hunk.lines);
        lines.filter(|(mark, _)| *mark == b'+').map(|(_, line)| line.as_str())
    }

    /// Applies each hunk where its header says, or else at the only place where its old lines stand.
    pub(crate) fn apply(&self, text: &[u8], fill: &dyn Fn(&str) -> String) -> Result<Vec<u8>, String> {
        let lines: Vec<&[u8]> = text.split_inclusive(|&byte| byte == b'\n').collect();
        let ending = line_ending(text).as_bytes();
        let (mut patched, mut done, mut drift) = (Vec::new(), 0, 0);
        for (hunk, number) in self.hunks.iter().zip(1..) {
            let old: Vec<_> = hunk.lines.iter().filter(|(mark, _)| *mark != b'+').map(|(_, line)| line).collect();
            let fits = |at: &usize| {
                let here = lines.get(*at..at.saturating_add(old.len())).filter(|_| *at >= done);
                here.is_some_and(|here| here.iter().zip(&old).all(|(line, old)| content(line) == **old))
            };
            let stated = Some(hunk.start.saturating_add_signed(drift)).filter(fits);
            let places: Vec<_> = stated.map_or_else(|| (done..=lines.len()).filter(fits).collect(), |at| vec![at]);
            let [at] = places[..] else {
                let problem =
                    if places.is_empty() { "does not match" } else { "has moved, and fits in several places" };
                return Err(format!("hunk {number} (line {}) {problem}", hunk.start.saturating_add(1)));
            };
            drift = at.wrapping_sub(hunk.start).cast_signed();
            patched.extend(lines[done..at].concat());
            done = at;
            for (index, (mark, line)) in hunk.lines.iter().enumerate() {
                if *mark == b' ' {
                    patched.extend_from_slice(lines[done]);
                } else if *mark == b'+' {
                    patched.extend(fill(line).bytes());
                    if !(hunk.ends_without_newline && hunk.lines[index + 1..].iter().all(|(mark, _)| *mark == b'-')) {
                        patched.extend_from_slice(ending);
                    }
                }
                done += usize::from(*mark != b'+');
            }
        }
        patched.extend(lines[done..].concat());
        Ok(patched)
    }
}

fn content(line: &[u8]) -> std::borrow::Cow<'_, str> {
    String::from_utf8_lossy(line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n")).unwrap_or(line))
}
