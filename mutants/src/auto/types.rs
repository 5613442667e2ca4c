//! The types of a file's names, as far as its own declarations show them.

use std::collections::HashMap;

use tree_sitter::Node;

use super::syntax::{Syntax, descendants, plain_name};

const INTEGERS: [&str; 7] = ["int", "unsigned", "unsigned int", "u32", "i32", "int32_t", "uint32_t"];
pub(super) const WIDE_INTEGERS: [&str; 9] =
    ["u64", "i64", "uint64_t", "int64_t", "size_t", "ptrdiff_t", "long", "long long", "unsigned long long"];

/// Of 32 or 64 bits.
pub(super) fn is_integer(declared: &str) -> bool {
    INTEGERS.contains(&declared) || WIDE_INTEGERS.contains(&declared)
}

struct Declaration<'c> {
    at: usize,
    base_type: &'c str,
    is_pointer: bool,
}

/// Each name's declarations, in order.
pub(super) struct Types<'c>(HashMap<&'c str, Vec<Declaration<'c>>>);

impl<'c> Types<'c> {
    pub fn of(root: Node<'_>, code: &'c str) -> Self {
        let mut types = HashMap::<_, Vec<_>>::new();
        for node in descendants(root).filter(|node| node.kind().ends_with("declaration")) {
            let Some(declared) = node.field("type") else { continue };
            for declarator in node.children_by_field_name("declarator", &mut node.walk()) {
                let is_pointer = declarator.text(code).starts_with('*');
                let declaration = Declaration { at: node.start_byte(), base_type: declared.text(code), is_pointer };
                types.entry(plain_name(declarator, code)).or_default().push(declaration);
            }
        }
        Self(types)
    }

    /// The type of what a place holds, by the last declaration of its name.
    pub fn held_by(&self, place: Node<'_>, code: &'c str) -> Option<&'c str> {
        match place.kind() {
            "subscript_expression" | "pointer_expression" => self.held_by(place.field("argument")?, code),
            "call_expression" => {
                let pointer = place.field("function")?.field("arguments")?.named_child(0)?;
                Some(pointer.field("type")?.text(code))
            }
            _ => Some(self.declaration(place, code)?.base_type),
        }
    }

    /// Whether the name was last declared as a pointer, so that it is not itself of the type that it holds.
    pub fn is_pointer(&self, name: Node<'_>, code: &str) -> bool {
        self.declaration(name, code).is_some_and(|it| it.is_pointer)
    }

    fn declaration(&self, name: Node<'_>, code: &str) -> Option<&Declaration<'c>> {
        self.0.get(plain_name(name, code))?.iter().rfind(|it| it.at < name.start_byte())
    }

    /// Whether a place holds a plain number; `None` if the file does not say.
    pub fn is_number(&self, place: Node<'_>, code: &'c str) -> Option<bool> {
        let declared = self.held_by(place, code)?;
        let is_number = is_integer(declared) || matches!(declared, "float" | "double");
        (is_number || declared.len() > 1 && declared != "auto").then_some(is_number)
    }
}
