//! Mutant schemata: one source that holds many mutants, to switch between at run time.

use std::collections::BTreeMap;

use super::Automatic;
use super::fault::{Hook, ID};
use super::stores::TWICE;
use crate::edit::with_prelude;
use crate::marks::Board;
use crate::{DeviceKind, FileChange, InnerPath, Patched, SourceFiles, Stale};

const HEADER: &str = "lab-switches.h";
/// As in the header. There can be no more switches than this.
const REACHED: u16 = 0x8000;

const CPU_DEVICE: &str =
    "#define LAB_INLINE static CPU_INLINE\n#define lab_mark cpu::mark\n#define lab_variant cpu::variant\n";

/// What gives the source its variant and takes its marks.
#[derive(Clone, Debug)]
pub enum Runtime {
    CpuDevice,
    Board(Board),
}

/// A mutant's place in [`Schemata`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Switched {
    pub id: u16,
    /// Otherwise the source only marks its site, and it needs a build of its own.
    pub has_switch: bool,
}

impl Switched {
    /// Whether a run of the real kernel that left these marks, in order, executed the site.
    pub fn is_reached(self, marks: &[u16]) -> bool {
        self.may_differ(marks) || marks.binary_search(&(REACHED + self.id)).is_ok()
    }

    /// Whether the mutant might have computed anything else in that run.
    pub fn may_differ(self, marks: &[u16]) -> bool {
        marks.binary_search(&self.id).is_ok()
    }
}

pub struct Schemata {
    pub source: Patched,
    /// For each mutant that was given; `None` where the source does not even mark its site.
    pub switches: Vec<Option<Switched>>,
}

/// Text that replaces `removed` bytes at `at`. Sorted, insertions nest as their ranges do.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Insertion {
    at: usize,
    order: (u8, i64, i64),
    removed: usize,
    text: String,
}

impl Schemata {
    pub fn new<'a>(
        source: &dyn SourceFiles,
        mutants: impl IntoIterator<Item = &'a Automatic>,
        runtime: &Runtime,
    ) -> Result<Self, Stale> {
        let (mut files, mut ids) = (BTreeMap::<&InnerPath, Vec<Insertion>>::new(), 1..REACHED);
        let place = |mutant: &'a Automatic| {
            let is_compiled = matches!(runtime, Runtime::Board(_)) || mutant.mutant.only_on != Some(DeviceKind::Cuda);
            let id = if mutant.has_hook() && is_compiled { ids.next() } else { None }?;
            files.entry(&mutant.file).or_default().extend(insertions(&mutant.hook, id));
            Some(Switched { id, has_switch: matches!(mutant.hook, Hook::Switch(_)) })
        };
        let switches = mutants.into_iter().map(place).collect();
        let (header, mut changes) = ([TWICE, include_str!("switches.h")].concat(), Vec::new());
        let prelude = match runtime {
            // A user's build knows only the files that it has.
            Runtime::Board(board) => board.c_prelude(&header),
            Runtime::CpuDevice => {
                let (file, after) = (InnerPath::new(HEADER).map_err(Stale)?, [CPU_DEVICE, &header].concat().into());
                changes.push(FileChange { file, before: Vec::new(), after });
                format!("#include \"{HEADER}\"\n")
            }
        };
        for (file, insertions) in files {
            let before = source.read(file).map_err(|error| Stale(format!("{file}: {error}")))?;
            let after = with_prelude(&prelude, &inserted(&before, insertions));
            changes.push(FileChange { file: file.clone(), before, after });
        }
        Ok(Self { source: Patched { files: changes }, switches })
    }
}

fn insertions(hook: &Hook, id: u16) -> Vec<Insertion> {
    let insertion =
        |at, order, removed, text: &str| Insertion { at, order, removed, text: text.replace(ID, &id.to_string()) };
    match hook {
        Hook::None => Vec::new(),
        Hook::Mark(at) => vec![insertion(*at, (1, 0, 0), 0, &format!(" lab_mark({ID}); "))],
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
    let (mut result, mut done) = (Vec::new(), 0);
    for Insertion { at, removed, text: new, .. } in insertions {
        result.extend_from_slice(&text[done..at]);
        result.extend(new.bytes());
        done = at + removed;
    }
    result.extend_from_slice(&text[done..]);
    result
}
