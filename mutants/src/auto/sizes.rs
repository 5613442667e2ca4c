//! Faults that only a large input shows: an id, position or count in too few bits, and a loop or buffer with a cap.
//!
//! How large a value gets is not in the code, so its name has to say.

use tree_sitter::Node;

use super::fault::Fault;
use super::precision::computed_variable;
use super::syntax::{Syntax, is_ordering, operand, plain_name, words};
use super::types::{Types, is_integer};

/// A kind of value, with sizes that real use exceeds and a small test does not.
struct Quantity {
    words: &'static [&'static str],
    bits: u32,
    cap: u32,
}

/// The first that a name has a word of counts, so `token_id` is a token and `expert_count` is of experts.
const QUANTITIES: [Quantity; 4] = [
    Quantity {
        words: &["token", "vocabulary", "vocab", "position", "pos", "entry", "entries", "page", "seqlen"],
        bits: 16,
        cap: 1 << 16,
    },
    Quantity { words: &["hidden"], bits: 8, cap: 4096 },
    Quantity { words: &["expert", "unit", "sequence", "seq", "tile"], bits: 8, cap: 256 },
    Quantity { words: &["row", "slot", "id", "index", "idx", "count", "length", "len"], bits: 8, cap: 1024 },
];
/// A name with one of these is of something within a block of threads, or is no amount.
const BOUNDED: [&str; 10] = ["lane", "warp", "thread", "local", "per", "in", "pitch", "stride", "shift", "is"];

impl Quantity {
    /// Of a variable, a field or an array. A name in capitals is a constant's.
    fn named_by(node: Node<'_>, code: &str) -> Option<&'static Self> {
        let name = Some(plain_name(node, code)).filter(|name| name.starts_with(char::is_lowercase))?;
        let words = words(name);
        let has = |known: &&str| words.iter().any(|word| word == known || word.strip_suffix('s') == Some(known));
        let is_bounded = BOUNDED.iter().any(has) || words.len() > 1 && words[0] == "tile";
        QUANTITIES.iter().find(|quantity| !is_bounded && quantity.words.iter().any(has))
    }

    fn cut(&self, value: Node<'_>, code: &str) -> Fault {
        let mask = (1 << self.bits) - 1;
        let fault = Fault::new("narrow-index", value, format!("({} & {mask:#X})", operand(value, code)));
        fault.through(&format!("masked<{mask}>")).saying(if self.bits == 8 {
            "is cut to 8 bits"
        } else {
            "is cut to 16 bits"
        })
    }
}

fn capped(value: Node<'_>, most: u32, code: &str) -> Fault {
    let old = operand(value, code);
    Fault::new("cap", value, format!("({old} < {most} ? {old} : {most})")).through(&format!("capped<{most}>"))
}

pub(super) fn mutate<'c>(node: Node<'_>, code: &'c str, types: &Types<'c>, faults: &mut Vec<Fault>) {
    faults.extend(match node.kind() {
        "init_declarator" => cut_variable(node, code),
        "field_expression" => cut_field(node, code),
        "assignment_expression" => cut_store(node, code, types),
        "for_statement" => capped_loop(node, code),
        "subscript_expression" => capped_buffer(node, code),
        _ => None,
    });
}

fn cut_variable(declarator: Node<'_>, code: &str) -> Option<Fault> {
    let (_, value) = computed_variable(declarator, code).filter(|(declared, _)| is_integer(declared))?;
    let is_thread = |part: Node<'_>| matches!(part.text(code), "threadIdx" | "lane_id" | "warp_id");
    let is_from_afar = |part: Node<'_>| {
        part.kind() == "subscript_expression"
            || part.text(code) == "blockIdx"
            || part.child_count() == 0 && Quantity::named_by(part, code).is_some()
    };
    // What is computed from the thread's number and from nothing large is small, whatever its name.
    (!value.holds(is_thread) || value.holds(is_from_afar))
        .then_some(Quantity::named_by(declarator, code)?.cut(value, code))
}

/// A field's type may be in another file, so its use has to show that it is a number.
fn cut_field(field: Node<'_>, code: &str) -> Option<Fault> {
    let user = field.parent()?;
    let is_number = match user.kind() {
        "binary_expression" => is_ordering(user) || matches!(user.operator(), "+" | "-" | "*" | "/" | ">>" | "<<"),
        "subscript_argument_list" => true,
        // A plural is as likely to be an array.
        "argument_list" => !plain_name(field, code).ends_with('s'),
        _ => false,
    };
    (is_number && !is_reduced(field)).then_some(Quantity::named_by(field, code)?.cut(field, code))
}

/// Whether only a remainder is taken of it, or of a sum with it. That of a power of two needs no high bits.
fn is_reduced(value: Node<'_>) -> bool {
    let is_sum = |it: &Node<'_>| it.kind() == "parenthesized_expression" || matches!(it.operator(), "+" | "-");
    let sum = value.ancestors().take_while(is_sum).last().unwrap_or(value);
    sum.fills("binary_expression", "left") && sum.parent().is_some_and(|it| matches!(it.operator(), "%" | "&"))
}

fn cut_store<'c>(store: Node<'_>, code: &'c str, types: &Types<'c>) -> Option<Fault> {
    let place = store.field("left").filter(|it| it.kind() == "subscript_expression" && store.operator() == "=")?;
    let value = store.field("right").filter(|it| !matches!(it.kind(), "number_literal" | "assignment_expression"))?;
    let quantity = Quantity::named_by(place.field("argument")?, code)?;
    is_integer(types.held_by(place, code)?).then(|| quantity.cut(value, code))
}

fn capped_loop(header: Node<'_>, code: &str) -> Option<Fault> {
    let bound = header.field("condition").filter(|it| matches!(it.operator(), "<" | "<="))?.field("right")?;
    // Of `rows.end` the object says more than the field.
    let named = [Some(bound), bound.field("argument")].into_iter().flatten();
    let mut quantities = named
        .filter(|it| matches!(it.kind(), "identifier" | "field_expression"))
        .filter_map(|it| Quantity::named_by(it, code));
    Some(capped(bound, quantities.next()?.cap, code))
}

fn capped_buffer(element: Node<'_>, code: &str) -> Option<Fault> {
    let index = element.field("indices")?.named_child(0).filter(|it| it.kind() == "identifier")?;
    Some(capped(index, Quantity::named_by(index, code)?.cap - 1, code))
}
