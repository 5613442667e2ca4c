//! What is wrong with a checkpoint: every problem, each with its file, tensor and cause.

use std::fmt;
use std::path::{Path, PathBuf};

use serde::Serialize;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A pass stops at this many problems, so that a hopeless checkpoint is refused quickly.
pub(crate) const MAX_PROBLEMS: usize = 1000;
const PROBLEMS_SHOWN: usize = 50;
const CHARACTERS_SHOWN: usize = 400;

/// One fault.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Problem {
    /// The file at fault, or the folder when no file holds what is missing.
    #[serde(serialize_with = "lossy_path")]
    pub file: PathBuf,
    pub tensor: Option<String>,
    pub cause: String,
}

pub(crate) fn lossy_path<S: serde::Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&path.to_string_lossy())
}

impl Problem {
    pub fn in_file(file: impl Into<PathBuf>, cause: impl fmt::Display) -> Self {
        Self { file: file.into(), tensor: None, cause: printable(&cause.to_string()) }
    }

    pub fn in_tensor(file: impl Into<PathBuf>, tensor: &str, cause: impl fmt::Display) -> Self {
        Self { tensor: Some(printable(tensor)), ..Self::in_file(file, cause) }
    }
}

/// Text from a file may be of any length, and may hold terminal escapes.
fn printable(text: &str) -> String {
    let mut characters = text.chars().map(|c| if c.is_control() { char::REPLACEMENT_CHARACTER } else { c });
    let mut shown: String = characters.by_ref().take(CHARACTERS_SHOWN).collect();
    shown.extend(characters.next().map(|_| '…'));
    shown
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: ", printable(&self.file.to_string_lossy()))?;
        if let Some(tensor) = &self.tensor {
            write!(f, "tensor {tensor}: ")?;
        }
        f.write_str(&self.cause)
    }
}

/// One or more problems.
#[derive(Clone, PartialEq, Eq)]
pub struct Error {
    pub problems: Vec<Problem>,
}

impl Error {
    pub(crate) fn unless_empty(problems: Vec<Problem>) -> Result<()> {
        if problems.is_empty() { Ok(()) } else { Err(Self { problems }) }
    }
}

impl From<Problem> for Error {
    fn from(problem: Problem) -> Self {
        Self { problems: vec![problem] }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let count = self.problems.len();
        if count == 1 {
            return self.problems[0].fmt(f);
        }
        write!(f, "{}{count} problems:", if count >= MAX_PROBLEMS { "at least " } else { "" })?;
        for problem in self.problems.iter().take(PROBLEMS_SHOWN) {
            write!(f, "\n  {problem}")?;
        }
        if count > PROBLEMS_SHOWN {
            write!(f, "\n  and {} more", count - PROBLEMS_SHOWN)?;
        }
        Ok(())
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}
