//! Unified diffs, as `git diff` and `diff -u` write them: which files they mean, and what they do to each.

use std::ops::RangeInclusive;
use std::path::{Component, Path};
use std::sync::LazyLock;

use diffy::Line;
use diffy::patch_set::{FileOperation, FilePatch, ParseOptions, PatchSet};
use regex::Regex;

use crate::edit::line_ending;
use crate::{InnerPath, SourceFiles};

static COLOUR: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\x1b\[[0-9;]*m").expect("a fixed pattern"));
static COLOURED_HEADER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?m)^(\x1b\[[0-9;]*m)+(diff|---|@@) ").expect("a fixed pattern"));
/// The lines by which `diff -r` and git tell of a change that they show no text for.
static NOTICE: LazyLock<Regex> = LazyLock::new(|| {
    let notices = [
        r"(?:Binary files|Files|Symbolic links) (.+) and (.+) differ",
        r"Only in (.+): (.+)",
        r"Submodule (\S+) .*",
        r"File (.+) is a .+ while file .+",
    ];
    Regex::new(&format!("(?m)^(?:{})$", notices.join("|"))).expect("a fixed pattern")
});

/// What a diff does to one existing file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileDiff {
    /// For the old name and the new, the paths that it may mean. None is empty, and there is at least one.
    names: Vec<Vec<InnerPath>>,
    hunks: Vec<Hunk>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Hunk {
    /// Index of the first old line.
    start: usize,
    /// Each line's mark (space, minus or plus) and its text, with the newline if it has one.
    lines: Vec<(u8, String)>,
}

/// A file that a diff changes in any way.
pub struct Changed {
    /// The paths that its name may mean, likeliest first.
    pub paths: Vec<InnerPath>,
    hunks: Vec<Hunk>,
}

impl Changed {
    /// The text before the change, and the lines of `text` that were added or lie on both sides of a removal, counted
    /// from 1. `None` if the diff shows no lines, or did not lead to this text.
    pub fn undone(&self, text: &[u8]) -> Option<(Vec<u8>, Vec<RangeInclusive<usize>>)> {
        let now = Vec::from_iter(text.split_inclusive(|&byte| byte == b'\n'));
        let (mut before, mut changed, mut drift, mut at) = (Vec::new(), Vec::new(), 0, 0);
        for hunk in &self.hunks {
            let start = hunk.start.checked_add_signed(drift)?;
            before.extend(now.get(std::mem::replace(&mut at, start)..start)?.concat());
            for (index, (mark, line)) in hunk.lines.iter().enumerate() {
                let is_replaced = || hunk.lines[index..].iter().find(|it| it.0 != b'-').is_some_and(|it| it.0 == b'+');
                match mark {
                    b'-' => changed.extend((!is_replaced()).then_some(at.max(1)..=at.checked_add(1)?)),
                    _ if content(now.get(at)?) != content(line.as_bytes()) => return None,
                    _ => at += 1,
                }
                match mark {
                    b'+' => changed.push(at..=at),
                    _ => before.extend(line.bytes()),
                }
                drift += isize::from(*mark == b'+') - isize::from(*mark == b'-');
            }
        }
        before.extend(now[at..].concat());
        (!changed.is_empty()).then_some((before, changed))
    }
}

/// Each file of the project in `folder` that the diff changes.
pub fn changed_files(diff: &[u8], folder: &Path) -> Result<Vec<Changed>, String> {
    let (text, mut changed) = (plain(diff), Vec::new());
    let named = |names: &[&str], hunks| Changed {
        paths: names.iter().flat_map(|name| meanings(name, folder)).collect(),
        hunks,
    };
    for notice in NOTICE.captures_iter(&text) {
        let names: Vec<_> = notice.iter().skip(1).flatten().map(|name| name.as_str()).collect();
        changed.push(if notice.get(3).is_some() {
            named(&[&names.join("/")], Vec::new())
        } else {
            named(&names, Vec::new())
        });
    }
    for part in parts(&text, !changed.is_empty())? {
        match part.operation() {
            FileOperation::Modify { original, modified } => changed.push(named(&[original, modified], hunks(&part))),
            FileOperation::Rename { from, to } => changed.extend([from, to].map(|name| named(&[name], Vec::new()))),
            FileOperation::Delete(name) | FileOperation::Create(name) | FileOperation::Copy { to: name, .. } => {
                changed.push(named(&[name], Vec::new()));
            }
        }
    }
    Ok(changed)
}

fn hunks(part: &FilePatch<'_, str>) -> Vec<Hunk> {
    let line = |line: &Line<'_, str>| match *line {
        Line::Context(text) => (b' ', text.to_owned()),
        Line::Delete(text) => (b'-', text.to_owned()),
        Line::Insert(text) => (b'+', text.to_owned()),
    };
    let hunk = |hunk: &diffy::Hunk<'_, str>| Hunk {
        start: hunk.old_range().start().saturating_sub(usize::from(!hunk.old_range().is_empty())),
        lines: hunk.lines().iter().map(line).collect(),
    };
    part.patch().as_text().into_iter().flat_map(|patch| patch.hunks()).map(hunk).collect()
}

fn plain(diff: &[u8]) -> String {
    let text = encoding_rs::UTF_8.decode(diff).0;
    let text = if COLOURED_HEADER.is_match(&text) { COLOUR.replace_all(&text, "") } else { text };
    text.replace("\r\n", "\n")
}

