//! Whether a build changed an artifact's code.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::time::SystemTime;

use exl3_mutants::InnerPath;
use object::read::archive::ArchiveFile;
use object::{Object, ObjectSection};

use crate::protocol::Kernel;
use crate::scratch::Confined;

/// Sections with these prefixes hold code and data. The others hold names, among them those of nvcc's temporary
/// files, which differ on every build.
const CODE_SECTIONS: [&str; 7] =
    [".text", ".rodata", ".data", ".tdata", ".nv_fatbin", "__nv_relfatbin", ".nv.constant"];

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Artifacts {
    pub code: BTreeSet<Kernel>,
    written: Vec<Option<SystemTime>>,
}

impl Artifacts {
    /// A folder stands for the files in it. The error says which artifact cannot be read.
    pub fn read(root: &Path, paths: &[InnerPath]) -> Result<Self, String> {
        let mut artifacts = Self::default();
        for path in paths {
            let name = path.as_str().strip_prefix("{scratch}/").unwrap_or(path.as_str());
            let added = Confined(root).locate(Path::new(name)).and_then(|real| artifacts.add(&real));
            added.map_err(|error| match error.kind() {
                std::io::ErrorKind::NotFound => format!("The artifact {name} is missing after the build."),
                _ => format!("The artifact {name} cannot be read: {error}."),
            })?;
        }
        Ok(artifacts)
    }

    fn add(&mut self, path: &Path) -> std::io::Result<()> {
        let found = path.symlink_metadata()?;
        if found.is_dir() {
            let entries: BTreeSet<_> = fs::read_dir(path)?.flatten().map(|entry| entry.path()).collect();
            return entries.iter().try_for_each(|entry| self.add(entry));
        }
        if found.is_file() {
            let mut hasher = blake3::Hasher::new();
            hash_code(&fs::read(path)?, &mut hasher);
            self.code.insert(Kernel { name: path.display().to_string(), code_hash: hasher.finalize().to_string() });
            self.written.push(found.modified().ok());
        }
        Ok(())
    }
}

/// Of an ELF file or an archive of them, the code and data; of any other file, everything.
fn hash_code(bytes: &[u8], hasher: &mut blake3::Hasher) {
    if let Some(archive) = ArchiveFile::parse(bytes).ok().filter(|archive| !archive.is_thin()) {
        archive.members().flatten().flat_map(|member| member.data(bytes)).for_each(|member| hash_code(member, hasher));
        return;
    }
    let elf = object::File::parse(bytes).ok();
    let is_code = |name: &str| CODE_SECTIONS.iter().any(|prefix| name.starts_with(prefix));
    let sections = elf.iter().flat_map(|elf| elf.sections()).filter(|section| section.name().is_ok_and(is_code));
    let sections: Vec<_> = sections.flat_map(|section| section.data()).collect();
    for part in if sections.is_empty() { vec![bytes] } else { sections } {
        hasher.update(part);
    }
}
