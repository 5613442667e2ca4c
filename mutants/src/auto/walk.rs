//! Visits every node that may be mutated, knowing its function and whether it must be constant.

use std::ops::Range;

use tree_sitter::Node;

use super::fault::{Fault, Hook};
use super::fingerprint::Definition;
use super::hints::Hints;
use super::scaffolding::{self, Scaffolding};
use super::stores::{self, Helpers};
use super::syntax::{Syntax, plain_name};
use super::types::Types;
use super::{Unreadable, calls, expressions, intrinsics, literal, precision, sizes, statements, templates, waits};

/// A change in these either does not compile or means nothing.
const LEFT_ALONE: [&str; 17] = [
    "alias_declaration",
    "alignas_qualifier",
    "attribute_declaration",
    "attribute_specifier",
    "bitfield_clause",
    "decltype",
    "enum_specifier",
    "gnu_asm_expression",
    "launch_bounds",
    "parameter_list",
    "requires_clause",
    "sizeof_expression",
    "static_assert_declaration",
    "template_parameter_list",
    "template_type",
    "type_definition",
    "array_declarator",
];
/// What a mutant is named after, where it stands outside any function's body.
const OWNERS: [&str; 4] = ["function_definition", "declaration", "field_declaration", "preproc_def"];
/// Asking a node for its parent takes time in proportion to its depth.
pub(super) const DEEPEST: usize = 200;

pub(super) struct Found<'c> {
    pub fault: Fault,
    /// The function or constant that holds it.
    pub owner: &'c str,
    /// The whole expression around it.
    pub unit: Range<usize>,
    pub line: usize,
    /// As in [`Place`].
    pub function: Range<usize>,
    pub region: usize,
    pub statement: Option<usize>,
}

#[derive(Default)]
pub(super) struct Walked<'c> {
    pub found: Vec<Found<'c>>,
    pub unreadable: Vec<Unreadable>,
    pub functions: Vec<&'c str>,
    pub definitions: Vec<Definition<'c>>,
}

#[derive(Clone, Copy, Default)]
struct Place<'c> {
    owner: &'c str,
    /// Inside a function that runs, rather than one that the compiler may evaluate.
    running: bool,
    constant: bool,
    in_block: bool,
    /// The start and the end of the function.
    function: (usize, usize),
    /// The start of the innermost code that the compiler keeps or drops as a whole.
    region: usize,
    /// Where a statement can go that runs just before the innermost one.
    statement: Option<usize>,
    depth: usize,
}

pub(super) fn walk<'c>(root: Node<'_>, code: &'c str, helpers: &Helpers, spares_tests: bool) -> Walked<'c> {
    let (mut walked, types, hints) = (Walked::default(), Types::of(root, code), Hints::of(root, code));
    let scaffolding = spares_tests.then(|| Scaffolding::of(root, code));
    let top = Place::default();
    let mut pending = vec![(root, top)];
    while let Some((node, mut place)) = pending.pop() {
        let hint = || hints.covers(node, code).then_some("it only prefetches, which changes no result");
        if let Some(why) = obstacle(node, place, code).or_else(hint) {
            walked.skip(node, why, code);
            continue;
        }
        if LEFT_ALONE.contains(&node.kind()) {
            continue;
        }
        place.enter(node, code, &types);
        if node.kind() == "function_definition" {
            walked.functions.push(place.owner);
        }
        if OWNERS.contains(&node.kind()) && !place.in_block {
            walked.definitions.push((place.owner, node.text(code)));
        }
        if scaffolding.as_ref().is_some_and(|it| it.covers(node, code)) {
            walked.skip(node, scaffolding::TEST, code);
            continue;
        }
        let mut faults = Vec::new();
        literal::mutate(node, code, &mut faults);
        expressions::mutate(node, code, &mut faults);
        // Its switch that drops a call must enclose those that give the call another value.
        if let Err(why) = stores::mutate(node, code, &types, helpers, &mut faults) {
            walked.skip(node, why, code);
        }
        calls::mutate(node, code, &mut faults);
        intrinsics::mutate(node, code, &mut faults);
        statements::mutate(node, code, &mut faults);
        precision::mutate(node, code, &types, &mut faults);
        sizes::mutate(node, code, &types, &mut faults);
        waits::mutate(node, code, &mut faults);
        templates::mutate(node, root, code, &mut faults);
        walked.found.extend(faults.into_iter().map(|fault| place.found(node, fault)));
        let children = node.parts().into_iter().rev();
        pending.extend(children.filter_map(|child| Some((child, place.of_child(node, child)?))));
    }
    walked
}

