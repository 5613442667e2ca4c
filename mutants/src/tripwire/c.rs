//! Tripwires in C, C++ and CUDA. They include no header, and compile with warnings as errors.

use bstr::ByteSlice;
use tree_sitter::Node;

use super::{Insertion, Language, Marks, around, has_extension, line_end, line_start};
use crate::auto::syntax::{Syntax, plain_code, plain_name_node};

const EXTENSIONS: [&str; 15] =
    ["c", "cc", "cpp", "cxx", "cu", "cuh", "h", "hh", "hpp", "hxx", "inc", "inl", "ipp", "tpp", "hip"];

pub(super) struct C;

impl Language for C {
    fn is_language_of(&self, file: &str, _: &[u8]) -> bool {
        has_extension(file, &EXTENSIONS)
    }

    fn is_compiled(&self) -> bool {
        true
    }

    fn grammar(&self) -> tree_sitter::Language {
        tree_sitter_cuda::LANGUAGE.into()
    }

    fn code(&self, text: &[u8]) -> Vec<u8> {
        plain_code(text).map_or_else(|| text.to_vec(), String::into_bytes)
    }

    fn mark_file(&self, _: Node<'_>, _: &[u8], marks: &Marks) -> Vec<Insertion> {
        let (first, second) = marks.printed();
        let header = include_str!("c.h")
            .replace("@FILE@", &marks.file.to_string())
            .replace("@PRINTED@", &format!("\"{first}\" \"{second}\\n\""))
            .replace("@LOADED@", &literal(&marks.path("loaded")))
            .replace("@EXECUTED@", &literal(&marks.path("executed")));
        vec![(0, header)]
    }

    fn mark_line(&self, node: Node<'_>, text: &[u8], marks: &Marks) -> Option<Vec<Insertion>> {
        let (call, parent) = (format!("lab_executed_{}()", marks.file), node.parent()?);
        // A constructor's initializers run if its body does.
        let constructor = parent.field("body").filter(|_| node.kind() == "field_initializer_list");
        let body =
            constructor.or_else(|| node.ancestors().filter(|above| above.kind() == "compound_statement").last())?;
        let signature = &text[body.parent()?.start_byte()..body.start_byte()];
        // The compiler may run such a function itself, and a directive does not run at all.
        if signature.contains_str("constexpr")
            || signature.contains_str("consteval")
            || node.kind().starts_with("preproc")
        {
            return None;
        }
        if constructor.is_some() {
            return (body.kind() == "compound_statement").then(|| vec![(body.start_byte() + 1, format!("{call};\n"))]);
        }
        if is_conditional_operand(node, parent) {
            let statement = node.ancestors().find(|above| is_statement(*above))?;
            let opening = &text[statement.start_byte()..node.start_byte()];
            let is_constant = ["constexpr", "static_assert"].iter().any(|word| opening.contains_str(word))
                || node.ancestors().any(|it| matches!(it.kind(), "template_argument_list" | "array_declarator"));
            return (!is_constant).then(|| around(node, format!("({call}, "), ")"));
        }
        if !is_statement(node) {
            return None;
        }
        let start = before_pragmas(text, node.start_byte());
        let is_in_block =
            matches!(parent.kind(), "compound_statement" | "case_statement") || parent.kind().starts_with("preproc");
        let is_lone_body =
            parent.kind() == "else_clause" || ["body", "consequence"].iter().any(|it| parent.field(it) == Some(node));
        match () {
            () if is_in_block => Some(vec![(start, format!("{call};\n"))]),
            () if is_lone_body => Some(vec![(start, format!("{{ {call};\n")), (node.end_byte(), " }".to_owned())]),
            () => None,
        }
    }

