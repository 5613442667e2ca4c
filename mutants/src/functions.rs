//! The functions that a file defines.

use std::ops::RangeInclusive;

use exl3_record::FunctionLines;
use tree_sitter::Node;

use crate::auto::python;
use crate::auto::syntax::{Syntax, descendants, parse, plain_code, plain_name_node};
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

/// The lines that changes to these lines bear on: each function that holds one. Lines count from 1. `None` is the whole
/// file, since a change lies in code outside any function, or the file cannot be parsed.
pub fn lines_affected(
    file: &InnerPath,
    text: &[u8],
    changed: &[RangeInclusive<usize>],
) -> Option<Vec<RangeInclusive<usize>>> {
    let is_python = Language::of(file) == Some(Language::Python);
    let code = if is_python { String::from_utf8(text.to_vec()).ok() } else { plain_code(text) }?;
    let (tree, lines) = (if is_python { python::parse(&code) } else { parse(&code) }?, Vec::from_iter(code.lines()));
    let span = |node: Node<'_>| {
        let whole = node
            .parent()
            .filter(|above| matches!(above.kind(), "template_declaration" | "decorated_definition"))
            .unwrap_or(node);
        whole.start_position().row + 1..=whole.end_position().row + 1
    };
    let functions: Vec<_> = definitions(tree.root_node()).map(span).collect();
    let mut affected = Vec::new();
    for line in changed.iter().cloned().flatten() {
        match functions.iter().find(|function| function.contains(&line)) {
            Some(function) => affected.push(function.clone()),
            None if lines.get(line - 1).is_some_and(|text| text.trim().is_empty()) => {}
            None => return None,
        }
    }
    Some(affected)
}

/// Those that have a body, outermost first.
pub(crate) fn definitions(root: Node<'_>) -> impl Iterator<Item = Node<'_>> {
    descendants(root)
        .filter(|node| matches!(node.kind(), "function_definition" | "function_item") && node.field("body").is_some())
}
