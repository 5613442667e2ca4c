//! A constant, macro or type runs nowhere by itself, so a change to one is traced to the statements that use it.

use std::collections::HashSet;

use bstr::ByteSlice;

use super::file::MarkedFile;
use super::{Marks, sites};
use crate::auto::syntax::Syntax;
use crate::{Includes, InnerPath};

/// A file's place in the list, and an offset in it.
pub(super) type Place = (usize, usize);

/// Marks whatever runs the code at these places, and adds to `files` the project's others that it has to read.
/// False if the code may also run where no mark stands.
pub(super) fn mark_uses(files: &mut Vec<MarkedFile>, mut pending: Vec<Place>, project: Option<&Includes<'_>>) -> bool {
    let (mut followed, mut are_all) = (HashSet::new(), true);
    while let Some((home, offset)) = pending.pop() {
        let Some((name, is_private)) = defined_around(&files[home], offset) else {
            are_all = false;
            continue;
        };
        if !followed.insert((name.clone(), is_private.then_some(home))) {
            continue;
        }
        match project {
            _ if is_private => {}
            Some(project) => add_files_that_name(&name, files, home, project),
            None => are_all = false,
        }
        let origin = files[home].name.clone();
        for (index, file) in files.iter_mut().enumerate() {
            if is_private && index != home {
                continue;
            }
            let uses = uses_of(&name, file);
            if index == home || !has_its_own(&name, &uses, file, &origin, project) {
                pending.extend(uses.into_iter().filter(|&at| !file.mark(at)).map(|at| (index, at)));
            }
        }
    }
    are_all
}

/// The name whose definition holds the offset, and whether no other file can use it.
fn defined_around(file: &MarkedFile, offset: usize) -> Option<(String, bool)> {
    let (name, is_own) = file.token_at(offset)?.ancestors().find_map(|it| file.language.definition(it, &file.text))?;
    let word = str::from_utf8(&file.text[name.byte_range()]).ok()?;
    // An operator is used without being named.
    (sites::tokens(word.as_bytes()).len() == 1)
        .then(|| (word.to_owned(), is_own && file.language.hides_names(file.name.as_str())))
}

fn uses_of(name: &str, file: &MarkedFile) -> Vec<usize> {
    let is_use = |at: &usize| file.token_at(*at).is_some_and(|token| !file.language.is_mere_mention(token));
    file.offsets_of(name).iter().copied().filter(is_use).collect()
}

/// Kernels' files often each have a `BLOCK_SIZE`.
fn has_its_own(
    name: &str,
    uses: &[usize],
    file: &MarkedFile,
    origin: &InnerPath,
    project: Option<&Includes<'_>>,
) -> bool {
    uses.iter().any(|&at| defined_around(file, at).is_some_and(|(defined, is_private)| is_private && defined == name))
        && project.is_some_and(|project| !project.of(&file.name).contains(origin))
}

fn add_files_that_name(name: &str, files: &mut Vec<MarkedFile>, home: usize, project: &Includes<'_>) {
    let (language, folder) = (files[home].language, files[home].marks.folder.clone());
    for other in project.files.iter().filter(|other| language.is_language_of(other.as_str(), &[])) {
        if files.iter().all(|known| known.name != *other)
            && let Some(text) = project.source.read(other).ok().filter(|text| text.contains_str(name))
        {
            files.extend(MarkedFile::new(other, language, &text, Marks { folder: folder.clone(), file: files.len() }));
        }
    }
}
