//! Probes: for each kernel, three faults so gross that any test of it must see them.

use std::sync::LazyLock;

use regex::Regex;
use tree_sitter::Node;

use crate::auto::literal::is_zero;
use crate::auto::stores::{Helpers, TWICE};
use crate::auto::syntax::{Syntax, call, descendants, is_unused, parse, plain_code, plain_name};
use crate::{AutoTarget, Change, Mutant, Splice, functions};

/// The operator of every probe.
const PROBE: &str = "probe";

static MACRO: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"#\s*define\s+(\w+)\s.*\b__global__\b").expect("a fixed pattern"));

/// A kernel's probes. It has only the one that skips it if no store of its own could be found, and none if it cannot be read.
pub struct Probed {
    pub kernel: String,
    pub line: usize,
    pub mutants: Vec<Mutant>,
}

pub fn probes(target: &AutoTarget, text: &[u8]) -> Result<Vec<Probed>, String> {
    let (file, helpers) = (&target.file, Helpers::new(&target.stores)?);
    let code = plain_code(text).ok_or_else(|| format!("{file}: its code is not UTF-8"))?;
    let tree = parse(&code).ok_or_else(|| format!("{file}: it is too large or too tangled to parse"))?;
    let (mut probed, mut heads) = (Vec::<Probed>::new(), kernel_heads(&code));
    for (function, body) in functions::definitions(tree.root_node()).filter_map(|it| Some((it, it.field("body")?))) {
        if heads.extract_if(.., |at| (function.start_byte()..body.start_byte()).contains(at)).count() == 0 {
            continue;
        }
        let name = plain_name(function, &code);
        let overloads = probed.iter().filter(|it| it.kernel.split('-').next() == Some(name)).count();
        let kernel = if overloads == 0 { name.to_owned() } else { format!("{name}-{}", overloads + 1) };
        let is_part = |above: &Node<'_>| matches!(above.kind(), "template_declaration" | "linkage_specification");
        let start = function.ancestors().take_while(is_part).last().unwrap_or(function).start_byte();
        let mutant = |fault: &str, about: &str, insertions: Vec<(usize, &str)>| {
            let (mut new, mut done) = (String::new(), start);
            for (at, inserted) in insertions {
                new.extend([&*String::from_utf8_lossy(&text[std::mem::replace(&mut done, at)..at]), inserted]);
            }
            let splice = Splice { file: file.clone(), at: start, old: text[start..done].to_vec(), new, prelude: "" };
            let (about, operator) = (Some(format!("`{name}` {about}")), Some(PROBE.to_owned()));
            Mutant {
                about,
                operator,
                ..Mutant::new(format!("{file}:{kernel}:{PROBE}:{fault}"), Change::Splice(splice))
            }
        };
        let values = stored_values(body, &code, &helpers);
        let through = |values: &[Node<'_>], helper: &'static str, opening: &'static str| {
            let wrapped = values.iter().flat_map(|value| [(value.start_byte(), opening), (value.end_byte(), ")")]);
            [(start, TWICE), (start, helper)].into_iter().chain(wrapped).collect()
        };
        let mut mutants = Vec::new();
        let doubled = Vec::from_iter(values.iter().copied().filter(|value| changes_if_doubled(*value, &code)));
        if !doubled.is_empty() {
            mutants.push(mutant("double", "stores twice each value", through(&doubled, "", "lab::twice(")));
        }
        if !values.is_empty() {
            mutants.push(mutant("nan", "stores NaN", through(&values, include_str!("nan.h"), "lab::nan(")));
        }
        // The rest of the kernel stays reachable, for builds with warnings as errors.
        mutants.push(mutant(
            "skip",
            "does nothing",
            vec![(body.start_byte() + 1, " { volatile int skip = 1; if (skip) return; }")],
        ));
        probed.push(Probed { kernel, line: function.start_position().row + 1, mutants });
    }
    probed.extend(heads.into_iter().map(|at| Probed {
        kernel: String::new(),
        line: code[..at].matches('\n').count() + 1,
        mutants: Vec::new(),
    }));
    Ok(probed)
}

/// Where `__global__`, or a macro for it, opens a definition.
fn kernel_heads(code: &str) -> Vec<usize> {
    let macros = MACRO.captures_iter(code).map(|found| found.extract::<1>().1[0]);
    let words = Vec::from_iter(macros.chain(["__global__", r"(?:\w+_)?(?:KERNEL|GLOBAL)\s+void"])).join("|");
    let head = Regex::new(&format!(r"\b(?:{words})\b")).into_iter();
    let is_in_directive =
        |at: usize| code[..at].rsplit('\n').next().is_some_and(|line| line.trim_start().starts_with('#'));
    let has_body = |at: usize| code[at..].matches([';', '{']).next() == Some("{");
    let heads = head.flat_map(|head| Vec::from_iter(head.find_iter(code).map(|found| found.start())));
    heads.filter(|&at| !is_in_directive(at) && has_body(at)).collect()
}

/// Twice zero is zero, and twice true is true.
fn changes_if_doubled(value: Node<'_>, code: &str) -> bool {
    let is_truth = matches!(value.operator(), "<" | "<=" | ">" | ">=" | "==" | "!=" | "&&" | "||" | "!");
    !is_truth && !matches!(value.kind(), "true" | "false") && !is_zero(value, code)
}

/// What the body stores anywhere but in its own variables and shared memory, in order. None holds another.
fn stored_values<'t>(body: Node<'t>, code: &str, helpers: &Helpers) -> Vec<Node<'t>> {
    let declarators = descendants(body).filter(|node| node.kind() == "array_declarator");
    let arrays: Vec<_> = declarators.map(|declarator| plain_name(declarator, code)).collect();
    let is_outside = |place: Node<'_>| {
        let first = descendants(place).find(|node| node.kind() == "identifier" && !node.text(code).ends_with("_cast"));
        first.is_some_and(|name| !arrays.contains(&name.text(code)))
    };
    let is_memory = |place: Node<'_>| {
        place.holds(|it| matches!(it.kind(), "subscript_expression" | "pointer_expression") || it.operator() == "->")
    };
    let stored = |node: Node<'t>| match call(node, code) {
        Some((name, arguments)) => {
            let stores = helpers.stores(name) || name.to_lowercase().starts_with("store");
            (stores && arguments.len() > 1 && is_outside(arguments[0])).then(|| arguments[arguments.len() - 1])
        }
        None if node.kind() == "assignment_expression" => node
            .field("right")
            .filter(|_| node.field("left").is_some_and(|place| is_memory(place) && is_outside(place))),
        None => None,
    };
    let mut values: Vec<_> = descendants(body).filter(|node| is_unused(*node)).filter_map(stored).collect();
    values.retain(|value| value.kind() != "initializer_list");
    values.dedup_by(|inner, outer| inner.start_byte() < outer.end_byte());
    values
}
