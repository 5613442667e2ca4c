//! What a build has made in the copy, as against what a test has left there.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::Changes;
use super::inventory::is_object_code;
use super::snapshot::State;
use super::sources::Sources;

/// Each marks the build folder of a tool that tracks every header.
const TOOLS_OWN: [&str; 3] = ["CMakeCache.txt", ".ninja_deps", ".rustc_info.json"];

/// As compilers write them for make and cargo, and as Ninja keeps them.
pub(super) fn is_dependency_record(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "d")
        || path.ends_with(".ninja_deps")
        || path.ends_with(".ninja_log")
}

pub(super) fn is_build_tools_own(path: &Path) -> bool {
    TOOLS_OWN.iter().any(|name| path.ends_with(name))
}

/// Object code, dependency records, and the folders of build tools. There are none without new object code.
pub(super) fn products(root: &Path, sources: &Sources, mut changes: Changes) -> Changes {
    let is_object = |path: &Path| matches!(changes[path], Some(State::File(_))) && is_object_code(&root.join(path));
    if !changes.keys().any(|path| is_object(path)) {
        return Changes::new();
    }
    let is_in_build_folder = |path: &Path| {
        let mut made = path.ancestors().filter(|it| it.file_name().is_some() && !sources.has(it));
        made.any(|folder| TOOLS_OWN.iter().any(|name| root.join(folder).join(name).exists()))
    };
    let files = changes.keys().filter(|path| is_object(path) || is_dependency_record(path) || is_in_build_folder(path));
    let kept: BTreeSet<PathBuf> = files.flat_map(|path| path.ancestors()).map(Path::to_owned).collect();
    changes.retain(|path, _| kept.contains(path));
    changes
}
