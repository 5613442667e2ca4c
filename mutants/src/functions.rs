//! The functions that a file defines.

use std::ops::RangeInclusive;

use exl3_record::FunctionLines;
use tree_sitter::Node;

use crate::auto::python;
use crate::auto::scaffolding::is_checking;
use crate::auto::syntax::{Syntax, descendants, has_hint, parse, plain_code, plain_name_node, words};
use crate::{InnerPath, Language, tripwire};

/// Outermost first. There are none in a file of an unknown language.
pub fn function_lines(file: &InnerPath, text: &[u8]) -> Vec<FunctionLines> {
    let lines = |node: Node<'_>| FunctionLines {
        name: String::from_utf8_lossy(&text[plain_name_node(node).byte_range()]).into(),
        line: node.start_position().row + 1,
        end_line: node.end_position().row + 1,
    };
    tripwire::parse_file(file, text).map(|tree| definitions(tree.root_node()).map(lines).collect()).unwrap_or_default()
}

/// What a change inside functions bears on.
pub struct Affected {
    /// Those of each changed function, counted from 1.
    pub lines: Vec<RangeInclusive<usize>>,
    /// By its name, one of them is a test's comparison or reference.
    pub has_check: bool,
}

/// `changed` are lines of `after`. `None` is the whole file, since code outside any function has changed, or the file
/// cannot be parsed.
pub fn affected(file: &InnerPath, before: &[u8], after: &[u8], changed: &[RangeInclusive<usize>]) -> Option<Affected> {
    let ((mut functions, outside), (earlier, outside_before)) = (outline(file, after)?, outline(file, before)?);
    // Whatever called a deleted overload now calls another.
    let count = |among: &[NamedLines], name: &str| among.iter().filter(|it| it.0 == name).count();
    if earlier.iter().any(|(name, _)| count(&functions, name) < count(&earlier, name)) {
        return None;
    }
    functions.retain(|(_, lines)| changed.iter().cloned().flatten().any(|line| lines.contains(&line)));
    let is_check =
        |name: &str| is_checking(name) || words(name).iter().any(|it| it == "assert" || it.ends_with("close"));
    (outside == outside_before).then(|| Affected {
        has_check: functions.iter().any(|(name, _)| is_check(name)),
        lines: functions.into_iter().map(|(_, lines)| lines).collect(),
    })
}

type NamedLines = (String, RangeInclusive<usize>);

/// The functions, and the lines of code outside them.
fn outline(file: &InnerPath, text: &[u8]) -> Option<(Vec<NamedLines>, Vec<String>)> {
    let is_python = Language::of(file) == Some(Language::Python);
    let code = if is_python { String::from_utf8(text.to_vec()).ok() } else { plain_code(text) }?;
    let tree = if is_python { python::parse(&code) } else { parse(&code) }?;
    let function = |node: Node<'_>| {
        let is_wrapper = |above: &Node<'_>| matches!(above.kind(), "template_declaration" | "decorated_definition");
        let whole = node.parent().filter(is_wrapper).unwrap_or(node);
        (plain_name_node(node).text(&code).to_owned(), whole.start_position().row + 1..=whole.end_position().row + 1)
    };
    let functions: Vec<_> = definitions(tree.root_node()).map(function).collect();
    let written = String::from_utf8_lossy(text);
    let lines = code
        .lines()
        .zip(written.lines())
        .map(|(plain, written)| if has_hint(written.as_bytes()) { written } else { plain });
    let outside = (1..).zip(lines).filter(|(number, _)| !functions.iter().any(|it| it.1.contains(number)));
    let outside = outside.map(|(_, line)| line.trim_end().to_owned()).filter(|line| !line.is_empty()).collect();
    Some((functions, outside))
}

/// The words of C or C++, apart from their layout.
pub fn without_comments(text: &[u8]) -> Vec<u8> {
    plain_code(text)
        .map_or_else(|| text.to_vec(), |code| Vec::from_iter(code.split_whitespace()).join(" ").into_bytes())
}

/// Those that have a body, outermost first.
pub(crate) fn definitions(root: Node<'_>) -> impl Iterator<Item = Node<'_>> {
    descendants(root)
        .filter(|node| matches!(node.kind(), "function_definition" | "function_item") && node.field("body").is_some())
}
