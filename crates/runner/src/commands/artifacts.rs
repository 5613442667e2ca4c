//! What a build made: whether the artifacts have other code, and whether a library may fail to load.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use exl3_mutants::InnerPath;
use object::{Object, ObjectSymbol, ReadCache};
use walkdir::WalkDir;

use crate::Services;
use crate::protocol::CodeHash;
use crate::scratch::Confined;

/// Sections with these prefixes hold code and data. The others hold names, among them those of nvcc's temporary
/// files, which differ on every build.
const CODE_SECTIONS: [&str; 7] =
    [".text", ".rodata", ".data", ".tdata", ".nv_fatbin", "__nv_relfatbin", ".nv.constant"];

/// The files that `paths` stand for, each with its hash. The error says which artifact cannot be read.
pub(super) fn code(root: &Path, paths: &[InnerPath], services: &dyn Services) -> Result<BTreeSet<CodeHash>, String> {
    let mut code = BTreeSet::new();
    for path in paths {
        let name = path.as_str().strip_prefix("{scratch}/").unwrap_or(path.as_str());
        let added = Confined(root).locate(Path::new(name)).and_then(|real| add(real, services, &mut code));
        added.map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => format!("The artifact {name} is missing after the build."),
            _ => format!("The artifact {name} cannot be read: {error}."),
        })?;
    }
    Ok(code)
}

fn add(artifact: PathBuf, services: &dyn Services, code: &mut BTreeSet<CodeHash>) -> io::Result<()> {
    for file in WalkDir::new(artifact).into_iter().flatten().filter(|entry| entry.file_type().is_file()) {
        let code_hash = code_hash(&fs::read(file.path())?, services);
        code.insert(CodeHash { name: file.path().display().to_string(), code_hash });
    }
    Ok(())
}

pub(super) fn code_hash(image: &[u8], services: &dyn Services) -> String {
    format!("{:x}", services.code_hash(image, |name| CODE_SECTIONS.iter().any(|prefix| name.starts_with(prefix))))
}

/// Whether a shared library needs a symbol that its earlier self did not. The linker lets that pass, and the loader
/// may not.
pub(super) fn needs_new_symbol(library: &Path, earlier: Option<&Path>) -> bool {
    let needed = |file: &Path| {
        let data = ReadCache::new(File::open(file).ok()?);
        let elf = object::File::parse(&data).ok()?;
        let undefined = elf.dynamic_symbols().filter(ObjectSymbol::is_undefined);
        Some(undefined.flat_map(|symbol| symbol.name_bytes()).map(<[u8]>::to_vec).collect::<BTreeSet<_>>())
    };
    let is_library = library.file_name().is_some_and(|name| name.to_string_lossy().contains(".so"));
    is_library && needed(library).is_some_and(|now| !now.is_subset(&earlier.and_then(needed).unwrap_or_default()))
}
