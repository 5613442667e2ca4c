//! Scaled and deleted stores, and dropped bounds guards.

use tree_sitter::Node;

use super::fault::Fault;
use super::literal::is_zero;
use super::syntax::{Syntax, call, is_ordering, is_unused, operand};
use super::types::Types;

/// Calls whose result cannot be multiplied, though their first argument can.
const CONVERSIONS: [&str; 5] = ["__float2half", "__float2bfloat16", "__floats2half2", "to_f16", "pack_f16x2"];

pub(super) fn mutate<'c>(node: Node<'_>, code: &'c str, types: &Types<'c>, faults: &mut Vec<Fault>) {
    match node.kind() {
        "assignment_expression" if is_unused(node) && node.field("left").is_some_and(is_memory) => {
            faults.push(Fault::dropped("delete-store", node, code));
            faults.extend(scaled(node, code, types));
        }
        "if_statement" if node.field("alternative").is_none() && !is_constexpr_if(node) => {
            let condition = node.field("condition").and_then(|clause| clause.field("value"));
            let leaves = node.field("consequence").is_some_and(only_leaves);
            faults.extend(condition.and_then(|condition| dropped_guard(condition, !leaves, code)));
        }
        "conditional_expression" => {
            let condition = node.field("condition").filter(|it| it.holds(|part| part.operator() == "<"));
            faults.extend(condition.and_then(|condition| dropped_guard(condition, true, code)));
        }
        _ => {}
    }
}

pub(super) fn is_constexpr_if(node: Node<'_>) -> bool {
    node.child(1).is_some_and(|token| token.kind() == "constexpr")
}

fn is_memory(place: Node<'_>) -> bool {
    match place.kind() {
        "subscript_expression" | "pointer_expression" => true,
        "field_expression" => place.operator() == "->" || place.field("argument").is_some_and(is_memory),
        _ => false,
    }
}

fn scaled<'c>(store: Node<'_>, code: &'c str, types: &Types<'c>) -> Option<Fault> {
    let mut value = store.field("right").filter(|it| it.kind() != "initializer_list" && !is_zero(*it, code))?;
    match call(value, code) {
        Some((name, arguments)) if CONVERSIONS.iter().any(|known| name.starts_with(known)) => {
            value = *arguments.first()?;
        }
        _ if types.is_number(store.field("left")?, code).unwrap_or(value.kind() == "binary_expression") => {}
        _ => return None,
    }
    Some(Fault::new("scale-store", value, format!("2 * {}", operand(value, code))).through("doubled"))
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
