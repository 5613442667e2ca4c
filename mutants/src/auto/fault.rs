//! What an operator yields: new text for a build of its own, and a hook for the build that holds every mutant.

use std::ops::Range;

use tree_sitter::Node;

/// Stands for the mutant's number in a switch's text. No source holds it.
pub(super) const ID: &str = "\u{1}";

#[derive(Clone, Debug)]
pub(super) struct Fault {
    pub operator: &'static str,
    pub range: Range<usize>,
    pub new: String,
    pub hook: Hook,
    /// What happens to the old text, where the new text would not say it plainly.
    pub effect: Option<&'static str>,
    /// What the new text needs at the top of the file.
    pub prelude: &'static str,
}

#[derive(Clone, Debug)]
pub(super) enum Hook {
    /// Nothing shows which cases depend on the site.
    None,
    /// The compiler needs the value, so it cannot be switched. The statement that starts here can be marked.
    Mark(usize),
    Switch(Switch),
}

/// Text to put around a range, in terms of `switches.h`. Other switches may nest inside it.
#[derive(Clone, Debug)]
pub(super) struct Switch {
    pub range: Range<usize>,
    pub before: String,
    /// A binary operator's token, and what takes its place.
    pub middle: Option<(Range<usize>, String)>,
    pub after: String,
}

impl Fault {
    /// Replaces an expression with another of its type. The switch holds both.
    pub fn new(operator: &'static str, node: Node<'_>, new: String) -> Self {
        let before = format!("(lab::on({ID}) ? ({}) : (", new.replace(['\r', '\n'], " "));
        Self { operator, range: node.byte_range(), new, hook: Hook::None, effect: None, prelude: "" }
            .switched(before, "))")
    }

    /// Replaces an expression whose value is unused.
    pub fn unused(operator: &'static str, node: Node<'_>, new: String) -> Self {
        let before = format!("(lab::on({ID}) ? void({}) : void(", new.replace(['\r', '\n'], " "));
        Self::new(operator, node, new).switched(before, "))")
    }

    /// Keeps an expression from running, and its operands referenced.
    pub fn dropped(operator: &'static str, node: Node<'_>, code: &str) -> Self {
        Self::new(operator, node, format!("(false ? void({}) : void())", &code[node.byte_range()]))
            .switched(format!("(lab::on({ID}) ? void() : void("), "))")
            .saying("is dropped")
    }

    pub fn switched(self, before: String, after: &str) -> Self {
        let switch = Switch { range: self.range.clone(), before, middle: None, after: after.to_owned() };
        Self { hook: Hook::Switch(switch), ..self }
    }

    /// Switches by a call to a function of `switches.h`, which evaluates the old expression only once.
    pub fn through(self, function: &str) -> Self {
        self.switched(format!("(lab::{function}({ID}, ("), ")))")
    }

    pub fn parted_at(mut self, token: Node<'_>, text: String) -> Self {
        if let Hook::Switch(switch) = &mut self.hook {
            switch.middle = Some((token.byte_range(), text));
        }
        self
    }

    pub fn unswitched(self) -> Self {
        Self { hook: Hook::None, ..self }
    }

    pub fn saying(self, effect: &'static str) -> Self {
        Self { effect: Some(effect), ..self }
    }
}
