//! Arithmetic, comparison, bit and logical operators; loop bounds; thread and block indices; narrowed values.

use tree_sitter::Node;

use super::fault::{Fault, ID};
use super::literal::is_zero;
use super::syntax::{Syntax, call, in_loop_header, is_ordering, is_unused, operand};

const WIDE_INTEGERS: [&str; 9] =
    ["u64", "i64", "uint64_t", "int64_t", "size_t", "ptrdiff_t", "long", "long long", "unsigned long long"];
/// One more rounding to fp16 is a harmless rewrite, so floats are cut to bf16. It needs no header.
const TO_BF16: &str =
    "[](float wide) { union { float value; unsigned bits; } cut{wide}; cut.bits &= 0xffff0000u; return cut.value; }";

pub(super) fn mutate(node: Node<'_>, code: &str, faults: &mut Vec<Fault>) {
    match node.kind() {
        "binary_expression" => {
            faults.extend(
                [binary(node, code), early_end(node, code), narrowed_product(node, code)].into_iter().flatten(),
            );
        }
        "assignment_expression" => faults.extend(compound(node, code)),
        "unary_expression" => faults.extend(unary(node, code)),
        "field_expression" => built_in_index(node, code, faults),
        "init_declarator" => faults.extend(narrowed_variable(node, code)),
        _ => {}
    }
}

/// The operator's name, and the token that takes this one's place.
fn replacement(token: &str) -> Option<(&'static str, &'static str)> {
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
    let (operator, new) = match replacement(old)? {
        // Compilers warn that an unsigned number is never below zero.
        _ if old == ">" && is_zero(right, code) => ("comparison", "<="),
        _ if old == "<=" && is_zero(right, code) => ("comparison", ">"),
        _ if old == "<<" && is_stream(node, code) => return None,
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
        let before = format!("lab::{function}({ID}, LAB_OPERATOR({old}), LAB_OPERATOR({new}), ");
        fault.switched(before, ")").parted_at(token, ",".to_owned())
    })
}

fn is_stream(node: Node<'_>, code: &str) -> bool {
    node.holds(|it| it.kind() == "string_literal" || matches!(it.text(code), "cout" | "cerr" | "endl"))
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
        "threadIdx" | "blockDim" | "gridDim" => vec![format!("({old} + 1)")],
        "blockIdx" => vec![format!("({old} / 2)"), other_axis],
        _ => return,
    };
    faults.extend(changes.into_iter().map(|new| Fault::new("index", node, new)));
}

/// The type, if the expression is a cast to 64 bits.
fn widening<'c>(node: Node<'_>, code: &'c str) -> Option<&'c str> {
    let target = match call(node, code) {
        Some(("static_cast", _)) => node.field("function")?.field("arguments")?.named_child(0)?.text(code),
        Some((name, _)) => name,
        None => node.field("type").filter(|_| node.kind() == "cast_expression")?.text(code),
    };
    WIDE_INTEGERS.contains(&target.trim_start_matches("std::")).then_some(target)
}

/// As if the cast in `u64(row) * pitch` had been forgotten.
fn narrowed_product(node: Node<'_>, code: &str) -> Option<Fault> {
    let mut sides = [node.field("left")?, node.field("right")?].into_iter();
    let wide = sides.find_map(|side| widening(side, code)).filter(|_| node.operator() == "*")?;
    Some(narrowed_integer(node, wide, code))
}

fn narrowed_integer(value: Node<'_>, wide: &str, code: &str) -> Fault {
    let new = format!("static_cast<{wide}>(static_cast<unsigned>({}))", value.text(code));
    Fault::new("narrow-integer", value, new).through(&format!("cut_to_32_bits<{wide}>")).saying("is cut to 32 bits")
}

fn narrowed_variable(node: Node<'_>, code: &str) -> Option<Fault> {
    let is_computed = |value: &Node<'_>| value.kind().ends_with("expression") && !in_loop_header(node, "initializer");
    let value = node.field("value").filter(is_computed)?;
    node.field("declarator").filter(|declarator| declarator.kind() == "identifier")?;
    match node.parent()?.field("type")?.text(code) {
        "float" => {
            let fault = Fault::new("narrow-float", value, format!("{TO_BF16}({})", value.text(code)));
            let is_constant = node.parent()?.parts().iter().any(|part| part.text(code) == "constexpr");
            (!is_constant).then(|| fault.through("cut_to_bf16").saying("is cut to bf16"))
        }
        wide if WIDE_INTEGERS.contains(&wide) && narrowed_product(value, code).is_none() => {
            Some(narrowed_integer(value, wide, code))
        }
        _ => None,
    }
}
