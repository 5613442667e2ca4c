//! The functions that a file of C, C++ or CUDA defines.

use std::ops::RangeInclusive;

use tree_sitter::Node;

use crate::auto::syntax::{Syntax, descendants, parse, plain_code};

/// The lines that changes to these lines bear on: each function that holds one. Lines count from 1. `None` is the whole
/// file, since a change lies in code outside any function, or the file cannot be read as C++.
pub fn lines_affected(text: &[u8], changed: &[RangeInclusive<usize>]) -> Option<Vec<RangeInclusive<usize>>> {
    let code = plain_code(text)?;
    let (tree, lines) = (parse(&code)?, Vec::from_iter(code.lines()));
    let span = |node: Node<'_>| {
        let whole = node.parent().filter(|above| above.kind() == "template_declaration").unwrap_or(node);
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
    descendants(root).filter(|node| node.kind() == "function_definition" && node.field("body").is_some())
}
