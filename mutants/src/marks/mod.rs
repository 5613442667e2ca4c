//! Marks by the thousand, in host and device code, which leave a test as it was. Switches and `lab reach` use them.

mod functions;

use std::path::{Path, PathBuf};

pub use self::functions::{Function, Functions};

/// Marks are numbered below this. Mark 0 says that a marked file was loaded.
pub const MARKS: usize = 1 << 16;
/// The words of `lab_board` before its marks.
const HEAD: usize = 12;
/// Errors in the lab's own text are reported past this line, and not at one of the user's.
const OWN_LINES: usize = 900_000;

/// What switches and marks provoke, in a build that takes warnings as errors.
const WARNINGS: &str = "pragmas unknown-warning-option unknown-pragmas pedantic attributes array-bounds bool-compare \
    bool-operation c++17-extensions cast-qual comma conversion declaration-after-statement div-by-zero double-promotion \
    duplicated-branches float-conversion float-equal int-in-bool-context maybe-uninitialized misleading-indentation \
    narrowing nonnull null-dereference old-style-cast parentheses return-type sequence-point shadow shift-count-overflow \
    shift-negative-value sign-compare sign-conversion stringop-overflow type-limits uninitialized unused-but-set-parameter \
    unused-but-set-variable unused-function unused-macros unused-value unused-variable useless-cast vla \
    zero-as-null-pointer-constant";
const NVCC_WARNINGS: &str = "39,62,63,68,174,177,179,186,514,550,940,2361,20011,20013,20014,20015";

/// A file that marked code maps into memory.
#[derive(Clone, Debug)]
pub struct Board(pub PathBuf);

impl Board {
    /// The file's content before a run of this variant.
    pub fn blank(variant: u16) -> Vec<u8> {
        let mut bytes = u32::from(variant).to_ne_bytes().to_vec();
        bytes.resize(HEAD + MARKS, 0);
        bytes
    }

    /// The marks, in order. `None` if a process ended, or reset its GPU, before those there were collected.
    pub fn read(bytes: &[u8]) -> Option<Vec<u16>> {
        let (head, marks) = bytes.split_at_checked(HEAD)?;
        let (armed, collected) = (&head[4..8], &head[8..]);
        (armed == collected)
            .then(|| (0..=u16::MAX).zip(marks).filter(|(_, mark)| **mark != 0).map(|(id, _)| id).collect())
    }

    /// What opens a marked file of C, C++ or CUDA. It defines `lab_mark` and `lab_variant`, which `more` may use.
    pub(crate) fn c_prelude(&self, more: &str) -> String {
        let quiet: String =
            WARNINGS.split_whitespace().map(|it| format!("#pragma GCC diagnostic ignored \"-W{it}\"\n")).collect();
        let path = format!("\"{}\"", octal(&self.0));
        let board = include_str!("board.h").replace("@MARKS@", &MARKS.to_string()).replace("@PATH@", &path);
        format!(
            "#line {OWN_LINES}\n{quiet}#ifdef __NVCC__\n#pragma nv_diag_suppress {NVCC_WARNINGS}\n#endif\n{board}{more}"
        )
    }

    /// Defines `_lab_mark`.
    fn python_prelude(&self) -> String {
        format!(
            "\n@__import__('functools').lru_cache(None)\n\
             def _lab_mark(id, os=__import__('os')):\n    \
                 board = os.open(b'{}', os.O_WRONLY)\n    \
                 os.pwrite(board, b'\\1', {HEAD} + id), os.close(board)\n\
             _lab_mark(0)\n",
            octal(&self.0)
        )
    }
}

/// For a string literal of C or of Python.
fn octal(path: &Path) -> String {
    path.as_os_str().as_encoded_bytes().iter().map(|byte| format!("\\{byte:03o}")).collect()
}
