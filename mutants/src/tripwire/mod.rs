//! Tripwires: a mutant's files, with code that leaves a mark when a file is loaded and when a changed line runs.
//!
//! A mark is an entry in a given folder. A line's mark is also printed, for a test that runs where that folder is not.

mod c;
mod file;
mod python;
mod rust;
mod shell;
mod sites;
mod triton;
mod uses;

use std::path::Path;

use tree_sitter::{Node, Tree};

use self::file::{MarkedFile, parse};
use crate::auto::syntax::{descendants, has_hint};
use crate::{FileChange, Includes, InnerPath, Patched};

/// A printed mark starts with these two joined. Source holds them apart, so that a quoted line is not taken for one.
const PRINTED: [&str; 2] = ["lab-trip", "wire-"];
const LANGUAGES: [&dyn Language; 4] = [&c::C, &python::Python, &rust::Rust, &shell::Shell];

/// What a tripwire is to show.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Depth {
    /// That a changed line runs. In device code this stops the kernel.
    Line,
    /// Only that the files are loaded. It prints nothing, and changes nothing that a test could see.
    File,
}

/// How far a run got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tripped {
    Nothing,
    /// The files were loaded, and the preprocessor had left the change out.
    Inactive,
    Loaded,
    Executed,
}

pub struct Tripwire {
    pub source: Patched,
    /// Otherwise the change may run where no mark stands, and [`Tripped::Loaded`] may be all that is known.
    pub marks_lines: bool,
    /// The marks stand where the changed definition is named, and not in it.
    pub marks_uses: bool,
    pub is_in_comments: bool,
    /// A marked line may be in a kernel, which can leave no mark and so fails instead.
    pub may_fail: bool,
    /// Every file is compiled before it can run.
    pub is_compiled: bool,
    /// The marks of each changed file, and whether the preprocessor may leave its change out.
    changed: Vec<(Marks, bool)>,
    /// Those of the other files that use what is changed.
    users: Vec<Marks>,
}

/// The names of one file's marks.
#[derive(Clone)]
struct Marks {
    folder: String,
    file: usize,
}

/// Text to put at an offset.
type Insertion = (usize, String);

trait Language: Sync {
    fn is_language_of(&self, file: &str, text: &[u8]) -> bool;

    fn is_compiled(&self) -> bool;

    fn grammar(&self) -> tree_sitter::Language;

    /// The text as the grammar should see it, with every offset kept.
    fn code(&self, text: &[u8]) -> Vec<u8> {
        text.to_vec()
    }

    /// What marks the file as loaded, and defines whatever [`Self::mark_line`] calls.
    fn mark_file(&self, root: Node<'_>, text: &[u8], marks: &Marks) -> Vec<Insertion>;

    /// What leaves the mark whenever this node runs, if such a thing can stand there.
    fn mark_line(&self, node: Node<'_>, text: &[u8], marks: &Marks) -> Option<Vec<Insertion>>;

    /// The name that this node defines, if it is a constant, macro, type or function, and whether it is the file's own.
    fn definition<'t>(&self, _node: Node<'t>, _text: &[u8]) -> Option<(Node<'t>, bool)> {
        None
    }

    /// Whether a name stands here with no effect on what runs.
    fn is_mere_mention(&self, token: Node<'_>) -> bool {
        token.kind().contains("comment")
    }

    /// Whether other files cannot see what this one keeps as its own.
    fn hides_names(&self, _file: &str) -> bool {
        false
    }

    fn may_be_in_kernel(&self, _node: Node<'_>, _text: &[u8]) -> bool {
        false
    }

    /// What marks that the preprocessor has kept one of these offsets. Nothing if it always keeps one.
    fn mark_active(&self, _sites: &[usize], _text: &[u8], _marks: &Marks) -> Vec<Insertion> {
        Vec::new()
    }
}

impl Marks {
    fn name(&self, what: &str) -> String {
        format!("{what}-{}.", self.file)
    }

    fn path(&self, what: &str) -> String {
        format!("{}/{}", self.folder, self.name(what))
    }

    fn has(&self, what: &str) -> bool {
        Path::new(&self.path(what)).exists()
    }

    fn is_executed(&self, output: &str) -> bool {
        let (first, second) = self.printed();
        self.has("executed") || output.contains(&format!("{first}{second}"))
    }

