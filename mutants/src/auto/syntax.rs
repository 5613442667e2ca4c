//! Parsing, and questions about nodes that several operators ask.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use bstr::ByteSlice;
use regex::bytes::Regex;
use tree_sitter::{Node, ParseOptions, ParseState, Parser, Tree};

const LARGEST_FILE: usize = 4 << 20;
const PARSING_TIME: Duration = Duration::from_secs(30);

/// Literals are matched only so that nothing inside them is.
static NOISE: LazyLock<Regex> = LazyLock::new(|| {
    let literal = r#"R"\(.*?\)"|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])'"#;
    let noise = r"\A\xEF\xBB\xBF|//[^\n]*|/\*.*?\*/|#[ \t]*pragma(?:\\\r?\n|[^\n])*";
    let attribute = r"\b__(?:align|cluster_dims|maxnreg|block_size)__\s*\((?:[^()]|\([^()]*\))*\)";
    Regex::new(&format!("(?s-u){literal}|({noise}|{attribute})")).expect("a fixed pattern")
});

/// The text with spaces for comments, and for what the grammar does not expect everywhere that it may stand.
pub(crate) fn plain_code(text: &[u8]) -> Option<String> {
    let mut code = text.to_vec();
    for noise in NOISE.captures_iter(text).filter_map(|found| found.get(1)) {
        code[noise.range()].iter_mut().filter(|byte| !matches!(byte, b'\r' | b'\n')).for_each(|byte| *byte = b' ');
    }
    String::from_utf8(code).ok()
}

/// Whether the line may hold a pragma or an attribute, which [`plain_code`] blanks as it does a comment.
pub(crate) fn has_hint(line: &[u8]) -> bool {
    ["pragma", "__"].iter().any(|word| line.contains_str(word))
}

pub(crate) fn parse(code: &str) -> Option<Tree> {
    let (mut parser, start) = (Parser::new(), Instant::now());
    parser.set_language(&tree_sitter_cuda::LANGUAGE.into()).ok().filter(|()| code.len() <= LARGEST_FILE)?;
    let mut is_late = |_: &ParseState| start.elapsed() > PARSING_TIME;
    let options = ParseOptions::new().progress_callback(&mut is_late);
    parser.parse_with_options(&mut |at, _| code.as_bytes().get(at..).unwrap_or_default(), None, Some(options))
}

pub(crate) trait Syntax<'a>: Sized {
    fn text(self, code: &str) -> &str;
    fn field(self, name: &str) -> Option<Node<'a>>;
    fn parts(self) -> Vec<Node<'a>>;
    /// The token of a unary or binary operator, or of an assignment.
    fn operator(self) -> &'static str;
    /// Whether it is its parent's child of this name, in a parent of this kind.
    fn fills(self, parent: &str, name: &str) -> bool;
    fn ancestors(self) -> impl Iterator<Item = Node<'a>>;
    /// Whether it, or anything in it, passes the test.
    fn holds(self, test: impl Fn(Node<'a>) -> bool) -> bool;
}

impl<'a> Syntax<'a> for Node<'a> {
    fn text(self, code: &str) -> &str {
        &code[self.byte_range()]
    }

    fn field(self, name: &str) -> Option<Self> {
        self.child_by_field_name(name)
    }

    fn parts(self) -> Vec<Self> {
        self.named_children(&mut self.walk()).collect()
    }

    fn operator(self) -> &'static str {
        self.field("operator").map_or("", |token| token.kind())
    }

    fn fills(self, parent: &str, name: &str) -> bool {
        self.parent().is_some_and(|above| above.kind() == parent && above.field(name) == Some(self))
    }

    fn ancestors(self) -> impl Iterator<Item = Self> {
        std::iter::successors(self.parent(), Node::parent)
    }

    fn holds(self, test: impl Fn(Self) -> bool) -> bool {
        descendants(self).any(test)
    }
}

/// The node and all that is in it, in the order of the source.
pub(crate) fn descendants(node: Node<'_>) -> impl Iterator<Item = Node<'_>> {
    let mut pending = vec![node];
    std::iter::from_fn(move || {
        let next = pending.pop()?;
        pending.extend(next.parts().into_iter().rev());
        Some(next)
    })
}

/// The plain name in a declarator, or of what is called: no scope, object or template arguments.
pub(crate) fn plain_name<'c>(node: Node<'_>, code: &'c str) -> &'c str {
    plain_name_node(node).text(code)
}

pub(crate) fn plain_name_node(node: Node<'_>) -> Node<'_> {
    let inner = |node: &Node<'_>| node.kind().ends_with("declarator");
    let mut node = node;
    while let Some(next) = ["declarator", "name", "field"]
        .into_iter()
        .find_map(|name| node.field(name))
        .or_else(|| node.named_child(0).filter(|_| inner(&node)))
    {
        node = next;
    }
    node
}

/// What a call calls, and its arguments.
pub(crate) fn call<'a, 'c>(node: Node<'a>, code: &'c str) -> Option<(&'c str, Vec<Node<'a>>)> {
    let function = node.field("function").filter(|_| node.kind() == "call_expression")?;
    Some((plain_name(function, code), node.field("arguments")?.parts()))
}

/// Whether the expression is a statement, or one of a statement's comma-separated parts.
pub(crate) fn is_unused(node: Node<'_>) -> bool {
    node.ancestors()
        .find(|above| above.kind() != "comma_expression")
        .is_some_and(|it| it.kind() == "expression_statement")
}

/// Its text, in parentheses unless it binds as tightly as a call.
pub(super) fn operand(node: Node<'_>, code: &str) -> String {
    let loose = ["binary_expression", "conditional_expression", "assignment_expression", "comma_expression"];
    if loose.contains(&node.kind()) { format!("({})", node.text(code)) } else { node.text(code).to_owned() }
}

pub(super) fn is_ordering(node: Node<'_>) -> bool {
    node.kind() == "binary_expression" && matches!(node.operator(), "<" | "<=" | ">" | ">=")
}

/// Whether it lies in this part of a `for`: its initializer, condition or update.
pub(super) fn in_loop_header(node: Node<'_>, part: &str) -> bool {
    let mut within = std::iter::once(node).chain(node.ancestors()).take_while(|it| !it.kind().ends_with("statement"));
    within.any(|it| it.fills("for_statement", part))
}

/// Without the parentheses around it.
pub(super) fn bare(node: Node<'_>) -> Node<'_> {
    node.named_child(0).filter(|_| node.kind() == "parenthesized_expression").map_or(node, bare)
}

/// Those of a name in `snake_case` or `camelCase`, in lower case.
pub(crate) fn words(name: &str) -> Vec<String> {
    let spaced: String =
        name.chars().flat_map(|c| c.is_uppercase().then_some('_').into_iter().chain(c.to_lowercase())).collect();
    spaced.split('_').map(str::to_owned).collect()
}
