//! One source file, and the marks that have been chosen for it.

use std::cell::OnceCell;
use std::collections::{BTreeSet, HashMap};

use tree_sitter::{Node, Parser, Tree};

use super::{Insertion, Language, Marks, sites};
use crate::InnerPath;
use crate::auto::syntax::Syntax;

const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";

pub(super) struct MarkedFile {
    pub name: InnerPath,
    pub language: &'static dyn Language,
    pub marks: Marks,
    /// What follows the byte-order mark, which offsets do not count.
    pub text: Vec<u8>,
    pub prefix: &'static [u8],
    pub tree: Tree,
    pub lines: BTreeSet<Vec<Insertion>>,
    /// A marked line may be in a kernel.
    pub may_fail: bool,
    offsets: OnceCell<HashMap<Vec<u8>, Vec<usize>>>,
}

impl MarkedFile {
    pub fn new(name: &InnerPath, language: &'static dyn Language, whole: &[u8], marks: Marks) -> Option<Self> {
        let prefix = if whole.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK } else { &[] };
        let text = whole[prefix.len()..].to_vec();
        let tree = parse(language, &text)?;
        let (lines, offsets) = Default::default();
        Some(Self { name: name.clone(), language, marks, text, prefix, tree, lines, may_fail: false, offsets })
    }

    /// Where a word stands in the code.
    pub fn offsets_of(&self, word: &str) -> &[usize] {
        let offsets = self.offsets.get_or_init(|| {
            let mut offsets = HashMap::<_, Vec<_>>::new();
            for (at, word) in sites::tokens(&self.language.code(&self.text)) {
                offsets.entry(word.to_vec()).or_default().push(at);
            }
            offsets
        });
        offsets.get(word.as_bytes()).map_or(&[], Vec::as_slice)
    }

    pub fn token_at(&self, offset: usize) -> Option<Node<'_>> {
        self.tree.root_node().descendant_for_byte_range(offset, offset + 1)
    }

    /// Marks the statement that holds this offset. False if it lies in nothing that can be marked.
    pub fn mark(&mut self, offset: usize) -> bool {
        let Some(token) = self.token_at(offset) else { return false };
        let mark_at = |node| self.language.mark_line(node, &self.text, &self.marks);
        let Some(line) = std::iter::once(token).chain(token.ancestors()).find_map(mark_at) else { return false };
        self.may_fail = self.may_fail || self.language.may_be_in_kernel(token, &self.text);
        self.lines.insert(line);
        true
    }

    pub fn loaded_mark(&self) -> Vec<Insertion> {
        self.language.mark_file(self.tree.root_node(), &self.text, &self.marks)
    }

    /// The whole text, with its marked lines and these insertions.
    pub fn with(&self, mut insertions: Vec<Insertion>) -> Vec<u8> {
        insertions.extend(self.lines.iter().flatten().cloned());
        insertions.sort_by_key(|(at, _)| *at);
        let (mut result, mut done) = (self.prefix.to_vec(), 0);
        for (at, new) in insertions {
            result.extend_from_slice(&self.text[std::mem::replace(&mut done, at)..at]);
            result.extend(new.bytes());
        }
        [&result, &self.text[done..]].concat()
    }
}

pub(super) fn parse(language: &dyn Language, text: &[u8]) -> Option<Tree> {
    let mut parser = Parser::new();
    parser.set_language(&language.grammar()).ok()?;
    parser.parse(language.code(text), None)
}
