//! A call's template arguments: pinned, swapped or dropped.

use tree_sitter::Node;

use super::fault::{Fault, Hook};
use super::syntax::{Syntax, descendants, plain_name};

pub(super) fn mutate(list: Node<'_>, root: Node<'_>, code: &str, faults: &mut Vec<Fault>) {
    if !list.fills("template_function", "arguments") && !list.fills("template_method", "arguments") {
        return;
    }
    let arguments = list.parts();
    for &argument in &arguments {
        let Some(declared) = parameter_type(argument, code) else { continue };
        let values: &[u8] = if declared == "bool" { &[0, 1] } else { &[1] };
        let pinned = values.iter().map(|value| format!("static_cast<{declared}>({value})"));
        faults.extend(pinned.map(|new| Fault::new("pin-template-argument", argument, new)));
    }
    for pair in arguments.windows(2) {
        let [first, second] = [pair[0], pair[1]].map(|argument| argument.text(code));
        if first != second && value_kind(pair[0], code).is_some_and(|kind| Some(kind) == value_kind(pair[1], code)) {
            let fault = Fault::new("swap-template-arguments", list, format!("{second}, {first}"));
            faults.push(Fault { range: pair[0].start_byte()..pair[1].end_byte(), ..fault });
        }
    }
    if let Some((&last, rest)) = arguments.split_last()
        && may_be_left_out(last, rest.len(), list.parent().map_or("", |it| plain_name(it, code)), root, code)
    {
        let kept: Vec<_> = rest.iter().map(|argument| argument.text(code)).collect();
        faults.push(Fault::new("drop-template-argument", list, format!("<{}>", kept.join(", "))));
    }
    faults.iter_mut().filter(|it| it.operator.contains("template")).for_each(|it| it.hook = Hook::None);
}

/// The type of the enclosing template's value parameter that the argument names.
fn parameter_type<'c>(argument: Node<'_>, code: &'c str) -> Option<&'c str> {
    let templates = argument.ancestors().filter(|above| above.kind() == "template_declaration");
    let mut parameters = templates.filter_map(|template| template.field("parameters")).flat_map(Syntax::parts);
    let named = |it: &Node<'_>| it.field("declarator").is_some_and(|name| name.text(code) == argument.text(code));
    Some(parameters.find(named)?.field("type")?.text(code)).filter(|declared| *declared != "auto")
}

/// Arguments of one kind can stand in each other's place. `None` for a type.
fn value_kind<'c>(argument: Node<'_>, code: &'c str) -> Option<&'c str> {
    match argument.kind() {
        "true" | "false" => Some("bool"),
        "number_literal" | "binary_expression" => Some("int"),
        _ => parameter_type(argument, code).map(|it| if it.contains("int") || it == "u32" { "int" } else { it }),
    }
}

/// Whether the call may well compile without it: it is a pack, or has a default. Of a template in another file that
/// is not known, and a forwarded value is tried.
fn may_be_left_out(last: Node<'_>, position: usize, callee: &str, root: Node<'_>, code: &str) -> bool {
    let declares = |it: &Node<'_>| it.field("declarator").is_some_and(|name| plain_name(name, code) == callee);
    let mut templates = descendants(root).filter(|it| it.kind() == "template_declaration");
    match templates.find(|template| template.parts().iter().any(declares)).and_then(|it| it.field("parameters")) {
        _ if last.kind() == "parameter_pack_expansion" => true,
        Some(parameters) => parameters.parts().get(position).is_some_and(|it| it.kind().starts_with("optional")),
        None => position > 0 && parameter_type(last, code).is_some(),
    }
}
