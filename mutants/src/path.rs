//! Paths that stay inside the tree they belong to.

use std::fmt;

use serde::Deserialize;

/// A relative path with no `..`, in its plain spelling. Symbolic links are for whoever opens it to check.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
#[serde(try_from = "String")]
pub struct InnerPath(String);

impl InnerPath {
    pub fn new(text: &str) -> Result<Self, String> {
        let parts: Vec<_> = text.split('/').filter(|part| !part.is_empty() && *part != ".").collect();
        if text.starts_with('/') || parts.contains(&"..") {
            Err(format!("the path `{text}` leaves the project; give it relative to the project, with no `..`"))
        } else if parts.is_empty() || text.contains('\0') {
            Err(format!("{text:?} does not name a file"))
        } else {
            Ok(Self(parts.join("/")))
        }
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for InnerPath {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Self::new(&text)
    }
}

impl AsRef<std::path::Path> for InnerPath {
    fn as_ref(&self) -> &std::path::Path {
        self.0.as_ref()
    }
}

impl fmt::Display for InnerPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// A language that gets automatic mutants and marks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    C,
    /// With CUDA, and every header.
    Cpp,
    Python,
}

impl Language {
    pub fn of(file: &InnerPath) -> Option<Self> {
        Some(match file.0.rsplit_once('.')?.1 {
            "c" => Self::C,
            "cc" | "cpp" | "cxx" | "cu" | "cuh" | "h" | "hh" | "hpp" | "hxx" | "inc" | "inl" | "ipp" | "tpp"
            | "hip" => Self::Cpp,
            "py" => Self::Python,
            _ => return None,
        })
    }
}
