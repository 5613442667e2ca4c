//! Between text and token ids.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::{Mutex, OnceLock, PoisonError};

use anyhow::{Context, anyhow, ensure};
use exl3_checkpoint::{LFS_POINTER, decode_text, is_lfs_pointer};

const LARGEST_FILE: u64 = 256 << 20;

/// A conversation comes again with every turn, and encoding a long one takes longer than resuming it. So the ids of
/// texts this long are remembered, up to a total.
const SHORTEST_REMEMBERED: usize = 256;
const MOST_REMEMBERED: usize = 32 << 20;

/// A file's text, without its byte-order mark. Errors do not name the file.
pub fn read_text(path: &Path) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    File::open(path).and_then(|file| file.take(LARGEST_FILE + 1).read_to_end(&mut bytes)).context("cannot be read")?;
    ensure!(bytes.len() as u64 <= LARGEST_FILE, "is over the limit of {} MiB", LARGEST_FILE >> 20);
    Ok(decode_text(&bytes).map_err(anyhow::Error::msg)?.into_owned())
}

#[derive(Default)]
struct Remembered {
    ids: HashMap<String, Vec<u32>>,
    bytes: usize,
}

pub struct Tokenizer {
    whole: tokenizers::Tokenizer,
    without_added_tokens: OnceLock<tokenizers::Tokenizer>,
    remembered: Mutex<Remembered>,
}

fn encode(tokenizer: &tokenizers::Tokenizer, text: &str) -> anyhow::Result<Vec<u32>> {
    Ok(tokenizer.encode_fast(text, false).map_err(|error| anyhow!(error))?.get_ids().to_vec())
}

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
        let mut whole = read_text(path).and_then(parse)?;
        // DeepSeek's file carries training settings that would pad or cut a prompt.
        whole.with_padding(None).with_truncation(None).map_err(|error| anyhow!(error))?;
        Ok(Self { whole, without_added_tokens: OnceLock::new(), remembered: Mutex::default() })
    }

    /// Text that spells a special token becomes that token.
    pub fn encode(&self, text: &str) -> anyhow::Result<Vec<u32>> {
        encode(&self.whole, text)
    }

    /// As `encode`, with `bos` in front unless the text starts with it.
    pub fn encode_prompt(&self, text: &str, bos: u32) -> anyhow::Result<Vec<u32>> {
        let ids = self.encode(text)?;
        Ok([&[bos], ids.strip_prefix(&[bos]).unwrap_or(&ids)].concat())
    }

    /// Text that spells a special token stays text.
    pub fn encode_plain(&self, text: &str) -> anyhow::Result<Vec<u32>> {
        let remembered = || self.remembered.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(ids) = remembered().ids.get(text) {
            return Ok(ids.clone());
        }
        let plain = self.without_added_tokens.get_or_init(|| {
            let mut plain = self.whole.clone();
            plain.with_added_vocabulary(tokenizers::AddedVocabulary::new());
            plain
        });
        let ids = encode(plain, text)?;
        if text.len() >= SHORTEST_REMEMBERED {
            let mut remembered = remembered();
            if remembered.bytes + text.len() > MOST_REMEMBERED {
                *remembered = Remembered::default();
            }
            remembered.bytes += text.len();
            remembered.ids.insert(text.into(), ids.clone());
        }
        Ok(ids)
    }

    /// Whether the start of a text already has more than `tokens`, which spares encoding a huge one only to refuse it.
    pub fn starts_with_more_than(&self, text: &str, tokens: usize) -> bool {
        /// Twice what ordinary text takes.
        const BYTES_A_TOKEN: usize = 8;
        /// A cut word may take more tokens than the whole of it.
        const CUT: usize = 256;
        let end = (BYTES_A_TOKEN * (tokens + CUT)..text.len()).find(|&end| text.is_char_boundary(end));
        end.is_some_and(|end| self.encode(&text[..end]).is_ok_and(|ids| ids.len() > tokens + CUT))
    }

    pub fn id_of(&self, token: &str) -> Option<u32> {
        self.whole.token_to_id(token)
    }

    pub fn decode(&self, ids: &[u32]) -> anyhow::Result<String> {
        self.whole.decode(ids, false).map_err(|error| anyhow!(error))
    }

    /// One token's text, with U+FFFD for a part of a character.
    pub fn spell(&self, id: u32) -> String {
        self.decode(&[id]).unwrap_or_default()
    }

    /// One token's bytes, which may be a part of a character.
    pub fn bytes(&self, id: u32) -> Option<Vec<u8>> {
        let text = self.spell(id);
        if !text.contains(char::REPLACEMENT_CHARACTER) {
            return Some(text.into_bytes());
        }
        // A byte-level vocabulary spells a printable byte as itself, and the others in order from U+0100.
        let unprintable = || (0..=b' ').chain(0x7F..=0xA0).chain([0xAD]);
        let byte = |letter: char| u8::try_from(letter).ok().or_else(|| unprintable().nth(letter as usize - 0x100));
        self.whole.id_to_token(id)?.chars().map(byte).collect()
    }
}

/// Turns ids into text one at a time, holding back the bytes of an unfinished character.
#[derive(Default)]
pub struct Decoder {
    ids: Vec<u32>,
    /// What has been returned of those ids' text.
    prefix: String,
    prefix_index: usize,
}

impl Decoder {
    pub fn push(&mut self, tokenizer: &Tokenizer, id: u32) -> String {
        let Self { ids, prefix, prefix_index } = self;
        let text = tokenizers::step_decode_stream(&tokenizer.whole, vec![id], false, ids, prefix, prefix_index);
        text.ok().flatten().unwrap_or_default()
    }

    /// What is still held back.
    pub fn finish(self, tokenizer: &Tokenizer) -> String {
        tokenizer.decode(&self.ids).unwrap_or_default().strip_prefix(&self.prefix).unwrap_or_default().into()
    }
}
