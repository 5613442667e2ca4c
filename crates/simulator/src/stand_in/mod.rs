//! Builds the stand-in libraries with the host's C compiler, once, into the cache.

use crate::memory::{DEVICE_BYTES, HOST_VISIBLE_BYTES};
use crate::report::{REPORT_VARIABLE, UNSUPPORTED_EXIT};
use crate::simulation::{BINARY_VARIABLE, PROJECT_VARIABLE};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::{fs, io, process::Command};

const FORWARD: &str = include_str!("forward.c");
const LIBRARY_HEAD: &str = include_str!("library.c");
const LINKER: &str = include_str!("ld.sh");
const LINKER_NAMES: [&str; 5] = ["ld", "ld.bfd", "ld.gold", "ld.lld", "ld.mold"];
/// The stand-ins that the linker may see, since no real library needs them.
const FOR_LINKING: &str = "for-linking";
const CORE: &str = "liblab-exec.so";

/// Each library's versions, and every function that the real one exports, so that an unsupported one can be named.
const LIBRARIES: [(&str, &[u32], &str); 4] = [
    ("cudart", &[12, 13], include_str!("cudart.txt")),
    ("cublas", &[12, 13], include_str!("cublas.txt")),
    ("cublasLt", &[12, 13], include_str!("cublasLt.txt")),
    ("cuda", &[1], include_str!("cuda.txt")),
];

/// The folder of the libraries and the linker's wrappers.
pub fn folder(cache: &Path) -> io::Result<PathBuf> {
    let definitions = [
        format!("-DREPORT_VARIABLE=\"{REPORT_VARIABLE}\""),
        format!("-DBINARY_VARIABLE=\"{BINARY_VARIABLE}\""),
        format!("-DPROJECT_VARIABLE=\"{PROJECT_VARIABLE}\""),
        format!("-DUNSUPPORTED_EXIT={UNSUPPORTED_EXIT}"),
        format!("-DDEVICE_BYTES={DEVICE_BYTES}ul"),
        format!("-DHOST_VISIBLE_BYTES={HOST_VISIBLE_BYTES}ul"),
    ];
    let mut hasher = DefaultHasher::new();
    (include_str!("mod.rs"), FORWARD, LIBRARY_HEAD, LINKER, LIBRARIES, &definitions, std::env::consts::ARCH)
        .hash(&mut hasher);
    let folder = cache.join(format!("{:016x}", hasher.finish()));
    if folder.join(CORE).exists() {
        return Ok(folder);
    }
    fs::create_dir_all(cache)?;
    let building = tempfile::tempdir_in(cache)?;
    build(building.path(), &definitions)?;
    // Another process may have finished first.
    fs::rename(building.path(), &folder)
        .or_else(|error| if folder.join(CORE).exists() { Ok(()) } else { Err(error) })?;
    Ok(folder)
}

fn build(folder: &Path, definitions: &[String]) -> io::Result<()> {
    compile(folder, CORE, FORWARD, &[definitions, &["-O1".into(), "-pthread".into(), "-ldl".into()]].concat())?;
    for (name, versions, functions) in LIBRARIES {
        let forwards: String = functions.split_whitespace().map(|function| format!("FORWARD({function})\n")).collect();
        for version in versions {
            let file = format!("lib{name}.so.{version}");
            let mut flags = vec![format!("-DVERSION={version}"), CORE.into(), "-Wl,-rpath,$ORIGIN".into()];
            if name != "cuda" {
                // Programs ask for each function in a version named after the library.
                fs::write(folder.join("versions"), format!("{file} {{ global: *; }};"))?;
                flags.push("-Wl,--version-script=versions".into());
            }
            compile(folder, &file, &format!("{LIBRARY_HEAD}{forwards}"), &flags)?;
        }
    }
    symlink("libcuda.so.1", folder.join("libcuda.so"))?;
    fs::create_dir(folder.join(FOR_LINKING))?;
    for file in [CORE, "libcudart.so.12", "libcudart.so.13", "libcublas.so.12", "libcublas.so.13"] {
        symlink(format!("../{file}"), folder.join(FOR_LINKING).join(file))?;
    }
    for name in LINKER_NAMES {
        fs::write(folder.join(name), LINKER)?;
        fs::set_permissions(folder.join(name), fs::Permissions::from_mode(0o755))?;
    }
    ["source.c", "versions"].into_iter().try_for_each(|name| fs::remove_file(folder.join(name)))
}

fn compile(folder: &Path, library: &str, source: &str, flags: &[String]) -> io::Result<()> {
    fs::write(folder.join("source.c"), source)?;
    let soname = format!("-Wl,-soname,{library}");
    let mut command = Command::new("cc");
    command
        .args(["-shared", "-fPIC", "-w", "-pipe", "source.c", "-o", library, &soname])
        .args(flags)
        .current_dir(folder);
    let output =
        command.output().map_err(|error| io::Error::other(format!("a C compiler is needed, as `cc`: {error}")))?;
    if output.status.success() {
        return Ok(());
    }
    Err(io::Error::other(format!("cc could not build {library}: {}", String::from_utf8_lossy(&output.stderr))))
}
