//! Tripwires in Rust.

use bstr::ByteSlice;
use tree_sitter::Node;

use super::{Insertion, Language, Marks, around, has_extension};
use crate::auto::syntax::Syntax;

pub(super) struct Rust;

impl Language for Rust {
    fn is_language_of(&self, file: &str, _: &[u8]) -> bool {
        has_extension(file, &["rs"])
    }

    fn is_compiled(&self) -> bool {
        true
    }

    fn grammar(&self) -> tree_sitter::Language {
        tree_sitter_rust::LANGUAGE.into()
    }

    fn mark_file(&self, _: Node<'_>, text: &[u8], marks: &Marks) -> Vec<Insertion> {
        let constructor = format!(
            "\n#[allow(unsafe_code)]\n#[used]\n#[unsafe(link_section = \".init_array\")]\n\
             static LAB_LOADED: extern \"C\" fn() = {{ extern \"C\" fn mark() {{ {} }} mark }};\n",
            create(&marks.path("loaded"))
        );
        vec![(text.len(), constructor)]
    }

    fn mark_line(&self, node: Node<'_>, text: &[u8], marks: &Marks) -> Option<Vec<Insertion>> {
        let (parent, function) = (node.parent()?, node.ancestors().find(|above| above.kind() == "function_item")?);
        let is_constant = text[function.start_byte()..function.field("name")?.start_byte()].contains_str("const");
        let mark = format!(
            "{{ static ONCE: ::std::sync::Once = ::std::sync::Once::new(); ONCE.call_once(|| {{ {} }}); }}; ",
            create(&marks.path("executed"))
        );
        let is_conditional_operand = node.fills("match_arm", "value")
            || node.fills("closure_expression", "body")
            || parent.kind() == "else_clause"
            || (node.fills("binary_expression", "right") && matches!(parent.operator(), "&&" | "||"));
        match () {
            () if is_constant || !node.is_named() => None,
            () if parent.kind() == "block" => Some(vec![(node.start_byte(), mark)]),
            () if is_conditional_operand => Some(around(node, format!("{{ {mark}"), " }")),
            () => None,
        }
    }

    fn definition<'t>(&self, node: Node<'t>, _: &[u8]) -> Option<(Node<'t>, bool)> {
        let is_item = matches!(node.kind(), "const_item" | "static_item" | "function_item" | "macro_definition");
        Some((node.field("name").filter(|_| is_item)?, false))
    }

    fn is_mere_mention(&self, token: Node<'_>) -> bool {
        std::iter::once(token)
            .chain(token.ancestors())
            .any(|it| it.kind().contains("comment") || it.kind() == "use_declaration")
    }
}

fn create(path: &str) -> String {
    format!("let _ = ::std::fs::create_dir({path:?});")
}
