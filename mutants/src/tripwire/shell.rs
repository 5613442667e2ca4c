//! Tripwires in shell scripts.

use tree_sitter::Node;

use super::{Insertion, Language, Marks, around, has_extension, is_script_of, line_end};

pub(super) struct Shell;

impl Language for Shell {
    fn is_language_of(&self, file: &str, text: &[u8]) -> bool {
        has_extension(file, &["sh", "bash"]) || is_script_of(text, "sh")
    }

    fn is_compiled(&self) -> bool {
        false
    }

    fn grammar(&self) -> tree_sitter::Language {
        tree_sitter_bash::LANGUAGE.into()
    }

    fn mark_file(&self, _: Node<'_>, text: &[u8], marks: &Marks) -> Vec<Insertion> {
        let start = if text.starts_with(b"#!") { line_end(text, 0) } else { 0 };
        vec![(start, format!("{}\n", create(&marks.path("loaded"))))]
    }

    fn mark_line(&self, node: Node<'_>, _: &[u8], marks: &Marks) -> Option<Vec<Insertion>> {
        let (first, second) = marks.printed();
        let mark = format!("{}; echo '{first}''{second}' >&2", create(&marks.path("executed")));
        let is_part_of_command = matches!(
            node.parent()?.kind(),
            "command" | "declaration_command" | "variable_assignments" | "c_style_for_statement"
        );
        let is_command = node.kind().ends_with("_statement")
            || matches!(
                node.kind(),
                "command" | "declaration_command" | "test_command" | "variable_assignment" | "variable_assignments"
            );
        // The closing brace of a here-document would stand inside it.
        let has_document = node.kind() == "redirected_statement" && !node.parent()?.kind().ends_with("list");
        match () {
            () if !is_command || is_part_of_command || node.kind() == "compound_statement" => None,
            () if has_document => Some(vec![(node.start_byte(), format!("{mark}; "))]),
            () => Some(around(node, format!("{{ {mark}; "), "; }")),
        }
    }
}

fn create(path: &str) -> String {
    format!("true 2>/dev/null >'{}' || true", path.replace('\'', r"'\''"))
}
