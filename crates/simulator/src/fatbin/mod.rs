//! Takes the PTX out of what nvcc and NVRTC make: a fat binary, a cubin, or PTX itself.

mod cubin;
mod lines;

use object::{Object, ObjectSection};
use std::io::Read;

type Result<T> = std::result::Result<T, String>;

/// Where a program or library keeps its fat binaries.
pub const FAT_BINARY_SECTION: &str = ".nv_fatbin";
const MAGIC: [u8; 4] = 0xba55_ed50u32.to_le_bytes();
const ELF_MAGIC: &[u8] = b"\x7fELF";
const LZ4: u64 = 0x2000;
const ZSTD: u64 = 0x8000;
const MAX_BYTES: usize = 1 << 30;
const DAMAGED: &str = "a fat binary that cannot be read";

struct Entry<'a> {
    is_ptx: bool,
    arch: u32,
    flags: u64,
    payload: &'a [u8],
    unpacked_bytes: usize,
}

fn field<const BYTES: usize>(bytes: &[u8], at: usize) -> Result<usize> {
    let field = bytes.get(at..at + BYTES).ok_or(DAMAGED)?;
    Ok(field.iter().rev().fold(0, |value, &byte| value << 8 | usize::from(byte)))
}

/// The length of an image, or None for text. `read` gives its first bytes.
pub fn length(mut read: impl FnMut(usize) -> Vec<u8>) -> Result<Option<usize>> {
    let length = match read(4).as_slice() {
        magic if magic == MAGIC => {
            let header = read(16);
            field::<8>(&header, 8)?.saturating_add(field::<2>(&header, 6)?)
        }
        ELF_MAGIC => {
            // Its two tables come last.
            let header = read(64);
            let end = |start, at| {
                Ok::<_, String>(
                    field::<8>(&header, start)?.saturating_add(field::<2>(&header, at)? * field::<2>(&header, at + 2)?),
                )
            };
            end(32, 54)?.max(end(40, 58)?)
        }
        _ => return Ok(None),
    };
    if length <= MAX_BYTES { Ok(Some(length)) } else { Err(DAMAGED.into()) }
}

/// The PTX that best suits a card: the newest that it could run, or else the oldest. None if there is no code at all.
pub fn ptx(image: &[u8], arch: u32) -> Result<Option<String>> {
    if image.starts_with(ELF_MAGIC) {
        return cubin::ptx(image).map(Some);
    } else if !image.starts_with(&MAGIC) {
        return Ok(Some(text(image)));
    }
    let mut entries = entries(image)?;
    entries.sort_by_key(|entry| (entry.arch > arch, entry.arch.abs_diff(arch), !entry.is_ptx));
    let mut found = entries.iter().map(Entry::ptx);
    found.next().map(|first| first.or_else(|why| found.find_map(Result::ok).ok_or(why))).transpose()
}

/// The code in an ELF file's fat binaries: as PTX where there is any, and without the line numbers that any edit moves.
pub fn device_code(file: &[u8]) -> Option<Vec<u8>> {
    let mut rest = object::File::parse(file).ok()?.section_by_name(FAT_BINARY_SECTION)?.data().ok()?;
    let mut code = Vec::new();
    while let Some(start) = rest.iter().position(|&byte| byte != 0) {
        let image = Some(&rest[start..]).filter(|image| image.starts_with(&MAGIC))?;
        for entry in entries(image).ok()? {
            let is_code = |line: &&str| !matches!(line.split_whitespace().next(), Some(".loc" | ".file"));
            match entry.ptx() {
                Ok(ptx) => code.extend(ptx.split_inclusive('\n').filter(is_code).flat_map(str::bytes)),
                Err(_) => code.extend(entry.payload),
            }
        }
        rest = image.get(length(|bytes| image.iter().copied().take(bytes).collect()).ok()??.max(1)..)?;
    }
    Some(code)
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).into()
}

fn entries(image: &[u8]) -> Result<Vec<Entry<'_>>> {
    let (start, length) = (field::<2>(image, 6)?, field::<8>(image, 8)?);
    let (mut rest, mut entries) = (image.get(start..).and_then(|body| body.get(..length)).ok_or(DAMAGED)?, Vec::new());
    while !rest.is_empty() {
        let (header, body) = rest.split_at_checked(field::<4>(rest, 4)?).ok_or(DAMAGED)?;
        let (payload, next) = body.split_at_checked(field::<8>(header, 8)?).ok_or(DAMAGED)?;
        let (kind, flags) = (field::<2>(header, 0)?, field::<8>(header, 40)? as u64);
        let payload =
            if flags & (LZ4 | ZSTD) == 0 { payload } else { payload.get(..field::<4>(header, 16)?).ok_or(DAMAGED)? };
        let (arch, unpacked_bytes) = (field::<4>(header, 28)? as u32, field::<8>(header, 56)?);
        // Any other kind, such as the input of link-time optimisation, fails as a cubin.
        entries.push(Entry { is_ptx: kind == 1, arch, flags, payload, unpacked_bytes });
        rest = next;
    }
    Ok(entries)
}

impl Entry<'_> {
    fn ptx(&self) -> Result<String> {
        self.unpack().and_then(|payload| if self.is_ptx { Ok(text(&payload)) } else { cubin::ptx(&payload) })
    }

    fn unpack(&self) -> Result<Vec<u8>> {
        let unpacked = if self.flags & (LZ4 | ZSTD) == 0 {
            Some(self.payload.to_vec())
        } else if self.unpacked_bytes > MAX_BYTES {
            None
        } else if self.flags & LZ4 != 0 {
            // LZ4 expands by less than this.
            lz4_flex::block::decompress(self.payload, self.unpacked_bytes.min(256 * self.payload.len())).ok()
        } else {
            let (decoder, mut bytes) = (ruzstd::decoding::StreamingDecoder::new(self.payload).ok(), Vec::new());
            decoder
                .and_then(|decoder| decoder.take(self.unpacked_bytes as u64).read_to_end(&mut bytes).ok())
                .map(|_| bytes)
        };
        unpacked.ok_or_else(|| DAMAGED.into())
    }
}
