//! Automatic mutants of Python. Those of Triton's own functions are in `triton`.

use tree_sitter::{Node, Parser, Tree};

use super::fault::Fault;
use super::scaffolding::{TEST, TEXT, is_checking};
use super::syntax::{Syntax, descendants};
use super::triton::Triton;
use super::walk::{DEEPEST, Found, Walked};
use super::{expressions, literal};

/// A change in these means nothing, or only changes a message.
const LEFT_ALONE: [&str; 7] =
    ["assert_statement", "decorator", "lambda_parameters", "raise_statement", "string", "type", "comment"];

pub(crate) fn parse(code: &str) -> Option<Tree> {
    let mut parser = Parser::new();
    parser.set_language(&tree_sitter_python::LANGUAGE.into()).ok()?;
    parser.parse(code, None)
}

pub(super) fn walk<'c>(root: Node<'_>, code: &'c str, spares_tests: bool) -> Walked<'c> {
    let (mut walked, triton) = (Walked::default(), Triton::of(code));
    let is_test = |node: Node<'_>| {
        defined(node, code).is_some_and(|name| name == "main" || name.to_lowercase().starts_with("test"))
            || node.kind() == "if_statement"
                && node.field("condition").is_some_and(|it| it.text(code).contains("__name__"))
    };
    let spares_tests = spares_tests && descendants(root).any(is_test);
    let mut pending = vec![(root, "", 0)];
    while let Some((node, mut owner, depth)) = pending.pop() {
        let is_constant = owner.is_empty() && node.kind() == "assignment";
        if let Some(name) = defined(node, code).or(node.field("left").filter(|_| is_constant).map(|it| it.text(code))) {
            owner = name;
            walked.functions.push(name);
            walked.definitions.push((name, node.text(code)));
        }
        let obstacle = match () {
            () if node.is_error() => Some("the parser cannot read it"),
            () if depth > DEEPEST => Some("it is nested too deeply"),
            () if spares_tests && (is_test(node) || defined(node, code).is_some_and(is_checking)) => Some(TEST),
            () => is_text(node, code).then_some(TEXT),
        };
        if let Some(why) = obstacle {
            walked.skip(node, why, code);
        } else if !LEFT_ALONE.contains(&node.kind()) && !triton.is_shape(node, code) {
            let mut faults = Vec::from_iter(expression(node, code));
            if let Err(why) = store(node, code, &mut faults).and(triton.mutate(node, code, &mut faults)) {
                walked.skip(node, why, code);
            }
            walked.found.extend(faults.into_iter().map(|fault| found(node, fault, owner)));
            pending.extend(node.parts().into_iter().rev().map(|child| (child, owner, depth + 1)));
        }
    }
    walked
}

fn defined<'c>(node: Node<'_>, code: &'c str) -> Option<&'c str> {
    node.field("name")
        .filter(|_| matches!(node.kind(), "function_definition" | "class_definition"))
        .map(|it| it.text(code))
}

fn found<'c>(node: Node<'_>, fault: Fault, owner: &'c str) -> Found<'c> {
    let is_part = |it: &Node<'_>| {
        !["statement", "definition", "clause", "block", "module"].iter().any(|end| it.kind().ends_with(end))
    };
    let unit = node.ancestors().take_while(is_part).last().unwrap_or(node).byte_range();
    let line = node.start_position().row + 1;
    Found { fault: fault.unswitched(), owner, unit, line, function: 0..0, region: 0, statement: None }
}

fn is_text(node: Node<'_>, code: &str) -> bool {
    match node.kind() {
        "binary_operator" | "augmented_assignment" => node.parts().iter().any(|it| it.kind().ends_with("string")),
        "call" => node.field("function").is_some_and(|it| it.text(code) == "print"),
        _ => false,
    }
}

