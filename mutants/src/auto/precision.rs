//! Values kept in too few bits: floats, running sums, and 64-bit offsets.

use tree_sitter::Node;

use super::fault::{Fault, ID};
use super::syntax::{Syntax, call, in_loop_header, is_unused};
use super::types::{Types, WIDE_INTEGERS};

/// One more rounding to fp16 is a harmless rewrite, so floats are cut to bf16. It needs no header.
const TO_BF16: &str =
    "[](float wide) { union { float value; unsigned bits; } cut{wide}; cut.bits &= 0xffff0000u; return cut.value; }";
/// Rounds to eleven bits. The first product overflows where fp16 would.
const ROUND_TO_FP16: &str = "[](float& wide) { union { float value; unsigned bits; } cut{wide}; \
     cut.bits = (cut.bits + 0xfffu + (cut.bits >> 13 & 1u)) & ~0x1fffu; wide = cut.value * 0x1p112f * 0x1p-112f; }";
/// How the names of functions that add begin, without any underscores.
const ADDITIONS: [&str; 3] = ["fma", "add", "fadd"];

pub(super) fn mutate<'c>(node: Node<'_>, code: &'c str, types: &Types<'c>, faults: &mut Vec<Fault>) {
    match node.kind() {
        "binary_expression" => {
            let Some(wide) = widened_product(node, code) else { return };
            let signed = format!("static_cast<{wide}>(static_cast<int>({}))", node.text(code));
            let signed = Fault::new("signed-product", node, signed).through(&format!("cut_to<int, {wide}>"));
            faults.extend([narrowed_integer(node, wide, code), signed.saying("is computed as a signed 32-bit number")]);
        }
        "init_declarator" => faults.extend(narrowed_variable(node, code)),
        "assignment_expression" | "call_expression" if is_unused(node) => {
            faults.extend(narrowed_sum(node, code, types))
        }
        _ => {}
    }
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

/// The type of a product like `u64(row) * pitch`, whose cast could be forgotten.
fn widened_product<'c>(node: Node<'_>, code: &'c str) -> Option<&'c str> {
    let mut sides = [node.field("left")?, node.field("right")?].into_iter();
    sides.find_map(|side| widening(side, code)).filter(|_| node.operator() == "*")
}

fn narrowed_integer(value: Node<'_>, wide: &str, code: &str) -> Fault {
    let new = format!("static_cast<{wide}>(static_cast<unsigned>({}))", value.text(code));
    Fault::new("narrow-integer", value, new).through(&format!("cut_to<unsigned, {wide}>")).saying("is cut to 32 bits")
}

/// A variable's type and first value, unless that is a plain name or number, or starts a loop.
pub(super) fn computed_variable<'a, 'c>(declarator: Node<'a>, code: &'c str) -> Option<(&'c str, Node<'a>)> {
    let is_computed = |it: &Node<'_>| it.kind().ends_with("expression") && !in_loop_header(declarator, "initializer");
    let value = declarator.field("value").filter(is_computed)?;
    declarator.field("declarator").filter(|name| name.kind() == "identifier")?;
    Some((declarator.parent()?.field("type")?.text(code), value))
}

fn narrowed_variable(node: Node<'_>, code: &str) -> Option<Fault> {
    match computed_variable(node, code)? {
        ("float", value) => {
            let fault = Fault::new("narrow-float", value, format!("{TO_BF16}({})", value.text(code)));
            let is_constant = node.parent()?.parts().iter().any(|part| part.text(code) == "constexpr");
            (!is_constant).then(|| fault.through("cut_to_bf16").saying("is cut to bf16"))
        }
        (wide, value) if WIDE_INTEGERS.contains(&wide) && widened_product(value, code).is_none() => {
            Some(narrowed_integer(value, wide, code))
        }
        _ => None,
    }
}

/// Rounds the sum after each step: `sum += x`, `sum = fmaf(a, b, sum)`, or `mma(sums, a, b)`.
fn narrowed_sum<'c>(step: Node<'_>, code: &'c str, types: &Types<'c>) -> Option<Fault> {
    let sum = match call(step, code) {
        Some((name, arguments)) => *arguments.first().filter(|_| name.starts_with("mma"))?,
        None => step.field("left").filter(|sum| adds_to(*sum, step, code))?,
    };
    let rounding = match types.held_by(sum, code)? {
        _ if sum.holds(|part| part.kind() == "update_expression") => return None,
        "float" if step.kind() == "call_expression" => {
            format!("[](auto& all) {{ for (float& one : all) ({ROUND_TO_FP16})(one); }}")
        }
        _ if types.is_pointer(sum, code) => return None,
        "float" => ROUND_TO_FP16.to_owned(),
        "float4" => {
            format!("[](float4& all) {{ auto cut = {ROUND_TO_FP16}; cut(all.x), cut(all.y), cut(all.z), cut(all.w); }}")
        }
        _ => return None,
    };
    let rounded = format!("{rounding}({})", sum.text(code).replace(['\r', '\n'], " "));
    let fault = Fault::new("narrow-sum", step, format!("(void({}), {rounded})", step.text(code)));
    let fault = fault.switched("(void(".to_owned(), &format!("), lab::on({ID}) ? {rounded} : void())"));
    Some(fault.saying("keeps its sum in fp16"))
}

fn adds_to(sum: Node<'_>, assignment: Node<'_>, code: &str) -> bool {
    let Some(value) = assignment.field("right") else { return false };
    let terms = match call(value, code) {
        Some((name, arguments))
            if ADDITIONS.iter().any(|it| name.trim_start_matches('_').starts_with(it)) && !name.contains("max") =>
        {
            arguments
        }
        None if value.kind() == "binary_expression" && value.operator() == "+" => value.parts(),
        _ => Vec::new(),
    };
    assignment.operator() == "+="
        || assignment.operator() == "=" && terms.iter().any(|term| term.text(code) == sum.text(code))
}