    /// The two halves of the printed mark.
    fn printed(&self) -> (&'static str, String) {
        (PRINTED[0], format!("{}{}", PRINTED[1], self.name("executed")))
    }
}

impl Tripwire {
    /// `None` if no changed file is in a language that is known. Marks go to `folder`, which must be absolute. Without
    /// the `project`, no file is marked but the changed ones.
    pub fn new(patched: &Patched, depth: Depth, folder: &Path, project: Option<&Includes<'_>>) -> Option<Self> {
        let (mut files, mut openings, mut changed, mut pending) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for change in &patched.files {
            let marks = Marks { folder: folder.to_str()?.to_owned(), file: files.len() };
            let Some((mut file, sites)) = changed_file(change, depth, marks) else { continue };
            let unmarked: Vec<_> = sites.iter().filter(|&&site| !file.mark(site)).collect();
            // Beside a changed statement, a new helper or constant is only what that statement uses.
            if file.lines.is_empty() {
                pending.extend(unmarked.into_iter().map(|&site| (files.len(), site)));
            }
            let active = file.language.mark_active(&sites, &file.text, &file.marks);
            changed.push((file.marks.clone(), !active.is_empty()));
            let loaded = if depth == Depth::File && breaks_script(&file, change) { vec![] } else { file.loaded_mark() };
            openings.push([loaded, active].concat());
            files.push(file);
        }
        let has_changed_line = files.iter().any(|file| !file.lines.is_empty());
        let has_all_uses = !pending.is_empty() && uses::mark_uses(&mut files, pending, project);
        let users: Vec<_> = files.drain(changed.len()..).filter(|file| !file.lines.is_empty()).collect();
        let mut source = patched.clone();
        for (file, opening) in files.iter().zip(openings) {
            source.files.iter_mut().find(|change| change.file == file.name)?.after = file.with(opening);
        }
        source.files.extend(users.iter().map(|user| FileChange {
            file: user.name.clone(),
            before: [user.prefix, &user.text].concat(),
            after: user.with(user.loaded_mark()),
        }));
        (!files.is_empty()).then(|| Self {
            source,
            marks_lines: has_changed_line || has_all_uses,
            marks_uses: !has_changed_line,
            is_in_comments: patched.files.iter().all(is_in_comments),
            may_fail: files.iter().chain(&users).any(|file| file.may_fail),
            is_compiled: files.iter().all(|file| file.language.is_compiled()),
            changed,
            users: users.into_iter().map(|user| user.marks).collect(),
        })
    }

    /// Reads the marks of a run that printed `output`.
    pub fn tripped(&self, output: &str) -> Tripped {
        let of_file = |(marks, is_conditional): &(Marks, bool)| match () {
            () if marks.is_executed(output) => Tripped::Executed,
            () if !marks.has("loaded") => Tripped::Nothing,
            () if *is_conditional && !marks.has("active") => Tripped::Inactive,
            () => Tripped::Loaded,
        };
        let files: Vec<_> = self.changed.iter().map(of_file).collect();
        match files.iter().copied().fold(Tripped::Nothing, Ord::max) {
            // A mutant of which one file was left behind is not the mutant.
            _ if files.contains(&Tripped::Nothing) => Tripped::Nothing,
            Tripped::Loaded if self.users.iter().any(|marks| marks.is_executed(output)) => Tripped::Executed,
            furthest => furthest,
        }
    }
}

fn language_of(file: &InnerPath, text: &[u8]) -> Option<&'static dyn Language> {
    LANGUAGES.into_iter().find(|language| language.is_language_of(file.as_str(), text))
}

pub(crate) fn parse_file(file: &InnerPath, text: &[u8]) -> Option<Tree> {
    parse(language_of(file, text)?, text)
}

/// The file to mark, and the offsets in it of the change.
fn changed_file(change: &FileChange, depth: Depth, marks: Marks) -> Option<(MarkedFile, Vec<usize>)> {
    let language = language_of(&change.file, &change.before)?;
    let (text, sites) = if depth == Depth::Line { sites::of(change) } else { (&change.after[..], Vec::new()) };
    let file = MarkedFile::new(&change.file, language, text, marks)?;
    let sites = sites.iter().map(|site| site.saturating_sub(file.prefix.len())).collect();
    Some((file, sites))
}

fn is_in_comments(change: &FileChange) -> bool {
    let code = |text: &[u8]| {
        let language = language_of(&change.file, text)?;
        let (mut code, tree) = (language.code(text), parse(language, text)?);
        let comments = descendants(tree.root_node()).filter(|node| node.kind().contains("comment"));
        comments.for_each(|comment| code[comment.byte_range()].fill(b' '));
        let lines = code.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii_end).filter(|line| !line.is_empty());
        let hints = text.split(|&byte| byte == b'\n').filter(|line| line.starts_with(b"#!") || has_hint(line));
        Some(Vec::from_iter(lines.chain(hints).map(<[u8]>::to_vec)))
    };
    code(&change.before).is_some_and(|before| code(&change.after) == Some(before))
}

/// A script runs as far as its syntax error, and a mark before that would pass for its having loaded.
fn breaks_script(file: &MarkedFile, change: &FileChange) -> bool {
    let was_whole = || parse(file.language, &change.before).is_some_and(|tree| !tree.root_node().has_error());
    !file.language.is_compiled() && file.tree.root_node().has_error() && was_whole()
}

fn has_extension(file: &str, extensions: &[&str]) -> bool {
    file.rsplit_once('.').is_some_and(|(_, extension)| extensions.contains(&extension))
}

/// Whether the first line is a `#!` that holds this word.
fn is_script_of(text: &[u8], word: &str) -> bool {
    text.starts_with(b"#!") && String::from_utf8_lossy(&text[..line_end(text, 0)]).contains(word)
}

fn line_start(text: &[u8], at: usize) -> usize {
    text[..at].iter().rposition(|&byte| byte == b'\n').map_or(0, |newline| newline + 1)
}

/// Where the next line starts.
fn line_end(text: &[u8], at: usize) -> usize {
    text[at..].iter().position(|&byte| byte == b'\n').map_or(text.len(), |newline| at + newline + 1)
}

fn around(node: Node<'_>, before: String, after: &str) -> Vec<Insertion> {
    vec![(node.start_byte(), before), (node.end_byte(), after.to_owned())]
}
