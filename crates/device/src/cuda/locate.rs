//! Where NVRTC and cuBLASLt may be installed.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::{env, fs};

/// Within a toolkit (JetPack's too), a conda environment, or a pip `site-packages`.
const LIBRARY_FOLDERS: [&str; 9] = [
    "",
    "lib64",
    "lib",
    "targets/x86_64-linux/lib",
    "targets/aarch64-linux/lib",
    "targets/sbsa-linux/lib",
    "nvidia/cu13/lib",
    "nvidia/cuda_nvrtc/lib",
    "nvidia/cublas/lib",
];

/// Libraries to try, best first. `LAB_NVRTC`, a file or a folder, rules out all others.
pub fn candidates() -> Vec<PathBuf> {
    match chosen() {
        Some(chosen) => libraries_at(&chosen, "libnvrtc.so"),
        None => installed("libnvrtc.so", &["libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so"]),
    }
}

/// Those in the usual places whose names start so, and then `names`, which are left to the loader's path.
pub fn installed(prefix: &str, names: &[&str]) -> Vec<PathBuf> {
    let mut roots: Vec<_> = ["CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"].into_iter().filter_map(variable).collect();
    roots.extend(["/usr/local/cuda", "/opt/cuda"].map(PathBuf::from));
    roots.extend(entries(Path::new("/usr/local"), "cuda-"));
    roots.extend(env::var_os("PYTHONPATH").iter().flat_map(env::split_paths).filter(|path| path.is_absolute()));
    let prefixes =
        [variable("VIRTUAL_ENV"), variable("CONDA_PREFIX"), variable("HOME").map(|home| home.join(".local"))];
    for prefix in prefixes.into_iter().flatten().chain(["/usr/local", "/usr"].map(PathBuf::from)) {
        for python in entries(&prefix.join("lib"), "python3") {
            roots.extend([python.join("site-packages"), python.join("dist-packages")]);
        }
    }
    let by_name = names.iter().map(PathBuf::from);
    distinct(roots.iter().flat_map(|root| libraries_under(root, prefix)).chain(by_name).collect())
}

/// A toolkit reaches one file by many links.
fn distinct(mut libraries: Vec<PathBuf>) -> Vec<PathBuf> {
    let mut seen = HashSet::new();
    libraries.retain(|path| seen.insert(path.canonicalize().unwrap_or_else(|_| path.clone())));
    libraries
}

pub fn chosen() -> Option<PathBuf> {
    variable("LAB_NVRTC")
}

/// NVRTC loads this companion by name, which fails unless it is on the loader's path or already loaded.
pub fn builtins_beside(library: &Path) -> Vec<PathBuf> {
    library.parent().map(|folder| entries(folder, "libnvrtc-builtins.so.")).unwrap_or_default()
}

pub fn variable(name: &str) -> Option<PathBuf> {
    std::path::absolute(env::var_os(name)?).ok()
}

/// That file, or those in that folder whose names start so.
pub fn libraries_at(path: &Path, prefix: &str) -> Vec<PathBuf> {
    if path.is_file() { vec![path.to_owned()] } else { distinct(libraries_under(path, prefix)) }
}

fn libraries_under(root: &Path, prefix: &str) -> Vec<PathBuf> {
    LIBRARY_FOLDERS.iter().flat_map(|folder| entries(&root.join(folder), prefix)).collect()
}

/// In reverse order of name, which puts later versions first.
fn entries(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    let mut paths: Vec<_> = (fs::read_dir(folder).into_iter().flatten().flatten())
        .filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix))
        .map(|entry| entry.path())
        .collect();
    paths.sort_by(|a, b| b.cmp(a));
    paths
}
