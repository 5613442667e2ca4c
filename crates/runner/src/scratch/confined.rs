//! Files under one folder, reached by no link that leads out of it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use exl3_mutants::{InnerPath, SourceFiles};

/// The folder is canonical.
#[derive(Clone, Copy)]
pub(crate) struct Confined<'a>(pub &'a Path);

impl Confined<'_> {
    /// Where the path really leads; it must exist.
    pub fn locate(self, path: &Path) -> io::Result<PathBuf> {
        let real = self.0.join(path).canonicalize()?;
        if !real.starts_with(self.0) {
            return Err(io::Error::other(format!("a symbolic link leads out of the project, to {}", real.display())));
        }
        Ok(real)
    }

    /// Replaces an existing file with a new one, so that a hard link to the old is not written through.
    pub fn replace(self, file: &InnerPath, bytes: &[u8]) -> io::Result<()> {
        let real = self.locate(file.as_ref())?;
        let mut new = tempfile::NamedTempFile::new_in(real.parent().unwrap_or(self.0))?;
        new.write_all(bytes)?;
        new.as_file().set_permissions(real.metadata()?.permissions())?;
        touch(new.as_file())?;
        new.persist(real)?;
        Ok(())
    }
}

/// The file system's own clock is coarse, and a build tool ignores a source that is no newer than its output.
pub(super) fn touch(file: &File) -> io::Result<()> {
    file.set_modified(SystemTime::now())
}

impl SourceFiles for Confined<'_> {
    fn read(&self, file: &InnerPath) -> io::Result<Vec<u8>> {
        let real = self.locate(file.as_ref())?;
        if real.is_file() { fs::read(real) } else { Err(io::Error::other("not a regular file")) }
    }
}
