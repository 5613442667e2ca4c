//! One source that holds many mutants, for the cpu device to switch between at run time.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::bytes::{NoExpand, Regex};

use super::Automatic;
use super::fault::{Hook, ID};
use crate::{FileChange, InnerPath, Patched, SourceFiles, Stale};

const HEADER: &str = "lab-variants.h";
/// As in the header. There can be no more variants than this.
const REACHED: u16 = 0x8000;

/// Clang wants a loop straight after it, where a mark may now stand.
static UNROLL: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"#pragma unroll[^\n]*").expect("a fixed pattern"));

/// A mutant's place in [`Variants`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Variant {
    pub id: u16,
    /// Otherwise the source only marks its site, and it needs a build of its own.
    pub is_switched: bool,
}

impl Variant {
    /// Whether a run of the real kernel that left these marks, in order, executed the site.
    pub fn is_reached(self, marks: &[u16]) -> bool {
        self.may_differ(marks) || marks.binary_search(&(REACHED + self.id)).is_ok()
    }

    /// Whether the mutant might have computed anything else in that run.
    pub fn may_differ(self, marks: &[u16]) -> bool {
        marks.binary_search(&self.id).is_ok()
    }
}

pub struct Variants {
    pub source: Patched,
    /// For each mutant that was given; `None` where the source does not even mark its site.
    pub variants: Vec<Option<Variant>>,
}

/// Text that replaces `removed` bytes at `at`. Sorted, insertions nest as their ranges do.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Insertion {
    at: usize,
    order: (u8, i64, i64),
    removed: usize,
    text: String,
}

impl Variants {
    pub fn new<'a>(source: &dyn SourceFiles, mutants: impl IntoIterator<Item = &'a Automatic>) -> Result<Self, Stale> {
        let (mut files, mut ids) = (BTreeMap::<&InnerPath, Vec<Insertion>>::new(), 1..REACHED);
        let place = |mutant: &'a Automatic| {
            let id = if matches!(mutant.hook, Hook::None) { None } else { ids.next() }?;
            files.entry(&mutant.file).or_default().extend(insertions(&mutant.hook, id));
            Some(Variant { id, is_switched: matches!(mutant.hook, Hook::Switch(_)) })
        };
        let variants = mutants.into_iter().map(place).collect();
        let (file, after) = (InnerPath::new(HEADER).map_err(Stale)?, include_bytes!("variants.h").to_vec());
        let mut changes = vec![FileChange { file, before: Vec::new(), after }];
        for (file, insertions) in files {
            let before = source.read(file).map_err(|error| Stale(format!("{file}: {error}")))?;
            changes.push(FileChange { file: file.clone(), after: inserted(&before, insertions), before });
        }
        Ok(Self { source: Patched { files: changes }, variants })
    }
}

fn insertions(hook: &Hook, id: u16) -> Vec<Insertion> {
    let insertion =
        |at, order, removed, text: &str| Insertion { at, order, removed, text: text.replace(ID, &id.to_string()) };
    match hook {
        Hook::None => Vec::new(),
        Hook::Mark(at) => vec![insertion(*at, (1, 0, 0), 0, &format!("cpu::mark({ID}); "))],
        Hook::Switch(switch) => {
            // Of several around one range, the one that parts it in two is innermost.
            let (length, inward) =
                (switch.range.len() as i64, i64::from(switch.middle.is_some()) << 16 | i64::from(id));
            let opening = insertion(switch.range.start, (2, -length, inward), 0, &format!(" {}", switch.before));
            let closing = insertion(switch.range.end, (0, length, -inward), 0, &switch.after);
            let middle = switch.middle.iter().map(|(token, text)| insertion(token.start, (3, 0, 0), token.len(), text));
            [opening, closing].into_iter().chain(middle).collect()
        }
    }
}

fn inserted(text: &[u8], mut insertions: Vec<Insertion>) -> Vec<u8> {
    insertions.sort();
    let (mut result, mut done) = (format!("#include \"{HEADER}\"\n#line 1\n").into_bytes(), 0);
    for Insertion { at, removed, text: new, .. } in insertions {
        result.extend_from_slice(&text[done..at]);
        result.extend(new.bytes());
        done = at + removed;
    }
    result.extend_from_slice(&text[done..]);
    UNROLL.replace_all(&result, NoExpand(b"")).into_owned()
}
