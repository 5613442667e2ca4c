//! Dropped bounds guards and clamps.

use tree_sitter::Node;

use super::expressions::clamp;
use super::fault::Fault;
use super::syntax::{Syntax, bare, is_ordering};

pub(super) fn mutate(node: Node<'_>, code: &str, faults: &mut Vec<Fault>) {
    match node.kind() {
        "if_statement" if node.field("alternative").is_none() && !is_constexpr_if(node) => {
            let condition = node.field("condition").and_then(|clause| clause.field("value"));
            let leaves = node.field("consequence").is_some_and(only_leaves);
            faults.extend(condition.and_then(|condition| dropped_guard(condition, !leaves, code)));
        }
        "conditional_expression" => {
            let condition = node.field("condition").filter(|it| it.holds(|part| part.operator() == "<"));
            faults.extend(condition.and_then(|condition| dropped_guard(condition, true, code)));
            faults.extend(dropped_clamp(node, code).filter(|new| faults.last().is_none_or(|last| last.new != new.new)));
        }
        _ => {}
    }
}

pub(super) fn is_constexpr_if(node: Node<'_>) -> bool {
    node.child(1).is_some_and(|token| token.kind() == "constexpr")
}

/// The value is on the left of the comparison, unless a literal or a constant stands there.
fn dropped_clamp(conditional: Node<'_>, code: &str) -> Option<Fault> {
    let (keeps_left, condition) = (clamp(conditional, code)?, conditional.field("condition")?);
    let is_variable = |it: Node<'_>| it.kind() == "identifier" && it.text(code).contains(char::is_lowercase);
    let always = keeps_left == bare(condition).field("left")?.holds(is_variable);
    Some(dropped_guard(condition, always, code)?.saying("no longer clamps"))
}

fn only_leaves(statement: Node<'_>) -> bool {
    match statement.kind() {
        "return_statement" | "continue_statement" | "break_statement" => true,
        "compound_statement" => statement.named_child(0).is_some_and(only_leaves),
        _ => false,
    }
}

/// The condition is still evaluated, and then comes out as `always`.
fn dropped_guard(condition: Node<'_>, always: bool, code: &str) -> Option<Fault> {
    let fault = Fault::new("drop-guard", condition, format!("(void({}), {always})", condition.text(code)));
    let fault = fault.through(&format!("forced<{always}>")).saying(if always { "always holds" } else { "never holds" });
    (condition.kind().ends_with("expression") && condition.holds(is_ordering)).then_some(fault)
}
