//! What commands have made in a kept copy, and whether a new copy would come to hold the same.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::products::is_dependency_record;
use super::sources::{Sources, is_side_file};
use crate::roles::is_prose;
use crate::variables::{self, Digested};

/// Commands, each with all that it is given.
pub(crate) struct Recipes {
    pub setup: String,
    /// Whatever may compile.
    pub builds: BTreeSet<String>,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct History {
    pub setup: String,
    pub variables: Digested,
    /// The files that `setup` opened, and the folders that it listed.
    pub setup_inputs: BTreeSet<PathBuf>,
    /// Those whose products are in the copy.
    pub builds: BTreeSet<String>,
    pub build_inputs: BTreeSet<PathBuf>,
}

impl History {
    /// Why the copy must be made anew, given the files that commands have `made` in it. Build tools overlook new
    /// flags and deleted sources, so an edit is left to them only if they have a record of depending on the file.
    pub fn outdated_by<'a>(
        &self,
        root: &Path,
        recipes: &Recipes,
        (earlier, sources): (&Sources, &Sources),
        made: impl Iterator<Item = &'a PathBuf>,
    ) -> Option<String> {
        if self.setup != recipes.setup || !self.builds.is_subset(&recipes.builds) {
            return Some("its commands or its device have changed".to_owned());
        }
        if let Some(name) = self.changed_variable(root) {
            return Some(format!("the variable {name} has changed"));
        }
        let changed = sources.changed_since(earlier);
        if let Some(path) = changed.iter().find(|path| self.setup_inputs.contains(*path)) {
            return Some(format!("`setup` reads {}", path.display()));
        }
        // That a command looked for a file leaves no trace.
        let is_made_from_source = !self.setup_inputs.is_empty() || !self.build_inputs.is_empty();
        let comes_or_goes = |path: &&PathBuf| {
            let is_inert = !self.build_inputs.contains(*path) && is_no_source(path);
            sources.has_content(path) != earlier.has_content(path) && !is_inert
        };
        if let Some(path) = changed.iter().find(comes_or_goes).filter(|_| is_made_from_source) {
            return Some(format!("{} is {}", path.display(), if sources.has(path) { "new" } else { "gone" }));
        }
        let mut unrecorded = Vec::from_iter(changed.intersection(&self.build_inputs));
        for record in made.filter(|path| is_dependency_record(path)) {
            if unrecorded.is_empty() {
                break;
            }
            let bytes = fs::read(root.join(record)).unwrap_or_default();
            let text = String::from_utf8_lossy(&bytes);
            unrecorded.retain(|path| !holds_path(&text, &path.to_string_lossy()));
        }
        unrecorded.first().map(|path| format!("the build may overlook the change to {}", path.display()))
    }

    fn changed_variable(&self, root: &Path) -> Option<String> {
        let present = variables::present();
        let names = present.keys().chain(self.variables.keys());
        let changed = BTreeSet::from_iter(names.filter(|name| present.get(*name) != self.variables.get(*name)));
        let commands = Vec::from_iter(self.builds.iter().chain([&self.setup]));
        let is_given = |name: &str| variables::steers_build(name) || commands.iter().any(|it| it.contains(name));
        let inputs = self.setup_inputs.union(&self.build_inputs).map(|path| root.join(path));
        let given = changed.iter().find(|name| is_given(name)).map(|name| (*name).clone());
        given.or_else(|| variables::named_in(changed.into_iter(), inputs).pop_first())
    }
}

/// `tol.h` is not in `abs_tol.h`, nor in `tol.hpp`. But in Ninja's record, a checksum follows a path directly.
fn holds_path(text: &str, path: &str) -> bool {
    let is_in_name = |letter: char| letter.is_ascii_alphanumeric() || "_-".contains(letter);
    let goes_on = |rest: &str| rest.starts_with(is_in_name) && !text.starts_with("# ninjadeps");
    text.match_indices(path).any(|(at, _)| !text[..at].ends_with(is_in_name) && !goes_on(&text[at + path.len()..]))
}

/// Prose, the lab's own files, and what an editor or a shell drops.
fn is_no_source(path: &Path) -> bool {
    let endings = ["lab.toml", "lab-waivers.toml", ".diff", ".patch", ".log", ".swp", ".orig", "~"];
    let is_editors = [".cache/clangd", ".idea", ".vscode"].iter().any(|folder| path.starts_with(folder));
    is_editors || is_prose(path) || is_side_file(path) || endings.iter().any(|it| path.to_string_lossy().ends_with(it))
}