/// Its text, in parentheses unless it binds as tightly as a call.
pub(super) fn operand(node: Node<'_>, code: &str) -> String {
    let tight = ["identifier", "integer", "float", "call", "attribute", "subscript", "parenthesized_expression"];
    if tight.contains(&node.kind()) { node.text(code).to_owned() } else { format!("({})", node.text(code)) }
}

fn expression(node: Node<'_>, code: &str) -> Option<Fault> {
    let replacement = |token: &str| match token {
        "//" | "**" => Some(("arithmetic", "*")),
        "%" => Some(("arithmetic", "//")),
        "and" => Some(("logical", "or")),
        "or" => Some(("logical", "and")),
        _ => expressions::replacement(token),
    };
    let (operator, new) = match (node.kind(), &node.parts()[..]) {
        ("binary_operator" | "boolean_operator" | "comparison_operator", &[left, right]) => {
            let (operator, new) = replacement(node.child(1)?.kind())?;
            let text = format!("{} {new} {}", operand(left, code), operand(right, code));
            (operator, if node.parent()?.kind().ends_with("operator") { format!("({text})") } else { text })
        }
        ("augmented_assignment", &[left, right]) => {
            let (operator, new) = replacement(node.operator().strip_suffix('=')?)?;
            (operator, format!("{} {new}= {}", left.text(code), right.text(code)))
        }
        ("unary_operator", &[argument]) if node.operator() != "+" => {
            (if node.operator() == "-" { "arithmetic" } else { "bitwise" }, operand(argument, code))
        }
        ("not_operator", &[argument]) => ("logical", operand(argument, code)),
        ("integer" | "float", _) => ("constant", literal::changed(node.text(code), false)?),
        ("true", _) => ("constant", "False".to_owned()),
        ("false", _) => ("constant", "True".to_owned()),
        ("call", &[function, arguments]) => return called(function, arguments, code),
        _ => return None,
    };
    Some(Fault::new(operator, node, new))
}

fn called(function: Node<'_>, arguments: Node<'_>, code: &str) -> Option<Fault> {
    let name = function.field("attribute").unwrap_or(function);
    let opposite = match name.text(code) {
        "min" => "max",
        "max" => "min",
        "minimum" => "maximum",
        "maximum" => "minimum",
        "range" | "static_range" => {
            let given: Vec<_> = arguments
                .parts()
                .into_iter()
                .filter(|it| !matches!(it.kind(), "keyword_argument" | "comment"))
                .collect();
            let end = *given.get(1).or(given.first()).filter(|it| it.kind() != "list_splat")?;
            let step = given.get(2).map_or("1".to_owned(), |step| operand(*step, code));
            let early = Fault::new("loop-bound", end, format!("{} - {step}", operand(end, code)));
            return Some(early.saying("stops a round early"));
        }
        _ => return None,
    };
    Some(Fault::new("arithmetic", name, opposite.to_owned()))
}

/// The error says why a store is not doubled.
fn store(node: Node<'_>, code: &str, faults: &mut Vec<Fault>) -> Result<(), &'static str> {
    let is_store = matches!(node.kind(), "assignment" | "augmented_assignment")
        && node.field("left").is_some_and(|place| place.kind() == "subscript")
        && node.parent().is_some_and(|above| above.kind() == "expression_statement");
    let Some(value) = node.field("right").filter(|_| is_store) else { return Ok(()) };
    faults.push(Fault::new("delete-store", node, "pass".to_owned()).saying("is dropped"));
    faults.push(doubled(value, code)?);
    Ok(())
}

pub(super) fn doubled(value: Node<'_>, code: &str) -> Result<Fault, &'static str> {
    let others =
        ["string", "list", "dictionary", "tuple", "expression_list", "none", "true", "false", "lambda", "assignment"];
    match () {
        () if value.text(code).parse() == Ok(0.0) => Err("a store that is not doubled, since it stores zero"),
        () if others.contains(&value.kind()) => Err("a store that is not doubled, since it stores no number"),
        () => Ok(Fault::new("scale-store", value, format!("2 * {}", operand(value, code)))),
    }
}
