//! Reads small text files as editors and shells save them.

use std::borrow::Cow;
use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::Path;

use encoding_rs::{Encoding, UTF_8};
use serde::de::DeserializeOwned;

use crate::Problem;

pub const LFS_POINTER: &str = "is a Git LFS pointer, not the file itself; run `git lfs pull`";

pub fn is_lfs_pointer(bytes: &[u8]) -> bool {
    bytes.starts_with(b"version https://git-lfs") || bytes.starts_with(b"version https://hawser")
}

/// Decodes UTF-8, or UTF-16 with a byte-order mark, and drops the mark. The error is the cause.
pub fn decode_text(bytes: &[u8]) -> Result<Cow<'_, str>, String> {
    let (encoding, mark) = Encoding::for_bom(bytes).unwrap_or((UTF_8, 0));
    let text = encoding.decode_without_bom_handling_and_without_replacement(&bytes[mark..]);
    text.ok_or_else(|| format!("is not {} text", encoding.name()))
}

pub(crate) fn parse_json<T: DeserializeOwned>(file: &Path, bytes: &[u8]) -> Result<T, Problem> {
    if is_lfs_pointer(bytes) {
        return Err(Problem::in_file(file, LFS_POINTER));
    }
    let text = decode_text(bytes).map_err(|cause| Problem::in_file(file, cause))?;
    let parsed = serde_json::from_str(&text).or_else(|_| serde_json::from_str(&quote_non_finite(&text)));
    parsed.map_err(|error| Problem::in_file(file, format!("cannot be read as JSON: {error}")))
}

/// Python writes `NaN` and `Infinity` bare, which JSON forbids. As strings they matter only under a key that we read.
fn quote_non_finite(text: &str) -> String {
    let (mut quoted, mut rest, mut in_string, mut escaped) = (String::new(), text, false, false);
    while let Some(next) = rest.chars().next() {
        if !in_string && let Some(word) = ["NaN", "Infinity", "-Infinity"].into_iter().find(|w| rest.starts_with(w)) {
            quoted.extend(["\"", word, "\""]);
            rest = &rest[word.len()..];
        } else {
            in_string ^= next == '"' && !escaped;
            escaped = next == '\\' && !escaped;
            quoted.push(next);
            rest = &rest[next.len_utf8()..];
        }
    }
    quoted
}

/// Opens a regular file and gives its length. Opening a pipe would hang.
pub(crate) fn open_file(path: &Path) -> Result<(File, u64), Problem> {
    let problem = |error: std::io::Error| match error.kind() {
        ErrorKind::NotFound if path.is_symlink() => Problem::in_file(path, "is a link whose target is missing"),
        ErrorKind::NotFound => Problem::in_file(path, "is missing"),
        _ => Problem::in_file(path, format!("cannot be opened: {error}")),
    };
    let metadata = path.metadata().map_err(problem)?;
    if !metadata.is_file() {
        return Err(Problem::in_file(path, "is not a regular file"));
    }
    Ok((File::open(path).map_err(problem)?, metadata.len()))
}

pub(crate) fn read_file(path: &Path, limit: u64) -> Result<Vec<u8>, Problem> {
    let (file, length) = open_file(path)?;
    if length > limit {
        return Err(Problem::in_file(path, format!("is {length} bytes long, over the limit of {limit}")));
    }
    let mut bytes = Vec::with_capacity(length as usize);
    let read = file.take(limit).read_to_end(&mut bytes);
    read.map(|_| bytes).map_err(|error| Problem::in_file(path, format!("cannot be read: {error}")))
}
