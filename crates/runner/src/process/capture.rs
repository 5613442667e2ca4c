//! Output kept within bounds, since a mutant may print for ever.

use std::collections::VecDeque;

/// Of a command's output, this much from the start and this much from the end is searched for patterns.
const SEARCHED: usize = 32 << 20;
/// The same for a log in the record.
const LOGGED: usize = 16 << 10;

#[derive(Default)]
pub(super) struct Capture {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    dropped: usize,
}

impl Capture {
    pub fn push(&mut self, bytes: &[u8]) {
        let (head, tail) = bytes.split_at(bytes.len().min(SEARCHED - self.head.len()));
        self.head.extend_from_slice(head);
        self.tail.extend(tail);
        let excess = self.tail.len().saturating_sub(SEARCHED);
        self.tail.drain(..excess);
        self.dropped += excess;
    }

    pub fn into_text(mut self) -> String {
        if self.dropped > 0 {
            self.head.extend(gap(self.dropped).bytes());
        }
        self.head.extend(self.tail);
        String::from_utf8_lossy(&self.head).into_owned()
    }
}

/// The text, with its middle left out if it is too long for the record.
pub(crate) fn abridged(text: &str) -> String {
    let bytes = text.as_bytes();
    if bytes.len() <= 2 * LOGGED {
        return text.to_owned();
    }
    let (head, tail) = (&bytes[..LOGGED], &bytes[bytes.len() - LOGGED..]);
    format!("{}{}{}", String::from_utf8_lossy(head), gap(bytes.len() - 2 * LOGGED), String::from_utf8_lossy(tail))
}

fn gap(bytes: usize) -> String {
    format!("\n[{bytes} bytes left out]\n")
}
