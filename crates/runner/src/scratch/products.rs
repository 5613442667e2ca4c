//! What a build has made in the copy, as against what a test has left there.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::Changes;
use super::inventory::is_object_code;
use super::snapshot::State;
use super::sources::Sources;

/// As compilers write them for make and cargo, and as Ninja keeps them.
pub(super) fn is_dependency_record(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "d") || path.ends_with(".ninja_deps")
}

/// Object code, dependency records, and whole build folders. There are none without new object code.
pub(super) fn products(root: &Path, sources: &Sources, mut changes: Changes) -> Changes {
    let is_object = |path: &PathBuf| matches!(changes[path], Some(State::File(_))) && is_object_code(&root.join(path));
    let objects: BTreeSet<_> = changes.keys().filter(|path| is_object(path)).cloned().collect();
    let outermost_new = |path: &Path| {
        path.ancestors().filter(|it| it.file_name().is_some() && !sources.has(it)).last().map(Path::to_owned)
    };
    let made: BTreeSet<_> = objects.iter().filter_map(|path| outermost_new(path)).collect();
    changes.retain(|path, _| {
        let is_record =
            !objects.is_empty() && is_dependency_record(path) && path.parent().and_then(outermost_new).is_none();
        is_record || objects.contains(path) || outermost_new(path).is_some_and(|it| made.contains(&it))
    });
    changes
}
