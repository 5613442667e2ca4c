//! Arithmetic, comparison, bit and logical operators; loop bounds; thread and block indices.

use tree_sitter::Node;

use super::fault::{Fault, ID};
use super::literal::is_zero;
use super::syntax::{Syntax, bare, is_ordering, is_unused, operand};

pub(super) fn mutate(node: Node<'_>, code: &str, faults: &mut Vec<Fault>) {
    match node.kind() {
        "binary_expression" => faults.extend([binary(node, code), early_end(node, code)].into_iter().flatten()),
        "assignment_expression" => faults.extend(compound(node, code)),
        "unary_expression" => faults.extend(unary(node, code)),
        "field_expression" => built_in_index(node, code, faults),
        _ => {}
    }
}

/// The operator's name, and the token that takes this one's place.
pub(super) fn replacement(token: &str) -> Option<(&'static str, &'static str)> {
    Some(match token {
        "+" => ("arithmetic", "-"),
        "-" | "*" => ("arithmetic", "+"),
        "/" => ("arithmetic", "*"),
        "%" => ("arithmetic", "/"),
        "<" => ("comparison", "<="),
        "<=" => ("comparison", "<"),
        ">" => ("comparison", ">="),
        ">=" => ("comparison", ">"),
        "==" => ("comparison", "!="),
        "!=" => ("comparison", "=="),
        "&" | "^" => ("bitwise", "|"),
        "|" => ("bitwise", "&"),
        "<<" => ("bitwise", ">>"),
        ">>" => ("bitwise", "<<"),
        "&&" => ("logical", "||"),
        "||" => ("logical", "&&"),
        _ => return None,
    })
}

fn binary(node: Node<'_>, code: &str) -> Option<Fault> {
    let (left, token, right) = (node.field("left")?, node.field("operator")?, node.field("right")?);
    let old = token.kind();
    let decides_clamp = |it: Node<'_>| it.field("condition").map(bare) == Some(node) && clamp(it, code).is_some();
    let (operator, new) = match replacement(old)? {
        // Compilers warn that an unsigned number is never below zero.
        _ if old == ">" && is_zero(right, code) => ("comparison", "<="),
        _ if old == "<=" && is_zero(right, code) => ("comparison", ">"),
        _ if node.ancestors().take(2).any(decides_clamp) => return None,
        found => found,
    };
    let text = if matches!(old, "*" | "&" | "|" | "^" | "&&" | "||") {
        // The new token binds differently.
        let text = format!("{} {new} {}", operand(left, code), operand(right, code));
        if node.parent()?.kind() == "binary_expression" { format!("({text})") } else { text }
    } else {
        format!("{} {new} {}", left.text(code), right.text(code))
    };
    let is_bound = is_ordering(node) && node.fills("for_statement", "condition");
    let fault = Fault::new(if is_bound { "loop-bound" } else { operator }, node, text);
    Some(if operator == "logical" {
        let is_or = format!("{}lab::on({ID})", if old == "||" { "!" } else { "" });
        fault.switched("(bool(".to_owned(), &format!(") : {is_or})")).parted_at(token, format!(") != {is_or} ? bool("))
    } else {
        let function = if operator == "comparison" { "compare" } else { "compute" };
        let before = format!("(lab::{function}<lab::{}, lab::{}>({ID}, ", functor(old), functor(new));
        fault.switched(before, "))").parted_at(token, ",".to_owned())
    })
}

/// `None` unless a conditional yields the two values that it compares, as `x > top ? top : x` does; then whether it
/// yields the left one when the condition holds. Where they are equal, it cannot matter which. The branch for one of them
/// may clamp that value again.
pub(super) fn clamp(conditional: Node<'_>, code: &str) -> Option<bool> {
    let condition = Some(bare(conditional.field("condition")?)).filter(|it| is_ordering(*it))?;
    let (left, right) = (condition.field("left")?, condition.field("right")?);
    let (then, otherwise) = (conditional.field("consequence")?, conditional.field("alternative")?);
    let gives = |branch: Node<'_>, value: Node<'_>| {
        let inner = bare(branch).field("condition").filter(|_| clamp(bare(branch), code).is_some());
        bare(inner.and_then(|it| bare(it).field("left")).unwrap_or(branch)).text(code) == bare(value).text(code)
    };
    let keeps_left = gives(then, left) && gives(otherwise, right);
    (keeps_left || gives(then, right) && gives(otherwise, left)).then_some(keeps_left)
}

/// The type in `switches.h` that stands for an operator.
fn functor(token: &str) -> &'static str {
    match token {
        "+" => "Add",
        "-" => "Subtract",
        "*" => "Multiply",
        "/" => "Divide",
        "%" => "Remainder",
        "&" => "And",
        "|" => "Or",
        "^" => "Xor",
        "<<" => "Left",
        ">>" => "Right",
        "<" => "Less",
        "<=" => "AtMost",
        ">" => "Greater",
        ">=" => "AtLeast",
        "==" => "Equal",
        _ => "Unequal",
    }
}

/// `i < n` becomes `i + step < n`, so that the last round is left out.
fn early_end(node: Node<'_>, code: &str) -> Option<Fault> {
    let is_bound = node.fills("for_statement", "condition") && matches!(node.operator(), "<" | "<=");
    let (counter, update) = (node.field("left").filter(|_| is_bound)?, node.parent()?.field("update")?);
    let (stepped, step) = match update.operator() {
        "++" => (update.field("argument")?, "1".to_owned()),
        "+=" => (update.field("left")?, operand(update.field("right")?, code)),
        _ => return None,
    };
    let name = counter.text(code);
    // The cast keeps a signed counter signed when its step is not.
    let new = if step == "1" { format!("{name} + 1") } else { format!("decltype(+{name})({name} + {step})") };
    (stepped.text(code) == name).then(|| Fault::new("loop-bound", counter, new).saying("stops a round early"))
}

fn compound(node: Node<'_>, code: &str) -> Option<Fault> {
    let (operator, new) = replacement(node.operator().strip_suffix('=').filter(|_| is_unused(node))?)?;
    let (left, right) = (node.field("left")?.text(code), node.field("right")?.text(code));
    Some(Fault::unused(operator, node, format!("{left} {new}= {right}")))
}

fn unary(node: Node<'_>, code: &str) -> Option<Fault> {
    let argument = node.field("argument")?.text(code);
    let (operator, new) = match node.operator() {
        "-" => ("arithmetic", format!("(+{argument})")),
        "~" => ("bitwise", format!("(+{argument})")),
        "!" => ("logical", format!("bool({argument})")),
        _ => return None,
    };
    Some(Fault::new(operator, node, new))
}

fn built_in_index(node: Node<'_>, code: &str, faults: &mut Vec<Fault>) {
    let part = |name| node.field(name).map_or("", |it| it.text(code));
    let (variable, old) = (part("argument"), node.text(code));
    let other_axis = format!("{variable}.{}", if part("field") == "x" { "y" } else { "x" });
    let changes = match variable {
        // One more would be rounded away.
        "blockDim" | "gridDim"
            if node.fills("binary_expression", "left") && node.parent().is_some_and(|it| it.operator() == "/") =>
        {
            vec![format!("({old} * 2)")]
        }
        "threadIdx" | "blockDim" | "gridDim" => vec![format!("({old} + 1)")],
        "blockIdx" => vec![format!("({old} / 2)"), other_axis],
        _ => return,
    };
    faults.extend(changes.into_iter().map(|new| Fault::new("index", node, new)));
}
