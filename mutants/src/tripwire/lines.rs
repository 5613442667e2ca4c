//! The statements that run a change: those that hold it, or else those that use the constant or macro that does.

use std::collections::HashSet;

use tree_sitter::Node;

use super::{Insertion, Language, Marks, sites};
use crate::auto::syntax::Syntax;

#[derive(Default)]
pub(super) struct Lines {
    pub marked: Vec<Vec<Insertion>>,
    /// The change cannot run without one of them.
    pub are_all: bool,
    pub may_fail: bool,
}

impl Lines {
    /// `hides_names` says that no other file can use a name that is this file's own.
    pub fn of(
        language: &dyn Language,
        root: Node<'_>,
        text: &[u8],
        marks: &Marks,
        sites: &[usize],
        hides_names: bool,
    ) -> Self {
        let mut lines = Self::default();
        let token_at = |site: usize| root.descendant_for_byte_range(site, site + 1);
        let mut pending: Vec<_> = sites.iter().filter_map(|&site| token_at(site)).collect();
        pending.retain(|token| !lines.mark(language, *token, text, marks));
        // Beside a changed statement, a new helper or constant is only what that statement uses.
        if !lines.marked.is_empty() || pending.is_empty() {
            return Self { are_all: !lines.marked.is_empty(), ..lines };
        }
        let (code, mut followed, mut are_all) = (language.code(text), HashSet::new(), hides_names);
        let words = sites::tokens(&code);
        while let Some(token) = pending.pop() {
            let Some((name, is_own)) = token.ancestors().find_map(|node| language.definition(node, text)) else {
                are_all = false;
                continue;
            };
            let word = &code[name.byte_range()];
            are_all &= is_own && words.contains(&(name.start_byte(), word));
            if followed.insert(word) {
                let uses = words.iter().filter(|(at, other)| *other == word && *at != name.start_byte());
                pending.extend(
                    uses.filter_map(|(at, _)| token_at(*at)).filter(|token| !lines.mark(language, *token, text, marks)),
                );
            }
        }
        Self { are_all, ..lines }
    }

    /// False if the token lies in nothing that can be marked.
    fn mark(&mut self, language: &dyn Language, token: Node<'_>, text: &[u8], marks: &Marks) -> bool {
        let mut around = std::iter::once(token).chain(token.ancestors());
        let Some(line) = around.find_map(|node| language.mark_line(node, text, marks)) else { return false };
        self.may_fail |= language.may_be_in_kernel(token, text);
        if !self.marked.contains(&line) {
            self.marked.push(line);
        }
        true
    }
}
