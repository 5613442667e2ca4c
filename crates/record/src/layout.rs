//! The names of the files in a run folder.

use std::path::Path;

pub const RECORD: &str = "run.json";
pub const PAGE: &str = "index.html";
pub const JUNIT: &str = "junit.xml";
pub const SUMMARY: &str = "summary.md";
/// Every run folder has one, which is locked while a command writes there.
pub const JOURNAL: &str = "lab-journal.jsonl";

/// A kind of file that lies in a folder for each gate: the folder above those, and the extension.
pub type Attachment = (&'static str, &'static str);

pub const LOG: Attachment = ("log", "log");
pub const DIFF: Attachment = ("diff", "diff");
/// The inputs and outputs of a red case.
pub const TENSORS: Attachment = ("red", "safetensors");

/// Whether the lab writes a file of this path, relative to a run folder.
pub fn is_written_by_lab(path: &Path) -> bool {
    let is_attachment = |(folder, extension): &Attachment| {
        path.starts_with(folder) && path.components().count() == 3 && path.extension() == Some(extension.as_ref())
    };
    [RECORD, PAGE, JUNIT, SUMMARY, JOURNAL].iter().any(|name| path == Path::new(name))
        || [LOG, DIFF, TENSORS].iter().any(is_attachment)
}
