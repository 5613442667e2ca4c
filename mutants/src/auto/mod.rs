//! Automatic mutants, made from the syntax tree of CUDA, C++ or Python source.

mod branches;
mod calls;
mod expressions;
mod fault;
mod fingerprint;
mod hints;
mod intrinsics;
pub(crate) mod literal;
mod precision;
pub(crate) mod python;
pub(crate) mod scaffolding;
mod schemata;
mod sizes;
mod statements;
pub(crate) mod stores;
pub(crate) mod syntax;
mod templates;
mod triton;
mod types;
mod waits;
mod walk;

use std::collections::HashMap;
use std::ops::RangeInclusive;

use self::branches::{Branch, branches};
use self::fault::{Fault, Hook};
use self::fingerprint::Fingerprints;
pub use self::schemata::{Runtime, Schemata, Switched};
use self::walk::Found;
use crate::{AutoTarget, Change, DeviceKind, InnerPath, Language, Mutant, SourceFiles, Splice, unknown_name};

/// How much of an expression a mutant's description quotes.
const QUOTED: usize = 70;

#[derive(Clone, Debug)]
pub struct Automatic {
    pub mutant: Mutant,
    pub file: InnerPath,
    pub line: usize,
    /// It lies in a branch that `__CUDA_ARCH__` keeps from a GPU.
    pub host_only: bool,
    /// Changes with the function that holds it, and with whatever in its file that function names or is named by.
    pub fingerprint: String,
    /// The lines of its whole expression, and of its function.
    pub expression_lines: RangeInclusive<usize>,
    pub function_lines: RangeInclusive<usize>,
    /// The same for those of its file that the compiler keeps or drops together: in one function, `#if` or `if constexpr`.
    pub region: usize,
    statement: Option<usize>,
    hook: Hook,
}

impl Automatic {
    /// Whether a source with switches can switch it on, or at least mark its site.
    pub fn has_hook(&self) -> bool {
        !matches!(self.hook, Hook::None) && Language::of(&self.file) == Some(Language::Cpp)
    }

    /// A change that has no effect, and alters the compiled code if this mutant's statement is compiled at all.
    pub fn stand_in(&self) -> Option<Mutant> {
        let new = " { volatile int lab_stand_in = 0; (void)lab_stand_in; } ".to_owned();
        let splice = Splice { file: self.file.clone(), at: self.statement?, old: Vec::new(), new, prelude: "" };
        Some(Mutant { change: Change::Splice(splice), ..self.mutant.clone() })
    }
}

/// Lines that were left alone, counted from 1 with both ends included.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unreadable {
    pub line: usize,
    pub end_line: usize,
    pub why: &'static str,
}

/// The target's mutants in the order of the source, and what could not be read.
pub fn generate(source: &dyn SourceFiles, target: &AutoTarget) -> Result<(Vec<Automatic>, Vec<Unreadable>), String> {
    let file = &target.file;
    let text = source.read(file).map_err(|error| format!("{file}: {error}"))?;
    let (is_python, spares_tests) = (Language::of(file) == Some(Language::Python), target.functions.is_empty());
    let code = if is_python { String::from_utf8(text.clone()).ok() } else { syntax::plain_code(&text) };
    let code = code.ok_or_else(|| format!("{file}: its code is not UTF-8"))?;
    let tree = if is_python { python::parse(&code) } else { syntax::parse(&code) };
    let tree = tree.ok_or_else(|| format!("{file}: it is too large or too tangled to parse"))?;
    let mut walked = match is_python {
        true => python::walk(tree.root_node(), &code, spares_tests),
        false => walk::walk(tree.root_node(), &code, &stores::Helpers::new(&target.stores)?, spares_tests),
    };
    let line_ends: Vec<_> = code.match_indices('\n').map(|(at, _)| at).collect();
    let line = |at: usize| 1 + line_ends.partition_point(|end| *end < at);
    if !target.functions.is_empty() {
        let mut regions = Vec::new();
        for name in &target.functions {
            let definitions = crate::scope::definitions(file.as_str(), &text, name);
            if definitions.is_empty() {
                return Err(format!("{file}: {}", unknown_name("function", name, walked.functions.iter().copied())));
            }
            regions.extend(definitions);
        }
        let lines: Vec<_> = regions.iter().map(|region| (line(region.start), line(region.end))).collect();
        walked.found.retain(|found| regions.iter().any(|region| region.contains(&found.fault.range.start)));
        walked.unreadable.retain(|it| lines.iter().any(|&(first, last)| it.line <= last && first <= it.end_line));
    }
    let (mut repeats, mut fingerprints) = (HashMap::new(), Fingerprints::new(&walked.definitions));
    let branches = if is_python { Vec::new() } else { branches(&code) };
    let mutants = walked.found.into_iter().map(|found| {
        let branch = branches.get(found.line - 1).copied();
        let name = name(file, &code, &found);
        let count = *repeats.entry(name.clone()).and_modify(|count| *count += 1).or_insert(1);
        let name = if count > 1 { format!("{name}-{count}") } else { name };
        let fingerprint = fingerprints.of(found.owner);
        let Fault { operator, range, new, hook, effect, prelude } = found.fault;
        let old = quoted(&code[range.clone()]);
        let about =
            effect.map_or_else(|| format!("{old} becomes {}", quoted(&new)), |effect| format!("{old} {effect}"));
        let splice = Splice { file: file.clone(), at: range.start, old: text[range].to_vec(), new, prelude };
        Automatic {
            mutant: Mutant {
                about: Some(about),
                operator: Some(operator.to_owned()),
                only_on: (branch == Some(Branch::Gpu)).then_some(DeviceKind::Cuda),
                ..Mutant::new(name, Change::Splice(splice))
            },
            file: file.clone(),
            line: found.line,
            host_only: branch == Some(Branch::Host),
            fingerprint,
            expression_lines: line(found.unit.start)..=line(found.unit.end),
            function_lines: line(found.function.start)..=line(found.function.end),
            region: found.region,
            statement: found.statement,
            hook,
        }
    });
    Ok((mutants.collect(), walked.unreadable))
}

/// Keeps `count` items, in an order that follows from the seed. A name's place does not depend on the other names.
pub fn sample<T>(items: &mut Vec<T>, count: usize, seed: u64, name: impl Fn(&T) -> &str) {
    items.sort_by_cached_key(|item| *blake3::hash(format!("{seed} {}", name(item)).as_bytes()).as_bytes());
    items.truncate(count);
}

/// It depends on the function and on the expression around the site, and not on layout or position.
fn name(file: &InnerPath, code: &str, found: &Found<'_>) -> String {
    let Fault { operator, range, new, .. } = &found.fault;
    // How a value is doubled goes by what is known of its type, which an edit elsewhere may change.
    let new = &new.replace("lab::twice", "2 *");
    let parts = [&code[found.unit.start..range.start], &code[range.clone()], new, &code[range.end..found.unit.end]];
    let squeezed = parts.map(|part| part.split_whitespace().collect::<String>()).join(" ");
    format!("{file}:{}:{operator}:{}", found.owner, &blake3::hash(squeezed.as_bytes()).to_hex()[..6])
}

fn quoted(code: &str) -> String {
    let line = code.split_whitespace().collect::<Vec<_>>().join(" ");
    match line.char_indices().nth(QUOTED) {
        Some((end, _)) => format!("`{}…`", &line[..end]),
        None => format!("`{line}`"),
    }
}
