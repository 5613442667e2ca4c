//! The board of a scratch copy: the file that gives marked code its switch, and takes its marks.

use std::path::Path;
use std::{fs, io};

use exl3_mutants::marks::Board;

use crate::scratch::{CACHES, remove_any};

pub(super) fn of(copy: &Path) -> Board {
    Board(copy.join(CACHES).join("board"))
}

/// The file is a new one, so that a process which still maps the last cannot mark it.
pub(super) fn set(copy: &Path, switch: u16) -> io::Result<()> {
    let Board(file) = of(copy);
    remove_any(&file).and_then(|()| fs::create_dir_all(copy.join(CACHES)))?;
    fs::write(file, Board::blank(switch))
}

pub(super) fn marks(copy: &Path) -> Option<Vec<u16>> {
    Board::read(&fs::read(of(copy).0).ok()?)
}
