//! A mark at the start of every function and kernel.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use tree_sitter::Node;

use super::Board;
use crate::auto::syntax::{Syntax, descendants, parse, plain_code, plain_name};
use crate::auto::{Unreadable, python};
use crate::edit::with_prelude;
use crate::{FileChange, InnerPath, Language, Patched, SourceFiles, Stale, functions};

/// With these decorators, Python does not run the function's body.
const COMPILERS: [&str; 10] =
    ["jit", "njit", "cfunc", "script", "script_method", "compile", "kernel", "rawkernel", "vectorize", "guvectorize"];

#[derive(Clone, Debug)]
pub struct Function {
    /// Without its namespace or class.
    pub name: String,
    pub file: InnerPath,
    /// From that of its name.
    pub lines: RangeInclusive<usize>,
    pub is_kernel: bool,
    /// Where its mark goes, and the text before and after that.
    mark: (usize, String, String),
}

/// The functions of a file that can be marked, and the others.
#[derive(Default)]
pub struct Functions {
    pub marked: Vec<Function>,
    pub unmarked: Vec<Unreadable>,
}

impl Functions {
    pub fn of(file: &InnerPath, text: &[u8]) -> Result<Self, String> {
        let (language, mut found) = (Language::of(file), Self::default());
        let code =
            if language == Some(Language::Python) { String::from_utf8(text.to_vec()).ok() } else { plain_code(text) };
        let code = code.ok_or("its code is not UTF-8")?;
        let tree = match language.ok_or("only C, C++, CUDA and Python can be marked")? {
            Language::Python => python::parse(&code),
            Language::C | Language::Cpp => parse(&code),
        };
        let tree = tree.ok_or("it is too large or too tangled to parse")?;
        for node in functions::definitions(tree.root_node()) {
            let Some((body, declarator)) = node.field("body").zip(node.field("declarator").or(node.field("name")))
            else {
                continue;
            };
            let (line, end_line) = (declarator.start_position().row + 1, node.end_position().row + 1);
            let signature = &code[node.start_byte()..body.start_byte()];
            let mark = if language == Some(Language::Python) {
                python_mark(node, body, &code)
            } else {
                c_mark(declarator, body, signature)
            };
            match mark {
                Ok(mark) => found.marked.push(Function {
                    name: plain_name(declarator, &code).to_owned(),
                    file: file.clone(),
                    lines: line..=end_line,
                    is_kernel: signature.contains("__global__"),
                    mark,
                }),
                Err(why) => found.unmarked.push(Unreadable { line, end_line, why }),
            }
        }
        let outside = |error: &Node<'_>| {
            error.is_error()
                && error.text(&code).contains('{')
                && !error.ancestors().any(|it| it.kind() == "function_definition")
        };
        found.unmarked.extend(descendants(tree.root_node()).filter(outside).map(|error| Unreadable {
            line: error.start_position().row + 1,
            end_line: error.end_position().row + 1,
            why: "the parser cannot read it, and may have missed a function there",
        }));
        Ok(found)
    }
}

fn c_mark(declarator: Node<'_>, body: Node<'_>, signature: &str) -> Result<(usize, String, String), &'static str> {
    let block = if body.kind() == "try_statement" { body.field("body").unwrap_or(body) } else { body };
    match () {
        () if signature.contains("constexpr") || signature.contains("consteval") => {
            Err("the compiler may run this function itself, which leaves no mark")
        }
        () if !declarator.holds(|part| part.kind().ends_with("function_declarator")) => {
            Err("the parser cannot read it")
        }
        () => Ok((block.start_byte() + 1, " lab_mark(".to_owned(), ");".to_owned())),
    }
}

fn python_mark(function: Node<'_>, body: Node<'_>, code: &str) -> Result<(usize, String, String), &'static str> {
    let decorators = function.parent().filter(|above| above.kind() == "decorated_definition").map(Syntax::parts);
    let compiles = |it: &Node<'_>| {
        let name = it.text(code).split(['(', '#']).next().and_then(|path| path.trim().rsplit(['.', '@']).next());
        it.kind() == "decorator" && name.is_some_and(|name| COMPILERS.contains(&name))
    };
    if decorators.iter().flatten().any(compiles) {
        return Err("its decorator compiles this function, which then leaves no mark");
    }
    let first = body.parts().into_iter().find(|it| it.kind() != "comment").ok_or("the parser cannot read it")?;
    let indent = &code[code[..first.start_byte()].rfind('\n').map_or(0, |at| at + 1)..first.start_byte()];
    let separator = if indent.trim().is_empty() { format!("\n{indent}") } else { "; ".to_owned() };
    Ok(match is_docstring(first) {
        true => (first.end_byte(), "; _lab_mark(".to_owned(), ")".to_owned()),
        false => (first.start_byte(), "_lab_mark(".to_owned(), format!("){separator}")),
    })
}

fn is_docstring(statement: Node<'_>) -> bool {
    statement.kind() == "expression_statement" && statement.named_child(0).is_some_and(|it| it.kind() == "string")
}

/// Where the first line starts that need not come first.
fn python_start(text: &[u8]) -> Option<usize> {
    let tree = python::parse(str::from_utf8(text).ok()?)?;
    let leads = |node: &Node<'_>| is_docstring(*node) || matches!(node.kind(), "comment" | "future_import_statement");
    tree.root_node().parts().into_iter().find(|node| !leads(node)).map(|node| node.start_byte())
}

impl Board {
    /// The source in which each function leaves its number as a mark. Numbers start at 1.
    pub fn marking<'a>(
        &self,
        source: &dyn SourceFiles,
        functions: impl IntoIterator<Item = (u16, &'a Function)>,
    ) -> Result<Patched, Stale> {
        let mut files = BTreeMap::<_, Vec<_>>::new();
        for (id, Function { file, mark: (at, before, after), .. }) in functions {
            files.entry(file).or_default().push((*at, format!("{before}{id}{after}")));
        }
        let marked = |(file, mut marks): (&InnerPath, Vec<(usize, String)>)| {
            let before = source.read(file).map_err(|error| Stale(format!("{file}: {error}")))?;
            let is_python = Language::of(file) == Some(Language::Python);
            marks.extend(is_python.then(|| python_start(&before)).flatten().map(|at| (at, self.python_prelude())));
            marks.sort();
            let (mut after, mut done) = (Vec::new(), 0);
            for (at, text) in marks {
                after.extend_from_slice(&before[std::mem::replace(&mut done, at)..at]);
                after.extend(text.bytes());
            }
            after.extend_from_slice(&before[done..]);
            let after = if is_python { after } else { with_prelude(&self.c_prelude(""), &after) };
            Ok(FileChange { file: file.clone(), before, after })
        };
        Ok(Patched { files: files.into_iter().map(marked).collect::<Result<_, _>>()? })
    }
}