/// Every file's part. Text around the parts, such as a commit message, is passed over.
fn parts(text: &str, may_have_none: bool) -> Result<Vec<FilePatch<'_, str>>, String> {
    let has_line = |start: &str| text.lines().any(|line| line.starts_with(start));
    let options = match () {
        () if has_line("diff --git ") => ParseOptions::gitdiff(),
        () if has_line("+++ ") => ParseOptions::unidiff(),
        () if may_have_none || text.trim().is_empty() => return Ok(Vec::new()),
        () => return Err("not a unified diff: it has no `---` and `+++` lines".to_owned()),
    };
    let parts = PatchSet::parse(text, options).collect::<Result<Vec<_>, _>>().map_err(|error| error.to_string())?;
    // The parser passes over a hunk that it cannot place.
    let hunks = parts.iter().filter_map(|part| part.patch().as_text()).map(|patch| patch.hunks().len());
    if hunks.sum::<usize>() < text.lines().filter(|line| line.starts_with("@@")).count() {
        return Err("a hunk has no `---` and `+++` lines, or not as many lines as its header says".to_owned());
    }
    Ok(parts)
}

/// The paths in `folder` that a name may mean, likeliest first. It may start with the end of the folder's own path,
/// and before that with a folder of any name, as git's `a/` and `b/`.
fn meanings(name: &str, folder: &Path) -> Vec<InnerPath> {
    let name = name.split('\t').next().unwrap_or(name).trim_end();
    let parts: Vec<_> = Path::new(name).components().filter(|part| *part != Component::CurDir).collect();
    let ends_folder = |prefix: &[Component<'_>]| folder.ends_with(prefix.iter().collect::<std::path::PathBuf>());
    let is_prefix = |length: &usize| match &parts[..*length] {
        [Component::Normal(_), rest @ ..] if ends_folder(rest) => true,
        prefix => ends_folder(prefix),
    };
    let mut lengths: Vec<_> = (0..parts.len()).filter(is_prefix).collect();
    if name.starts_with("a/") || name.starts_with("b/") {
        lengths.reverse();
    }
    let rest = |length: usize| InnerPath::new(parts[length..].iter().collect::<std::path::PathBuf>().to_str()?).ok();
    lengths.into_iter().filter_map(rest).collect()
}

impl FileDiff {
    /// The parts of a diff that can serve as a mutant of the project in `folder`.
    pub(crate) fn parse(diff: &[u8], folder: &Path) -> Result<Vec<Self>, String> {
        let text = plain(diff);
        let files = parts(&text, false)?.iter().map(|part| Self::new(part, folder)).collect::<Result<Vec<_>, _>>()?;
        let changes = |line: &&str| line.starts_with(['+', '-']) && !line.starts_with("--") && !line.starts_with("+++");
        let written = text.lines().skip_while(|line| !line.starts_with("@@")).filter(changes).count();
        let read = files.iter().flat_map(|file| &file.hunks).flat_map(|hunk| &hunk.lines).filter(|it| it.0 != b' ');
        match files.len() {
            0 => Err("it changes no text".to_owned()),
            _ if read.count() < written => Err("a hunk does not have as many lines as its header says".to_owned()),
            _ => Ok(files),
        }
    }

    fn new(part: &FilePatch<'_, str>, folder: &Path) -> Result<Self, String> {
        let hunks = Some(hunks(part)).filter(|hunks| !hunks.is_empty());
        let (FileOperation::Modify { original, modified }, Some(hunks)) = (part.operation(), hunks) else {
            return Err("it creates, deletes or renames a file, or changes one that is not text; a mutant changes \
                        the text of existing files"
                .to_owned());
        };
        let names: Vec<_> =
            [original, modified].iter().map(|name| meanings(name, folder)).filter(|it| !it.is_empty()).collect();
        if names.is_empty() {
            return Err(format!(
                "the path `{original}` leaves the project; give it relative to the project, with no `..`"
            ));
        }
        Ok(Self { names, hunks })
    }

    /// The file that the diff was made from. Where both of its names exist, the other is the edited copy or a backup.
    pub(crate) fn target(&self, source: &dyn SourceFiles) -> &InnerPath {
        let existing = |paths| <[InnerPath]>::iter(paths).find_map(|path| Some((path, source.read(path).ok()?)));
        let files: Vec<(&InnerPath, Vec<u8>)> =
            self.names.iter().map(|paths| &paths[..]).filter_map(existing).collect();
        match &files[..] {
            [(old, before), (new, after)] if before == after => std::cmp::min_by_key(old, new, |it| it.as_str().len()),
            [(_, before), (new, _)] if self.apply(before, &str::to_owned).is_err() => new,
            [(only, _), ..] => only,
            [] => &self.names[0][0],
        }
    }

    pub(crate) fn new_lines(&self) -> impl Iterator<Item = &str> {
        let lines = self.hunks.iter().flat_map(|hunk| &hunk.lines);
        lines.filter(|(mark, _)| *mark == b'+').map(|(_, line)| line.as_str())
    }

    /// Applies each hunk where its header says, or else at the only place where its old lines stand.
    pub(crate) fn apply(&self, text: &[u8], fill: &dyn Fn(&str) -> String) -> Result<Vec<u8>, String> {
        let lines: Vec<&[u8]> = text.split_inclusive(|&byte| byte == b'\n').collect();
        let (mut patched, mut done, mut drift) = (Vec::new(), 0, 0);
        for (hunk, number) in self.hunks.iter().zip(1..) {
            let old: Vec<_> = hunk.lines.iter().filter(|(mark, _)| *mark != b'+').map(|(_, line)| line).collect();
            let fits = |at: &usize| {
                let here = lines.get(*at..at.saturating_add(old.len())).filter(|_| *at >= done);
                here.is_some_and(|here| {
                    here.iter().zip(&old).all(|(line, old)| content(line) == content(old.as_bytes()))
                })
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
            for (mark, line) in &hunk.lines {
                match mark {
                    b' ' => patched.extend_from_slice(lines[done]),
                    b'+' => patched.extend(fill(line).replace('\n', line_ending(text)).bytes()),
                    _ => {}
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
