//! Operators that know a function by its name: shuffles, barriers, waits, atomics, clamps and lane numbers.

use tree_sitter::Node;

use super::fault::{Fault, ID};
use super::syntax::{Syntax, call, is_unused, operand};

const BARRIERS: [&str; 5] = ["__syncthreads", "__syncwarp", "barrier", "fence", "bar.sync"];
const WAITS: [&str; 2] = ["wait", "commit"];
const INDICES: [&str; 6] = ["laneid", "warpid", "laneidx", "warpidx", "threadrank", "getlaneid"];

pub(super) fn mutate(node: Node<'_>, code: &str, faults: &mut Vec<Fault>) {
    if is_shuffle_offset(node, code) {
        // In a butterfly, the round at distance 1 has already made the lanes at distances 2 and 3 equal.
        let flipped = if node.text(code) == "2" { 3 } else { 1 };
        let fault = Fault::new("shuffle-offset", node, format!("{} ^ {flipped}", operand(node, code)));
        faults.push(fault.switched("((".to_owned(), &format!(") ^ {flipped} * lab::on({ID}))")));
    }
    if node.kind() == "expression_statement" {
        faults.extend(dropped_assembly(node, code));
    }
    let Some((name, arguments)) = call(node, code) else { return };
    if is_unused(node) {
        faults.extend(synchronizing(name).map(|operator| Fault::dropped(operator, node, code)));
    }
    match arguments[..] {
        [] if INDICES.contains(&name.to_lowercase().replace('_', "").as_str()) => {
            faults.push(Fault::new("index", node, format!("({} + 1)", node.text(code))));
        }
        [first, second] => {
            let listed = format!("({}, {})", first.text(code), second.text(code));
            if let Some(result) = atomic_result(name) {
                let plain =
                    format!("[](auto* at, decltype(+*at) by) {{ auto old = *at; *at = {result}; return old; }}");
                faults.push(Fault::new("plain-atomic", node, plain + &listed).saying("is no longer atomic"));
            }
            if let Some(opposite) = opposite(name) {
                let function = node.field("function").map_or(name, |it| it.text(code));
                faults.push(Fault::new("arithmetic", node, function.replacen(name, opposite, 1) + &listed));
            }
            if name == "min" {
                let unclamped = format!("(void({}), {})", second.text(code), first.text(code));
                faults.push(Fault::new("drop-guard", node, unclamped).saying("no longer clamps"));
            }
        }
        _ => {}
    }
}

pub(super) fn is_shuffle_offset(node: Node<'_>, code: &str) -> bool {
    let list = node.parent().filter(|parent| parent.kind() == "argument_list");
    let Some((name, arguments)) = list.and_then(|list| call(list.parent()?, code)) else { return false };
    name.starts_with("__shfl") && arguments.get(if name.ends_with("_sync") { 2 } else { 1 }) == Some(&node)
}

/// The operator that drops a call or an instruction of this name.
pub(super) fn synchronizing(name: &str) -> Option<&'static str> {
    if name == "sync" || name.contains("membar") || BARRIERS.iter().any(|word| name.contains(word)) {
        Some("drop-barrier")
    } else {
        WAITS.iter().any(|word| name.contains(word)).then_some("drop-wait")
    }
}

fn dropped_assembly(statement: Node<'_>, code: &str) -> Option<Fault> {
    let assembly = statement.named_child(0).filter(|it| it.kind() == "gnu_asm_expression")?;
    let operator = synchronizing(assembly.field("assembly_code")?.text(code))?;
    let new = format!("do {{ if (false) {}; }} while (false)", assembly.text(code));
    Some(Fault::new(operator, assembly, new).unswitched().saying("is dropped"))
}

fn atomic_result(name: &str) -> Option<&'static str> {
    Some(match name.strip_prefix("atomic")?.split('_').next()? {
        "Add" => "old + by",
        "Sub" => "old - by",
        "Exch" => "by",
        "Max" => "old > by ? old : by",
        "Min" => "old < by ? old : by",
        "And" => "old & by",
        "Or" => "old | by",
        "Xor" => "old ^ by",
        "Inc" => "old >= by ? 0 : old + 1",
        _ => return None,
    })
}

fn opposite(name: &str) -> Option<&'static str> {
    let pairs = [["min", "max"], ["fminf", "fmaxf"], ["fmin", "fmax"], ["MIN", "MAX"]];
    pairs.iter().find_map(|pair| Some(pair[1 - pair.iter().position(|known| *known == name)?]))
}
