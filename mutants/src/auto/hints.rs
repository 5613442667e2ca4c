//! Prefetches into a cache. Whatever their address they change no result, so no test could catch a mutant of one.

use std::collections::HashSet;

use tree_sitter::Node;

use super::syntax::{Syntax, call, descendants, plain_name};

const KNOWN: [&str; 5] = ["prefetch", "prefetch_l1", "prefetch_l2", "__builtin_prefetch", "_mm_prefetch"];
/// How many blocks and loops may stand around a prefetch.
const DEEPEST: usize = 8;

/// The names of functions that only prefetch.
pub(super) struct Hints<'c>(HashSet<&'c str>);

impl<'c> Hints<'c> {
    /// A function that the file defines is judged by its body, since many that are called a prefetch are real loads.
    pub fn of(root: Node<'_>, code: &'c str) -> Self {
        let mut hints = Self(KNOWN.into());
        for function in descendants(root).filter(|node| node.kind() == "function_definition") {
            let Some((name, body)) = function.field("declarator").zip(function.field("body")) else { continue };
            match hints.covers(body, code) {
                true => hints.0.insert(plain_name(name, code)),
                false => hints.0.remove(plain_name(name, code)),
            };
        }
        hints
    }

    /// Whether a statement prefetches, and has no other effect.
    pub fn covers(&self, statement: Node<'_>, code: &str) -> bool {
        self.covers_within(statement, code, DEEPEST)
    }

    fn covers_within(&self, statement: Node<'_>, code: &str, levels: usize) -> bool {
        let covers = |inner: Node<'_>| levels > 0 && self.covers_within(inner, code, levels - 1);
        let holds_only_hints = |part: &str| statement.field(part).is_some_and(covers);
        match statement.kind() {
            "expression_statement" => {
                statement.named_child(0).and_then(|it| call(it, code)).is_some_and(|(name, _)| self.0.contains(name))
            }
            "for_statement" => holds_only_hints("body"),
            "if_statement" => holds_only_hints("consequence") && statement.field("alternative").is_none(),
            "compound_statement" => {
                let is_inert =
                    |it: &Node<'_>| it.kind() == "declaration" && !it.holds(|part| call(part, code).is_some());
                let effects: Vec<_> = statement.parts().into_iter().filter(|it| !is_inert(it)).collect();
                !effects.is_empty() && effects.into_iter().all(covers)
            }
            _ => false,
        }
    }
}
