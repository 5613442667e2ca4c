//! CUDA's intrinsics for half, bf16 and their pairs, which stand where other code has operators.

use tree_sitter::Node;

use super::fault::Fault;
use super::syntax::{Syntax, call};

/// The operator, an intrinsic, and the one that takes its place. A suffix such as `_rn` or `_nan` stays.
const REPLACED: [(&str, &str, &str); 28] = [
    ("arithmetic", "__hadd", "__hsub"),
    ("arithmetic", "__hadd2", "__hsub2"),
    ("arithmetic", "__hsub", "__hadd"),
    ("arithmetic", "__hsub2", "__hadd2"),
    ("arithmetic", "__hmul", "__hadd"),
    ("arithmetic", "__hmul2", "__hadd2"),
    ("arithmetic", "__hdiv", "__hmul"),
    ("arithmetic", "__h2div", "__hmul2"),
    ("arithmetic", "__hmin", "__hmax"),
    ("arithmetic", "__hmin2", "__hmax2"),
    ("arithmetic", "__hmax", "__hmin"),
    ("arithmetic", "__hmax2", "__hmin2"),
    ("comparison", "__hlt", "__hle"),
    ("comparison", "__hlt2", "__hle2"),
    ("comparison", "__hle", "__hlt"),
    ("comparison", "__hle2", "__hlt2"),
    ("comparison", "__hgt", "__hge"),
    ("comparison", "__hgt2", "__hge2"),
    ("comparison", "__hge", "__hgt"),
    ("comparison", "__hge2", "__hgt2"),
    ("comparison", "__heq", "__hne"),
    ("comparison", "__hne", "__heq"),
    ("swap-halves", "__low2half", "__high2half"),
    ("swap-halves", "__high2half", "__low2half"),
    ("swap-halves", "__low2float", "__high2float"),
    ("swap-halves", "__high2float", "__low2float"),
    ("swap-halves", "__low2bfloat16", "__high2bfloat16"),
    ("swap-halves", "__high2bfloat16", "__low2bfloat16"),
];

pub(super) fn mutate(node: Node<'_>, code: &str, faults: &mut Vec<Fault>) {
    let Some((name, arguments)) = call(node, code).filter(|(name, _)| name.starts_with("__")) else { return };
    let (stem, suffix) = name.split_at(name[2..].find('_').map_or(name.len(), |at| at + 2));
    let texts: Vec<_> = arguments.iter().map(|argument| argument.text(code)).collect();
    if let Some((operator, _, new)) = REPLACED.iter().find(|(_, old, _)| *old == stem) {
        faults.push(Fault::new(operator, node, format!("{new}{suffix}({})", texts.join(", "))));
    }
    faults.extend(match (stem, &texts[..]) {
        ("__hneg" | "__hneg2" | "__habs" | "__habs2", [value]) => {
            Some(Fault::new("arithmetic", node, format!("({value})")))
        }
        ("__hfma" | "__hfma2", [a, b, addend]) => {
            let product = format!("(void({addend}), {}({a}, {b}))", stem.replace("fma", "mul"));
            Some(Fault::new("arithmetic", node, product).saying("loses its addend"))
        }
        ("__hmin" | "__hmin2" | "__hmax" | "__hmax2", [value, bound]) => {
            Some(Fault::new("drop-guard", node, format!("(void({bound}), {value})")).saying("no longer clamps"))
        }
        ("__floats2half2" | "__floats2bfloat162" | "__halves2half2" | "__halves2bfloat162", [low, high]) => {
            (low != high).then(|| Fault::new("swap-halves", node, format!("{name}({high}, {low})")))
        }
        _ => None,
    });
}
