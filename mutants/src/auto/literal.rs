//! Constants: an integer moves by one, a mask loses or gains its lowest bit, and a float doubles.

use tree_sitter::Node;

use super::calls::is_shuffle_offset;
use super::fault::Fault;
use super::syntax::{Syntax, in_loop_header};

pub(super) fn mutate(node: Node<'_>, code: &str, faults: &mut Vec<Fault>) {
    match node.kind() {
        "number_literal" if !is_shuffle_offset(node, code) && !is_loop_limit(node) => {
            // A smaller step might never end its loop, and nothing divides by zero.
            let is_divisor = node.fills("binary_expression", "right")
                && node.parent().is_some_and(|parent| matches!(parent.operator(), "/" | "%"));
            let upwards = in_loop_header(node, "update") || is_divisor && node.text(code).starts_with('1');
            let operator = if in_loop_header(node, "initializer") { "loop-bound" } else { "constant" };
            faults.extend(changed(node.text(code), upwards).map(|new| Fault::new(operator, node, new)));
        }
        "true" | "false" => {
            let in_template = node.parent().is_some_and(|parent| parent.kind() == "template_argument_list");
            let operator = if in_template { "pin-template-argument" } else { "constant" };
            faults.push(Fault::new(operator, node, (node.kind() == "false").to_string()));
        }
        "preproc_def" => {
            let Some(value) = node.field("value") else { return };
            let old = value.text(code).trim_end();
            let range = value.start_byte()..value.start_byte() + old.len();
            faults.extend(changed(old, false).map(|new| Fault { range, ..Fault::new("constant", value, new) }));
        }
        _ => {}
    }
}

pub(crate) fn is_zero(node: Node<'_>, code: &str) -> bool {
    node.kind() == "number_literal" && is_zero_text(node.text(code))
}

fn is_zero_text(literal: &str) -> bool {
    literal.trim_end_matches(['f', 'F', 'u', 'U', 'l', 'L']).parse() == Ok(0.0)
}

/// The operators on comparisons already move it both ways.
fn is_loop_limit(node: Node<'_>) -> bool {
    node.parent().is_some_and(|parent| parent.fills("for_statement", "condition"))
}

/// A literal of the same type, or `None` if the text is not one that is understood.
pub(super) fn changed(literal: &str, upwards: bool) -> Option<String> {
    let magnitude = literal.trim_start_matches(['-', '+']);
    let (sign, lower) = (&literal[..literal.len() - magnitude.len()], magnitude.to_lowercase().replace('\'', ""));
    let is_one_number = lower.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '.' | '-' | '+'));
    if !is_one_number || !lower.starts_with(|c: char| c.is_ascii_digit() || c == '.') {
        return None;
    }
    let hex = lower.strip_prefix("0x");
    if lower.contains(if hex.is_some() { ['.', 'p'] } else { ['.', 'e'] }) {
        return Some(if is_zero_text(literal) { format!("(1 + {literal})") } else { format!("(2 * {literal})") });
    }
    let digits = hex.unwrap_or(&lower).trim_end_matches(['u', 'l']);
    let suffix = &magnitude[magnitude.trim_end_matches(['u', 'U', 'l', 'L']).len()..];
    if hex.is_some() {
        let flipped = u64::from_str_radix(digits, 16).ok()? ^ 1;
        return Some(format!("{sign}0x{flipped:0width$X}{suffix}", width = digits.len()));
    }
    let value: u64 = digits.parse().ok().filter(|_| digits == "0" || !digits.starts_with('0'))?;
    Some(format!("{sign}{}{suffix}", if upwards || value == 0 { value.checked_add(1)? } else { value - 1 }))
}

#[test]
fn a_changed_literal_keeps_its_type() {
    let old = ["0", "32u", "-1", "0x8FFFu", "1'000ull", "0.0f", "0x1p-31f", "1e-6"];
    let new = ["1", "31u", "-0", "0x8FFEu", "999ull", "(1 + 0.0f)", "(2 * 0x1p-31f)", "(2 * 1e-6)"];
    assert_eq!(old.map(|old| changed(old, false).unwrap()), new);
    assert_eq!(["017", "WIDTH", "4 * N", "12_km"].map(|old| changed(old, false)), [const { None }; 4]);
}
