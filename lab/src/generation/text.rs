//! Between text and token ids.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, anyhow, ensure};
use exl3_checkpoint::{LFS_POINTER, decode_text, is_lfs_pointer};

const LARGEST_FILE: u64 = 256 << 20;

/// A file's text, without its byte-order mark. Errors do not name the file.
pub fn read_text(path: &Path) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    File::open(path).and_then(|file| file.take(LARGEST_FILE + 1).read_to_end(&mut bytes)).context("cannot be read")?;
    ensure!(bytes.len() as u64 <= LARGEST_FILE, "is over the limit of {} MiB", LARGEST_FILE >> 20);
    Ok(decode_text(&bytes).map_err(anyhow::Error::msg)?.into_owned())
}

pub struct Tokenizer(tokenizers::Tokenizer);

impl Tokenizer {
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        Self::parse(path).with_context(|| path.display().to_string())
    }

    /// Errors do not name the file.
    pub fn parse(path: &Path) -> anyhow::Result<Self> {
        let parse = |text: String| {
            ensure!(!is_lfs_pointer(text.as_bytes()), LFS_POINTER);
            text.parse::<tokenizers::Tokenizer>().map_err(|error| anyhow!("is not a tokenizer: {error}"))
        };
        let mut tokenizer = read_text(path).and_then(parse)?;
        // DeepSeek's file carries training settings that would pad or cut a prompt.
        tokenizer.with_padding(None).with_truncation(None).map_err(|error| anyhow!(error))?;
        Ok(Self(tokenizer))
    }

    pub fn encode(&self, text: &str) -> anyhow::Result<Vec<u32>> {
        Ok(self.0.encode_fast(text, false).map_err(|error| anyhow!(error))?.get_ids().to_vec())
    }

    pub fn decode(&self, ids: &[u32]) -> anyhow::Result<String> {
        self.0.decode(ids, false).map_err(|error| anyhow!(error))
    }

    /// Turns ids into text one at a time, holding back the bytes of an unfinished character.
    pub fn streamer(&self) -> impl FnMut(u32) -> String {
        let mut stream = self.0.decode_stream(false);
        move |id| stream.step(id).ok().flatten().unwrap_or_default()
    }
}
