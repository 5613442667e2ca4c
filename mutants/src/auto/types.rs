//! The types of a file's names, as far as its own declarations show them.

use std::collections::{HashMap, HashSet};

use tree_sitter::Node;

use super::syntax::{Syntax, bare, descendants, plain_name};

const INTEGERS: [&str; 7] = ["int", "unsigned", "unsigned int", "u32", "i32", "int32_t", "uint32_t"];
pub(super) const WIDE_INTEGERS: [&str; 9] =
    ["u64", "i64", "uint64_t", "int64_t", "size_t", "ptrdiff_t", "long", "long long", "unsigned long long"];

/// The name of a number's or a vector's type has one of these in it.
const NUMERIC: [&str; 14] =
    ["half", "float", "double", "f16", "f32", "fp", "int", "char", "short", "long", "vec", "scalar", "dtype", "auto"];

/// Of 32 or 64 bits.
pub(super) fn is_integer(declared: &str) -> bool {
    INTEGERS.contains(&declared) || WIDE_INTEGERS.contains(&declared)
}

struct Declaration<'c> {
    at: usize,
    base_type: &'c str,
    is_pointer: bool,
    /// It may be in use as a constant expression.
    is_constant: bool,
}

#[derive(Default)]
pub(super) struct Types<'c> {
    /// Each name's, in order.
    declarations: HashMap<&'c str, Vec<Declaration<'c>>>,
    /// Template parameters and aliases, which may stand for any type.
    open: HashSet<&'c str>,
}

impl<'c> Types<'c> {
    pub fn of(root: Node<'_>, code: &'c str) -> Self {
        let mut types = Self::default();
        for node in descendants(root).filter(|node| node.kind().ends_with("declaration")) {
            if node.kind().ends_with("type_parameter_declaration") || node.kind() == "alias_declaration" {
                types.open.extend(node.named_child(0).map(|name| name.text(code)));
            }
            let Some(declared) = node.field("type") else { continue };
            let is_parameter = node.parent().is_some_and(|above| above.kind() == "template_parameter_list");
            let is_constant = is_parameter || types.declares_constant(node, code);
            for declarator in node.children_by_field_name("declarator", &mut node.walk()) {
                let is_pointer = declarator.text(code).starts_with('*');
                let declaration =
                    Declaration { at: node.start_byte(), base_type: declared.text(code), is_pointer, is_constant };
                types.declarations.entry(plain_name(declarator, code)).or_default().push(declaration);
            }
        }
        types
    }

    /// Whether it is `constexpr`, or a `const` in whose value nothing is a variable.
    pub fn declares_constant(&self, declaration: Node<'_>, code: &str) -> bool {
        let says = |word: &str| declaration.children(&mut declaration.walk()).any(|child| child.text(code) == word);
        let is_variable = |it: Node<'_>| {
            it.kind() == "identifier"
                && self.declaration(it, code).map_or(it.text(code).contains(char::is_lowercase), |it| !it.is_constant)
        };
        let values = declaration.parts().into_iter().filter_map(|part| part.field("value"));
        says("constexpr") || says("const") && { values }.any(|value| !value.holds(is_variable))
    }

    /// The type of what a place holds, by the last declaration of its name.
    pub fn held_by(&self, place: Node<'_>, code: &'c str) -> Option<&'c str> {
        match place.kind() {
            "subscript_expression" | "pointer_expression" | "update_expression" => {
                self.held_by(bare(place.field("argument")?), code)
            }
            "cast_expression" => Some(place.field("type")?.field("type")?.text(code)),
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

    pub fn is_address(&self, value: Node<'_>, code: &str) -> bool {
        let value = bare(value);
        match value.kind() {
            "pointer_expression" => value.operator() == "&",
            "cast_expression" => value.field("type").is_some_and(|it| it.text(code).ends_with('*')),
            "binary_expression" => value.field("left").is_some_and(|left| self.is_address(left, code)),
            kind => kind == "identifier" && self.is_pointer(value, code),
        }
    }

    pub fn may_hold_numbers(&self, declared: &str) -> bool {
        self.open.contains(declared)
            || is_integer(declared)
            || NUMERIC.iter().any(|it| declared.to_lowercase().contains(it))
    }

    fn declaration(&self, name: Node<'_>, code: &str) -> Option<&Declaration<'c>> {
        self.declarations.get(plain_name(name, code))?.iter().rfind(|it| it.at < name.start_byte())
    }

    /// Whether a place holds a plain number; `None` if the file does not say.
    pub fn is_number(&self, place: Node<'_>, code: &'c str) -> Option<bool> {
        let declared = self.held_by(place, code)?;
        let is_number = is_integer(declared) || matches!(declared, "float" | "double");
        (is_number || declared.len() > 1 && declared != "auto").then_some(is_number)
    }
}
