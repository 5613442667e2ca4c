//! Tripwires: a mutant's files, with code that leaves a mark when a file is loaded and when a changed line runs.
//!
//! A mark is an entry in a given folder. A line's mark is also printed, for a test that runs where that folder is not.

mod c;
mod lines;
mod python;
mod rust;
mod shell;
mod sites;

use std::path::Path;

use tree_sitter::{Node, Parser, Tree};

use self::lines::Lines;
use crate::{FileChange, Patched};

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
    /// A marked line may be in a kernel, which can leave no mark and so fails instead.
    pub may_fail: bool,
    /// Every file is compiled before it can run.
    pub is_compiled: bool,
    /// The marks of each file, and whether the preprocessor may leave its change out.
    files: Vec<(Marks, bool)>,
}

/// The names of one file's marks.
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

    /// The name that this node defines, if it is a constant, a macro or a function, and whether it is the file's own.
    fn definition<'t>(&self, _node: Node<'t>, _text: &[u8]) -> Option<(Node<'t>, bool)> {
        None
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

    /// The two halves of the printed mark.
    fn printed(&self) -> (&'static str, String) {
        (PRINTED[0], format!("{}{}", PRINTED[1], self.name("executed")))
    }
}

impl Tripwire {
    /// `None` if no changed file is in a language that is known. Marks go to `folder`, which must be absolute.
    pub fn new(patched: &Patched, depth: Depth, folder: &Path) -> Option<Self> {
        let mut wire =
            Self { source: patched.clone(), marks_lines: false, may_fail: false, is_compiled: true, files: Vec::new() };
        for (file, change) in patched.files.iter().enumerate() {
            let marks = Marks { folder: folder.to_str()?.to_owned(), file };
            let language = LANGUAGES.into_iter().find(|it| it.is_language_of(change.file.as_str(), &change.before));
            if let Some(marked) = language.and_then(|language| wire.mark(language, change, depth, marks)) {
                wire.source.files[file].after = marked;
            }
        }
        (!wire.files.is_empty()).then_some(wire)
    }

    fn mark(&mut self, language: &dyn Language, change: &FileChange, depth: Depth, marks: Marks) -> Option<Vec<u8>> {
        let (text, sites) = if depth == Depth::Line { sites::of(change) } else { (&change.after[..], Vec::new()) };
        let (bom, code) = text.split_at(if text.starts_with(b"\xEF\xBB\xBF") { 3 } else { 0 });
        let sites: Vec<_> = sites.iter().map(|site| site.saturating_sub(bom.len())).collect();
        let tree = parse(language, code)?;
        let root = tree.root_node();
        // A script runs as far as its syntax error, and a mark before that would pass for its having loaded.
        let is_broken =
            !language.is_compiled() && root.has_error() && !parse(language, &change.before)?.root_node().has_error();
        let mut insertions =
            if is_broken && depth == Depth::File { Vec::new() } else { language.mark_file(root, code, &marks) };
        let lines = Lines::of(language, root, code, &marks, &sites, language.hides_names(change.file.as_str()));
        let active = language.mark_active(&sites, code, &marks);
        self.marks_lines |= lines.are_all;
        self.may_fail |= lines.may_fail;
        self.is_compiled &= language.is_compiled();
        self.files.push((marks, !active.is_empty()));
        insertions.extend(active.into_iter().chain(lines.marked.into_iter().flatten()));
        insertions.sort_by_key(|(at, _)| *at);
        let (mut result, mut done) = (bom.to_vec(), 0);
        for (at, new) in insertions {
            result.extend_from_slice(&code[std::mem::replace(&mut done, at)..at]);
            result.extend(new.bytes());
        }
        Some([&result, &code[done..]].concat())
    }

    /// Reads the marks of a run that printed `output`.
    pub fn tripped(&self, output: &str) -> Tripped {
        let of_file = |(marks, is_conditional): &(Marks, bool)| {
            let (has, (first, second)) = (|what| Path::new(&marks.path(what)).exists(), marks.printed());
            match () {
                () if has("executed") || output.contains(&format!("{first}{second}")) => Tripped::Executed,
                () if !has("loaded") => Tripped::Nothing,
                () if *is_conditional && !has("active") => Tripped::Inactive,
                () => Tripped::Loaded,
            }
        };
        let files: Vec<_> = self.files.iter().map(of_file).collect();
        // A mutant of which one file was left behind is not the mutant.
        if files.contains(&Tripped::Nothing) {
            Tripped::Nothing
        } else {
            files.into_iter().fold(Tripped::Nothing, Ord::max)
        }
    }
}

fn parse(language: &dyn Language, text: &[u8]) -> Option<Tree> {
    let mut parser = Parser::new();
    parser.set_language(&language.grammar()).ok()?;
    parser.parse(language.code(text), None)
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

fn holds(text: &[u8], word: &str) -> bool {
    text.windows(word.len()).any(|window| window == word.as_bytes())
}

fn around(node: Node<'_>, before: String, after: &str) -> Vec<Insertion> {
    vec![(node.start_byte(), before), (node.end_byte(), after.to_owned())]
}
