//! Tells whether two builds have the same code.

use object::read::archive::ArchiveFile;
use object::{Object, ObjectSection};

/// Of an ELF image, or an archive of them, hashes the sections that `wanted` picks by name. Anything else is hashed whole.
pub fn code_hash(image: &[u8], wanted: impl Fn(&str) -> bool) -> u64 {
    let mut hasher = blake3::Hasher::new();
    add(image, &wanted, &mut hasher);
    bytemuck::pod_read_unaligned(&hasher.finalize().as_bytes()[..8])
}

fn add(image: &[u8], wanted: &dyn Fn(&str) -> bool, hasher: &mut blake3::Hasher) {
    if let Some(archive) = ArchiveFile::parse(image).ok().filter(|archive| !archive.is_thin()) {
        let members = archive.members().flatten().flat_map(|member| member.data(image));
        return members.for_each(|member| add(member, wanted, hasher));
    }
    let elf = object::File::parse(image).ok();
    let sections = elf.iter().flat_map(|elf| elf.sections()).filter(|section| section.name().is_ok_and(wanted));
    let mut sections = sections.peekable();
    if sections.peek().is_none() {
        hasher.update(image);
    }
    for section in sections {
        // Shared memory has a size but no contents.
        hasher.update(&section.size().to_le_bytes()).update(section.data().unwrap_or_default());
    }
}
