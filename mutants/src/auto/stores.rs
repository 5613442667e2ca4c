//! Stores, doubled and deleted: by assignment, by CUDA's own functions, and by helpers that the user names.

use std::sync::LazyLock;

use globset::{Glob, GlobSet, GlobSetBuilder};
use regex::Regex;
use tree_sitter::Node;

use super::fault::Fault;
use super::literal::is_zero;
use super::syntax::{Syntax, call, is_unused, operand, plain_name};
use super::types::Types;

/// Defines `lab::twice`, for numbers, halves and vectors of them.
pub(crate) const TWICE: &str = include_str!("twice.h");

/// Calls whose result cannot be multiplied, though their first argument can.
const CONVERSIONS: [&str; 5] = ["__float2half", "__float2bfloat16", "__floats2half2", "to_f16", "pack_f16x2"];
/// CUDA's own, which take a place and a value.
const INTRINSICS: [&str; 6] = ["atomicAdd", "atomicExch", "__stcg", "__stcs", "__stwb", "__stwt"];
const COPIES: [&str; 3] = ["copy_async", "cp_async", "memcpy"];

static STORE_INSTRUCTION: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\b(st|red|stmatrix)\.").expect("a fixed pattern"));

/// The functions that `stores` names.
pub(crate) struct Helpers(GlobSet);

impl Helpers {
    pub fn new(globs: &[String]) -> Result<Self, String> {
        let mut set = GlobSetBuilder::new();
        for glob in globs {
            set.add(Glob::new(glob).map_err(|error| format!("`stores`: {error}"))?);
        }
        set.build().map(Self).map_err(|error| format!("`stores`: {error}"))
    }

    pub fn stores(&self, function: &str) -> bool {
        self.0.is_match(function) || INTRINSICS.iter().any(|known| function.starts_with(known))
    }
}

/// The error says why a store is not doubled.
pub(super) fn mutate<'c>(
    node: Node<'_>,
    code: &'c str,
    types: &Types<'c>,
    helpers: &Helpers,
    faults: &mut Vec<Fault>,
) -> Result<(), &'static str> {
    match node.kind() {
        "assignment_expression" => {
            let Some((place, value)) = node.field("left").filter(|it| is_memory(*it)).zip(node.field("right")) else {
                let is_to_reference = node.field("left").is_some_and(|place| is_reference(place, code));
                return if is_to_reference {
                    Err("a store that is not doubled, since it goes through a reference")
                } else {
                    Ok(())
                };
            };
            if !is_unused(node) {
                return Err("a store that is not doubled, since it is part of a larger expression");
            }
            faults.push(Fault::dropped("delete-store", node, code));
            faults.push(doubled(Some(place), value, code, types)?);
        }
        "update_expression" if node.field("argument").is_some_and(is_memory) => return Err(NO_VALUE),
        "call_expression"
            if call(node, code).is_some_and(|(name, _)| is_other_store(name) && !helpers.stores(name)) =>
        {
            return Err("a store that is not doubled, since `stores` does not name its function");
        }
        "call_expression" if is_unused(node) => {
            let Some((name, arguments)) = call(node, code) else { return Ok(()) };
            let looks_like_store = name.to_lowercase().starts_with("store");
            let is_copy = COPIES.iter().any(|known| name.starts_with(known));
            if helpers.stores(name) || looks_like_store || is_copy {
                faults.push(Fault::dropped("delete-store", node, code));
            }
            if helpers.stores(name) {
                let value = arguments.iter().rfind(|it| arguments.len() > 1 && !types.is_address(**it, code));
                let value = value.ok_or("a store that is not doubled, since none of its arguments is a value")?;
                faults.push(doubled(None, *value, code, types)?);
            } else if looks_like_store {
                return Err("a store that is not doubled, since `stores` does not name its function");
            } else if is_copy {
                return Err("a store that is not doubled, since it only copies");
            }
        }
        _ => {}
    }
    Ok(())
}

pub(super) fn is_in_assembly(node: Node<'_>, code: &str) -> bool {
    node.field("assembly_code").is_some_and(|text| STORE_INSTRUCTION.is_match(text.text(code)))
}

/// A call on the left is an accessor, as in `tile(row, column) = x`.
fn is_memory(place: Node<'_>) -> bool {
    match place.kind() {
        "subscript_expression" | "pointer_expression" | "call_expression" => true,
        "parenthesized_expression" => place.named_child(0).is_some_and(is_memory),
        "field_expression" => place.operator() == "->" || place.field("argument").is_some_and(is_memory),
        _ => false,
    }
}

fn is_other_store(function: &str) -> bool {
    function.starts_with("atomic") || matches!(function, "fill" | "fill_n" | "copy" | "copy_n" | "memset")
}

fn is_reference(place: Node<'_>, code: &str) -> bool {
    let declares = |it: Node<'_>| it.kind() == "reference_declarator" && plain_name(it, code) == place.text(code);
    let function = || place.ancestors().find(|above| above.kind() == "function_definition");
    place.kind() == "identifier" && function().is_some_and(|function| function.holds(declares))
}

fn doubled<'c>(
    place: Option<Node<'_>>,
    value: Node<'_>,
    code: &'c str,
    types: &Types<'c>,
) -> Result<Fault, &'static str> {
    if is_zero(value, code) || value.kind() == "initializer_list" && value.parts().is_empty() {
        return Err("a store that is not doubled, since it stores zero");
    }
    let times_two =
        |number| Fault::new("scale-store", number, format!("2 * {}", operand(number, code))).through("doubled");
    let converted = call(value, code).filter(|(name, _)| CONVERSIONS.iter().any(|known| name.starts_with(known)));
    if let Some(number) = converted.and_then(|(_, arguments)| arguments.first().copied()) {
        return Ok(times_two(number));
    }
    // In CUDA, a sum or a product may be of `half2`, which no integer multiplies.
    let may_be_vector = || {
        matches!(value.operator(), "+" | "-" | "*" | "/")
            && (code.contains("__global__") || code.contains("__device__"))
    };
    let known = place.and_then(|place| types.is_number(place, code));
    let is_plain = known.unwrap_or_else(|| value.kind() == "binary_expression" && !may_be_vector());
    let held = place.and_then(|place| types.held_by(place, code)).or_else(|| types.held_by(value, code));
    // Only numbers are added to, whatever a fragment's type is called.
    let held = held.filter(|_| value.parent().is_some_and(|store| matches!(store.operator(), "=" | "")));
    match value.kind() {
        "initializer_list" => Err("a store that is not doubled, since it stores a list in braces"),
        _ if is_plain => Ok(times_two(value)),
        "true" | "false" | "null" | "string_literal" | "lambda_expression" => Err(NO_NUMBER),
        _ if held.is_some_and(|held| !types.may_hold_numbers(held)) || types.is_address(value, code) => Err(NO_NUMBER),
        _ => {
            let fault = Fault::new("scale-store", value, format!("lab::twice({})", value.text(code)));
            Ok(Fault { prelude: TWICE, ..fault.through("twice_if").saying("is stored doubled") })
        }
    }
}

const NO_VALUE: &str = "a store that is not doubled, since it only counts";
const NO_NUMBER: &str = "a store that is not doubled, since its type is not known as a number or a vector";
