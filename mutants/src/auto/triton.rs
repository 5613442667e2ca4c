//! Triton's loads, stores, masks, matrix products and program numbers.

use std::sync::LazyLock;

use regex::Regex;
use tree_sitter::Node;

use super::fault::Fault;
use super::python::{doubled, operand};
use super::syntax::Syntax;

static IMPORT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?:import\s+triton\.language|from\s+triton\s+import\s+language)\s+as\s+(\w+)")
        .expect("a fixed pattern")
});

/// The name under which a file knows `triton.language`.
pub(super) struct Triton<'c>(&'c str);

/// A call of one of its functions.
struct Call<'t, 'c> {
    module: &'c str,
    name: &'c str,
    arguments: Vec<Node<'t>>,
}

impl<'t> Call<'t, '_> {
    fn argument(&self, position: usize, keyword: &str, code: &str) -> Option<Node<'t>> {
        let is_named = |it: &&Node<'_>| it.field("name").is_some_and(|name| name.text(code) == keyword);
        match self.arguments.iter().find(is_named) {
            Some(named) => named.field("value"),
            None => self.arguments.get(position).copied().filter(|it| it.kind() != "keyword_argument"),
        }
    }
}

impl<'c> Triton<'c> {
    pub fn of(code: &'c str) -> Self {
        Self(IMPORT.captures(code).and_then(|found| found.get(1)).map_or("tl", |alias| alias.as_str()))
    }

    fn call<'t>(&self, node: Node<'t>, code: &'c str) -> Option<Call<'t, 'c>> {
        let function = node.field("function")?;
        let module =
            Some(function.field("object")?.text(code)).filter(|it| [self.0, "triton.language"].contains(it))?;
        let mut arguments = node.field("arguments")?.parts();
        arguments.retain(|argument| argument.kind() != "comment");
        Some(Call { module, name: function.field("attribute")?.text(code), arguments })
    }

    /// A change to a shape or an axis would not compile.
    pub fn is_shape(&self, node: Node<'_>, code: &'c str) -> bool {
        let user = node.parent().and_then(|list| self.call(list.parent()?, code));
        let is_axis = node.kind() == "keyword_argument" && node.text(code).starts_with("axis");
        user.is_some_and(|call| is_axis || matches!(call.name, "arange" | "zeros"))
    }

    /// The error says why a store is not doubled.
    pub fn mutate(&self, node: Node<'_>, code: &'c str, faults: &mut Vec<Fault>) -> Result<(), &'static str> {
        let Some(call) = self.call(node, code) else { return Ok(()) };
        let (tl, whole) = (call.module, node.text(code));
        // A load with `other` needs a mask, so this one stays and lets everything through.
        let unmasked = |position| {
            let mask = call.argument(position, "mask", code).filter(|mask| mask.kind() != "none")?;
            Some(Fault::new("drop-guard", mask, format!("{0} | ~{0}", operand(mask, code))).saying("masks nothing"))
        };
        match call.name {
            "load" => {
                faults.extend(unmasked(1));
                let pointer = call.argument(0, "pointer", code);
                faults.extend(pointer.map(|it| Fault::new("index", it, format!("{} + 1", operand(it, code)))));
            }
            "store" | "atomic_add" => {
                faults.extend(unmasked(2));
                if node.parent().is_some_and(|above| above.kind() == "expression_statement") {
                    faults.push(Fault::new("delete-store", node, "pass".to_owned()).saying("is dropped"));
                }
                let value = call.argument(1, if call.name == "store" { "value" } else { "val" }, code);
                faults.extend(value.map(|value| doubled(value, code)).transpose()?);
            }
            "dot" => {
                let narrow = Fault::new("narrow-sum", node, format!("{whole}.to({tl}.float16).to({tl}.float32)"));
                faults.push(narrow.saying("keeps its sum in fp16"));
                faults.push(Fault::new("arithmetic", node, format!("(2 * {whole})")).saying("is doubled"));
                let sum = call.argument(2, "acc", code).filter(|sum| sum.kind() != "none");
                faults
                    .extend(sum.map(|sum| Fault::new("arithmetic", sum, "None".to_owned()).saying("is not added to")));
            }
            "program_id" => faults.push(Fault::new("index", node, format!("({whole} // 2)"))),
            "debug_barrier" => faults.push(Fault::new("drop-barrier", node, "None".to_owned()).saying("is dropped")),
            name if name.starts_with("atomic_") => return Err("a store that is not doubled, since it does not add"),
            _ => {}
        }
        Ok(())
    }
}