    fn definition<'t>(&self, node: Node<'t>, text: &[u8]) -> Option<(Node<'t>, bool)> {
        let name = plain_name_node(node);
        let opens_with = |around: Node<'_>, word: &str| text[around.start_byte()..name.start_byte()].contains_str(word);
        let is_static = |around| {
            let is_member = node.ancestors().any(|it| it.kind() == "field_declaration_list");
            !is_member && !opens_with(around, "extern") && (opens_with(around, "static") || opens_with(around, "const"))
        };
        let is_own = match node.kind() {
            "preproc_def" | "preproc_function_def" | "enumerator" | "alias_declaration" | "type_definition" => true,
            "struct_specifier" | "class_specifier" | "union_specifier" if node.field("body").is_some() => true,
            "init_declarator" => is_static(node.parent()?),
            "function_definition" | "declaration" => is_static(node),
            // Any other member is part of its type.
            "field_declaration" if opens_with(node, "static") || node.holds(|it| it.kind() == "parameter_list") => {
                false
            }
            "template_declaration" => return self.definition(node.parts().pop()?, text),
            _ => return None,
        };
        (name != node).then_some((name, is_own))
    }

    fn is_mere_mention(&self, token: Node<'_>) -> bool {
        let is_inert = |kind| matches!(kind, "static_assert_declaration" | "using_declaration" | "preproc_include");
        token.fills("preproc_ifdef", "name") || token.ancestors().any(|above| is_inert(above.kind()))
    }

    fn hides_names(&self, file: &str) -> bool {
        has_extension(file, &["c", "cc", "cpp", "cxx", "cu", "hip"])
    }

    /// Macros hide which functions are the device's.
    fn may_be_in_kernel(&self, _: Node<'_>, text: &[u8]) -> bool {
        ["__global__", "__device__", "threadIdx", "DEVICE", "cuda"].iter().any(|word| text.contains_str(word))
    }

    fn mark_active(&self, sites: &[usize], text: &[u8], marks: &Marks) -> Vec<Insertion> {
        let branches: Option<Vec<_>> = sites.iter().map(|&site| branch_start(text, site)).collect();
        let Some(branches) = branches.filter(|branches| !branches.is_empty()) else { return Vec::new() };
        let (file, path) = (marks.file, literal(&marks.path("active")));
        // The host's pass leaves the mark, and cannot tell what the device's pass keeps.
        let on_device = if text.contains_str("__CUDA_ARCH__") { " || defined(__CUDACC__)" } else { "" };
        let ending = format!(
            "\n#if (defined(LAB_ACTIVE_{file}){on_device}) && !defined(LAB_MARKED_{file}) && !defined(__CUDA_ARCH__)\n\
             #define LAB_MARKED_{file}\n\
             __attribute__((constructor)) static void lab_active_{file}(void) {{ lab_mkdir_{file}({path}, 0777); }}\n\
             #endif\n"
        );
        let defined = branches.into_iter().map(|at| (at, format!("#define LAB_ACTIVE_{file}\n")));
        defined.chain([(text.len(), ending)]).collect()
    }
}

fn is_statement(node: Node<'_>) -> bool {
    let has_no_code_of_its_own = matches!(node.kind(), "compound_statement" | "case_statement");
    (node.kind().ends_with("_statement") && !has_no_code_of_its_own)
        || matches!(node.kind(), "declaration" | "for_range_loop")
}

/// Whether its statement may run without evaluating it.
fn is_conditional_operand(node: Node<'_>, parent: Node<'_>) -> bool {
    let fills = |name| parent.field(name) == Some(node);
    match parent.kind() {
        "conditional_expression" => fills("consequence") || fills("alternative"),
        "binary_expression" => matches!(parent.operator(), "&&" | "||") && fills("right"),
        "for_statement" => fills("update"),
        "parenthesized_expression" => node.is_named() && parent.fills("do_statement", "condition"),
        _ => false,
    }
}

/// A pragma belongs to the statement that follows it.
fn before_pragmas(text: &[u8], mut at: usize) -> usize {
    loop {
        let previous = line_start(text, text[..at].trim_ascii_end().len());
        if !directive(&text[previous..at]).is_some_and(|word| word.starts_with(b"pragma")) {
            return at;
        }
        at = previous;
    }
}

/// The first line of the innermost branch of an `#if` that holds the offset.
fn branch_start(text: &[u8], site: usize) -> Option<usize> {
    let (mut at, mut depth) = (line_start(text, site), 0);
    while at > 0 {
        at = line_start(text, at - 1);
        match directive(&text[at..line_end(text, at)]).unwrap_or_default() {
            [b'e', b'n', b'd', b'i', b'f', ..] => depth += 1,
            [b'i', b'f', ..] | [b'e', b'l', ..] if depth == 0 => {
                while text[at..line_end(text, at)].trim_ascii_end().ends_with(b"\\") {
                    at = line_end(text, at);
                }
                return Some(line_end(text, at));
            }
            [b'i', b'f', ..] => depth -= 1,
            _ => {}
        }
    }
    None
}

/// What follows the `#` of a directive.
fn directive(line: &[u8]) -> Option<&[u8]> {
    line.trim_ascii_start().strip_prefix(b"#").map(<[u8]>::trim_ascii_start)
}

fn literal(text: &str) -> String {
    format!("\"{}\"", text.bytes().map(|byte| format!("\\{byte:03o}")).collect::<String>())
}