fn obstacle(node: Node<'_>, place: Place<'_>, code: &str) -> Option<&'static str> {
    let is_simple = matches!(
        node.kind(),
        "expression_statement" | "declaration" | "field_declaration" | "return_statement" | "condition_clause"
    );
    let is_macro = node.kind() == "preproc_function_def"
        || node.kind() == "preproc_def"
            && node.field("value").is_some_and(|it| it.text(code).contains([';', '+', '*', '/']));
    if node.is_error() || node.has_error() && (is_simple || node.kind().ends_with("expression")) {
        Some("the parser cannot read it")
    } else if is_macro {
        Some("it is the body of a macro")
    } else if scaffolding::is_text(node, code) {
        Some(scaffolding::TEXT)
    } else if stores::is_in_assembly(node, code) {
        Some("a store that is not doubled, since it is inline assembly")
    } else {
        (place.depth > DEEPEST).then_some("it is nested too deeply")
    }
}

impl Walked<'_> {
    pub fn skip(&mut self, node: Node<'_>, why: &'static str, code: &str) {
        let line = node.start_position().row + 1;
        let end_line = line + node.text(code).trim_end().matches('\n').count();
        match self.unreadable.last_mut() {
            Some(last) if last.why == why && last.end_line + 1 >= line => last.end_line = end_line.max(last.end_line),
            _ => self.unreadable.push(Unreadable { line, end_line, why }),
        }
    }
}

impl<'c> Place<'c> {
    fn enter(&mut self, node: Node<'_>, code: &'c str, types: &Types<'c>) {
        let says = |word: &str| node.children(&mut node.walk()).any(|child| child.text(code) == word);
        let name = |field| node.field(field).map_or("", |it| plain_name(it, code));
        match node.kind() {
            "function_definition" => {
                let running = !says("constexpr") && !says("consteval");
                let (owner, function, region) =
                    (name("declarator"), (node.start_byte(), node.end_byte()), node.start_byte());
                *self = Self { owner, running, function, region, depth: self.depth, ..Self::default() };
            }
            "lambda_expression" => self.region = node.start_byte(),
            "preproc_def" if !self.in_block => self.owner = name("name"),
            "declaration" | "field_declaration" => {
                if !self.in_block {
                    self.owner = name("declarator");
                }
                self.constant |= says("static") || types.declares_constant(node, code);
            }
            "template_argument_list" => self.constant = true,
            _ => {}
        }
    }

    /// `None` for a child that is not to be visited.
    fn of_child(mut self, node: Node<'_>, child: Node<'_>) -> Option<Self> {
        let is = |field| node.field(field) == Some(child);
        self.depth += 1;
        let is_conditional = node.kind().starts_with("preproc_if") || node.kind().starts_with("preproc_el");
        if is_conditional {
            self.region = node.start_byte();
        } else if node.kind() == "if_statement" && !is("condition") && statements::is_constexpr_if(node) {
            self.region = child.start_byte();
        }
        if is_statement(child) && (is_conditional || matches!(node.kind(), "compound_statement" | "case_statement")) {
            self.statement = Some(before(child));
        }
        match node.kind() {
            "preproc_if" | "preproc_elif" | "case_statement" if is("condition") || is("value") => return None,
            "if_statement" if is("condition") => self.constant |= statements::is_constexpr_if(node),
            "compound_statement" if !child.kind().starts_with("preproc") && child.kind() != "case_statement" => {
                self.in_block = true;
            }
            _ => {}
        }
        Some(self)
    }

    fn found(self, node: Node<'_>, mut fault: Fault) -> Found<'c> {
        if !self.running || node.kind() == "preproc_def" {
            fault.hook = Hook::None;
        } else if self.constant || matches!(fault.hook, Hook::None) {
            fault.hook = self.statement.map_or(Hook::None, Hook::Mark);
        }
        let unit = unit(node).unwrap_or(fault.range.clone());
        let Self { owner, function: (start, end), region, statement, .. } = self;
        Found { fault, owner, unit, line: node.start_position().row + 1, function: start..end, region, statement }
    }
}

/// The whole expression or declaration that a node is part of; in a loop's header, all of that.
fn unit(node: Node<'_>) -> Option<Range<usize>> {
    let is_part = |it: &Node<'_>| {
        let is_outside = ["statement", "definition", "declaration_list"].iter().any(|end| it.kind().ends_with(end));
        !is_outside && !it.kind().starts_with("preproc") && it.parent().is_some()
    };
    let whole = std::iter::once(node).chain(node.ancestors()).take_while(is_part).last()?;
    match whole.parent().filter(|above| above.kind() == "for_statement").and_then(|it| Some((it, it.field("body")?))) {
        Some((header, body)) if body != whole => Some(header.start_byte()..body.start_byte()),
        _ => Some(whole.byte_range()),
    }
}

/// Just after what comes before the statement, since a pragma belongs to the statement that follows it.
fn before(statement: Node<'_>) -> usize {
    let previous = statement.prev_sibling().filter(|it| matches!(it.kind(), "{" | ":") || is_statement(*it));
    previous.map_or(statement.start_byte(), |it| it.end_byte())
}

fn is_statement(node: Node<'_>) -> bool {
    node.kind().ends_with("_statement") && node.kind() != "case_statement"
        || matches!(node.kind(), "declaration" | "for_range_loop")
}
