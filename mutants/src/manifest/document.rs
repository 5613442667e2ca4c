//! One TOML file, and errors that point into it.

use serde::de::DeserializeOwned;

use crate::unknown_name;

/// A mistake in `lab.toml` or in a file that it names.
#[derive(Debug, thiserror::Error)]
#[error("{place}: {message}")]
pub struct ManifestError {
    /// The file and the line.
    pub place: String,
    pub message: String,
}

pub(super) struct Document<'a> {
    file: &'a str,
    text: String,
}

impl<'a> Document<'a> {
    /// Takes UTF-8, with or without a byte order mark, and UTF-16 with one.
    pub fn decode(file: &'a str, bytes: &[u8]) -> Result<Self, ManifestError> {
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
        let document = Self { file, text: text.replace("\r\n", "\n") };
        match document.text.find(char::REPLACEMENT_CHARACTER).filter(|_| is_malformed) {
            Some(at) => Err(document.error(at, "this is not UTF-8; save the file as UTF-8")),
            None => Ok(document),
        }
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, ManifestError> {
        toml::from_str(&self.text).map_err(|error| {
            let at = error.span().map_or(0, |span| span.start);
            let line = self.text.lines().nth(line_of(self.text.as_bytes(), at) - 1).unwrap_or_default();
            let unseen = if line.contains(['\u{a0}', '“', '”', '‘', '’']) {
                " (the line has a no-break space or curly quotes, which TOML takes only inside a string)"
            } else {
                ""
            };
            self.error(at, with_suggestion(error.message().trim_end()) + unseen)
        })
    }

    pub fn place(&self, offset: usize) -> String {
        format!("{}:{}", self.file, line_of(self.text.as_bytes(), offset))
    }

    pub fn error(&self, offset: usize, message: impl Into<String>) -> ManifestError {
        ManifestError { place: self.place(offset), message: message.into() }
    }
}

fn line_of(text: &[u8], offset: usize) -> usize {
    1 + text.iter().take(offset).filter(|&&byte| byte == b'\n').count()
}

/// Rewords serde's "unknown field `a`, expected one of `b`, `c`".
fn with_suggestion(message: &str) -> String {
    let reworded = [("unknown field `", "key"), ("unknown variant `", "value")].iter().find_map(|(opening, kind)| {
        let (name, known) = message.strip_prefix(opening)?.rsplit_once("`, expected ")?;
        Some(unknown_name(kind, name, known.split('`').skip(1).step_by(2)))
    });
    reworded.unwrap_or_else(|| message.to_owned())
}
