//! Code that is not under test: text, `main`, tests, and the reference that a test in the same file compares with.

use tree_sitter::Node;

use super::syntax::{Syntax, call, descendants, plain_name, words};

const CHECKING: [&str; 11] =
    ["ref", "reference", "expected", "oracle", "golden", "check", "verify", "validate", "compare", "test", "tests"];
/// Beside a kernel and its test, these name the reference too.
const ON_THE_HOST: [&str; 2] = ["cpu", "host"];
const PRINTING: [&str; 5] = ["printf", "fprintf", "snprintf", "puts", "fputs"];

pub(super) const TEXT: &str = "it only builds or prints text";
pub(super) const TEST: &str = "it is a test, its reference or `main`; name it in `functions` to mutate it";

pub(super) struct Scaffolding {
    holds_tests: bool,
    holds_kernels: bool,
}

impl Scaffolding {
    pub fn of(root: Node<'_>, code: &str) -> Self {
        Self {
            holds_tests: descendants(root).any(|node| is_test(node, code)),
            holds_kernels: code.contains("__global__"),
        }
    }

    pub fn covers(&self, node: Node<'_>, code: &str) -> bool {
        let is_reference = || {
            let Some(body) = node.field("body").filter(|_| node.kind() == "function_definition") else { return false };
            let (signature, name) = (&code[node.start_byte()..body.start_byte()], plain_name(node, code));
            let is_on_host = self.holds_kernels && words(name).iter().any(|word| ON_THE_HOST.contains(&word.as_str()));
            is_checking(name) || is_on_host && !signature.contains("__global__") && !signature.contains("__device__")
        };
        self.holds_tests && (is_test(node, code) || is_reference())
    }
}

pub(crate) fn is_checking(name: &str) -> bool {
    words(name).iter().any(|word| CHECKING.contains(&word.as_str()))
}

/// The parser takes `TEST(a, b) { … }` for a function, and `TEST_CASE("a") { … }` for a call and a block.
fn is_test(node: Node<'_>, code: &str) -> bool {
    let is_macro =
        |text: &str| ["TEST", "TYPED_TEST", "TEMPLATE_TEST", "SCENARIO"].iter().any(|it| text.starts_with(it));
    match node.kind() {
        "function_definition" => plain_name(node, code) == "main" || is_macro(node.text(code)),
        "compound_statement" => node.prev_named_sibling().is_some_and(|before| is_macro(before.text(code))),
        _ => false,
    }
}

pub(super) fn is_text(node: Node<'_>, code: &str) -> bool {
    let joins = |it: Node<'_>| matches!(it.operator(), "+" | "+=" | "<<");
    let is_literal = |it: Node<'_>| it.kind().ends_with("string_literal") || it.kind() == "concatenated_string";
    let chain =
        std::iter::successors(Some(node).filter(|it| joins(*it)), |it| it.field("left").filter(|it| joins(*it)));
    let mut operands = chain.flat_map(|it| [it.field("left"), it.field("right")]).flatten();
    operands.any(|it| is_literal(it) || matches!(plain_name(it, code), "cout" | "cerr"))
        || call(node, code).is_some_and(|(name, _)| PRINTING.contains(&name))
}
