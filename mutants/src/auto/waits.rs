//! A wait that comes too late, as when a load is hoisted above it.

use tree_sitter::Node;

use super::calls::synchronizing;
use super::fault::{Fault, Hook, ID, Switch};
use super::syntax::{Syntax, call};

pub(super) fn mutate(node: Node<'_>, code: &str, faults: &mut Vec<Fault>) {
    faults.extend(late_wait(node, code));
}

/// Moves a wait below the first later statement that touches memory.
fn late_wait(wait: Node<'_>, code: &str) -> Option<Fault> {
    called(wait, code).filter(|name| name.contains("wait"))?;
    wait.parent().filter(|block| block.kind() == "compound_statement")?;
    let can_be_passed = |it: &Node<'_>| {
        let leaves = ["return_statement", "break_statement", "continue_statement"].contains(&it.kind());
        !leaves && !it.kind().starts_with("preproc") && !it.has_error()
    };
    let later = std::iter::successors(wait.next_named_sibling(), Node::next_named_sibling);
    let last = later.take_while(can_be_passed).find(|statement| touches_memory(*statement, code))?;
    let (range, text) = (wait.start_byte()..last.end_byte(), wait.text(code).replace(['\r', '\n'], " "));
    let (before, after) = (format!("if (!lab::on({ID})) "), format!(" if (lab::on({ID})) {text}"));
    Some(Fault {
        operator: "late-wait",
        new: format!("{}\n{text}", code[wait.end_byte()..range.end].trim_start()),
        hook: Hook::Switch(Switch { range: range.clone(), before, middle: None, after }),
        range,
        effect: Some("waits last instead of first"),
        prelude: "",
    })
}

/// What a statement that is nothing but a call calls.
fn called<'c>(statement: Node<'_>, code: &'c str) -> Option<&'c str> {
    Some(call(statement.named_child(0).filter(|_| statement.kind() == "expression_statement")?, code)?.0)
}

/// A reference is bound without a read, and a call whose value is unused is made for its effect.
fn touches_memory(statement: Node<'_>, code: &str) -> bool {
    let is_access = |it: Node<'_>| {
        it.kind() == "subscript_expression"
            || matches!((it.kind(), it.operator()), ("pointer_expression", "*") | ("field_expression", "->"))
            || called(it, code).is_some_and(|name| synchronizing(name).is_none())
    };
    let binds_reference =
        statement.field("declarator").is_some_and(|it| it.holds(|part| part.kind() == "reference_declarator"));
    !binds_reference && statement.holds(is_access)
}
