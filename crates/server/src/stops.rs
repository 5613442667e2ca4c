//! Finds strings in text that arrives in pieces, whatever the pieces.

const MOST_STOPS: usize = 64;
const LONGEST_STOP: usize = 1024;

/// Where the longest tail of `text` starts that more text could make one of `needles`.
pub fn unfinished_tail(text: &str, needles: &[impl AsRef<str>]) -> usize {
    let longest = needles.iter().map(|needle| needle.as_ref().len()).max().unwrap_or(0);
    let mut starts = (text.len().saturating_sub(longest)..text.len()).filter(|&start| text.is_char_boundary(start));
    starts.find(|&start| needles.iter().any(|it| it.as_ref().starts_with(&text[start..]))).unwrap_or(text.len())
}

/// The start of the needle that is complete first, and that needle.
pub fn first_of<'a>(text: &str, needles: &'a [impl AsRef<str>]) -> Option<(usize, &'a str)> {
    let found = needles.iter().filter_map(|needle| Some((text.find(needle.as_ref())?, needle.as_ref())));
    found.min_by_key(|&(start, needle)| (start + needle.len(), start))
}

/// Passes text on up to the first stop string.
#[derive(Clone, Default)]
pub struct Stops {
    strings: Vec<String>,
    held: String,
    has_matched: bool,
}

impl Stops {
    /// Empty strings stop nothing.
    pub fn new(mut strings: Vec<String>) -> Result<Self, String> {
        strings.retain(|stop| !stop.is_empty());
        if strings.len() > MOST_STOPS || strings.iter().any(|stop| stop.len() > LONGEST_STOP) {
            return Err(format!("there may be {MOST_STOPS} stop strings, of up to {LONGEST_STOP} bytes each"));
        }
        Ok(Self { strings, ..Self::default() })
    }

    pub fn has_matched(&self) -> bool {
        self.has_matched
    }

    /// The text that is now sure to come before any stop string.
    pub fn push(&mut self, text: &str) -> String {
        if self.has_matched {
            return String::new();
        }
        self.held.push_str(text);
        if let Some((start, _)) = first_of(&self.held, &self.strings) {
            self.has_matched = true;
            self.held.truncate(start);
            return self.flush();
        }
        self.held.drain(..unfinished_tail(&self.held, &self.strings)).collect()
    }

    /// What was held back, once nothing can continue it.
    pub fn flush(&mut self) -> String {
        std::mem::take(&mut self.held)
    }
}
