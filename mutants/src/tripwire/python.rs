//! Tripwires in Python.

use tree_sitter::Node;

use super::{Insertion, Language, Marks, around, has_extension, is_script_of, line_start, triton};
use crate::auto::syntax::Syntax;

pub(super) struct Python;

impl Language for Python {
    fn is_language_of(&self, file: &str, text: &[u8]) -> bool {
        has_extension(file, &["py"]) || is_script_of(text, "python")
    }

    fn is_compiled(&self) -> bool {
        false
    }

    fn grammar(&self) -> tree_sitter::Language {
        tree_sitter_python::LANGUAGE.into()
    }

    /// A module is loaded once its last line has run. A script may exit before that.
    fn mark_file(&self, root: Node<'_>, text: &[u8], marks: &Marks) -> Vec<Insertion> {
        let must_come_first = |node: &Node<'_>| {
            let is_docstring =
                node.named_child(0).is_some_and(|it| it.kind() == "string") && node.kind() == "expression_statement";
            is_docstring || matches!(node.kind(), "comment" | "future_import_statement")
        };
        let first = root.parts().into_iter().find(|node| !must_come_first(node));
        let make = |what| format!("__import__('os').makedirs({}, exist_ok=True)", literal(&marks.path(what)));
        let (loaded, executed, (printed, more)) = (make("loaded"), make("executed"), marks.printed());
        let start = format!(
            "\n_lab_executed = __import__('functools').lru_cache(None)(lambda: \
             ({executed}, __import__('os').write(2, b'{printed}' b'{more}\\n'))[0])\n\
             __name__ == '__main__' and {loaded}\n"
        );
        vec![
            (first.map_or(text.len(), |it| line_start(text, it.start_byte())), start),
            (text.len(), format!("\n{loaded}\n")),
        ]
    }

    fn mark_line(&self, node: Node<'_>, text: &[u8], _: &Marks) -> Option<Vec<Insertion>> {
        let parent = node.parent()?;
        let is_conditional_operand = match parent.kind() {
            "conditional_expression" => node.is_named() && parent.named_child(1) != Some(node),
            "boolean_operator" => parent.field("right") == Some(node),
            "elif_clause" => parent.field("condition") == Some(node),
            "lambda" | "list_comprehension" | "set_comprehension" | "generator_expression" => {
                parent.field("body") == Some(node)
            }
            _ => false,
        };
        let definition = triton::definition_for(node, text);
        let mark = if definition.is_some() { triton::MARK } else { "_lab_executed()" };
        if is_conditional_operand {
            return Some(definition.into_iter().chain(around(node, format!("({mark} or ("), "))")).collect());
        }
        let indent = String::from_utf8_lossy(&text[line_start(text, node.start_byte())..node.start_byte()]);
        let separator = if indent.trim().is_empty() { format!("\n{indent}") } else { "; ".to_owned() };
        let is_statement =
            matches!(parent.kind(), "block" | "module") && !matches!(node.kind(), "comment" | "case_clause");
        is_statement
            .then(|| definition.into_iter().chain([(node.start_byte(), format!("{mark}{separator}"))]).collect())
    }

    /// Triton traps at the mark. Numba compiles a function when it is first called, and fails on the mark then.
    fn may_be_in_kernel(&self, node: Node<'_>, _: &[u8]) -> bool {
        node.ancestors().any(|above| above.kind() == "decorated_definition")
    }
}

fn literal(text: &str) -> String {
    format!("b'{}'", text.as_bytes().escape_ascii())
}
