//! A named, typed view of bytes in a mapped file or in memory.

use std::borrow::Cow;
use std::fmt;
use std::fs::File;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use bytemuck::Pod;
use half::{bf16, f16};
use memmap2::{Mmap, UncheckedAdvice};

use crate::text::open_file;
use crate::{Dtype, Problem};

/// The bytes that tensors view.
pub(crate) struct TensorFile {
    path: PathBuf,
    backing: Backing,
}

enum Backing {
    Memory(Cow<'static, [u8]>),
    /// Mapped only when a tensor is handed out, so the header pass needs no address space.
    File {
        length: u64,
        map: OnceLock<Mmap>,
    },
}

impl TensorFile {
    pub(crate) fn file(path: &Path, length: u64) -> Arc<Self> {
        Arc::new(Self { path: path.into(), backing: Backing::File { length, map: OnceLock::new() } })
    }

    pub(crate) fn memory(label: &str, bytes: impl Into<Cow<'static, [u8]>>) -> Arc<Self> {
        Arc::new(Self { path: label.into(), backing: Backing::Memory(bytes.into()) })
    }

    fn map(&self) -> Result<(), Problem> {
        let Backing::File { length, map } = &self.backing else { return Ok(()) };
        if map.get().is_some() {
            return Ok(());
        }
        let problem = |cause: String| Problem::in_file(&self.path, cause);
        let file = File::open(&self.path).map_err(|error| problem(format!("cannot be opened: {error}")))?;
        // SAFETY: the map is read-only. Like every loader that maps, we rely on the file not being rewritten in use.
        let mapped = unsafe { Mmap::map(&file) }.map_err(|error| {
            problem(format!("its {length} bytes cannot be mapped: {error}; is address space capped (ulimit -v)?"))
        })?;
        if mapped.len() as u64 != *length {
            return Err(problem("changed size while it was being read".into()));
        }
        map.get_or_init(|| mapped);
        Ok(())
    }

    fn release(&self, range: Range<usize>) {
        if let Backing::File { map, .. } = &self.backing
            && let Some(map) = map.get()
        {
            // SAFETY: the map is shared and read-only, so a dropped page comes back from the file unchanged.
            // Advice that fails costs only memory.
            let _ = unsafe { map.unchecked_advise_range(UncheckedAdvice::DontNeed, range.start, range.len()) };
        }
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        match &self.backing {
            Backing::Memory(bytes) => bytes,
            Backing::File { map, .. } => map.get().expect("a file is mapped before its tensors are handed out"),
        }
    }
}

/// A row-major, little-endian tensor. Clones share the bytes.
#[derive(Clone)]
pub struct Tensor {
    name: Arc<str>,
    dtype: Dtype,
    shape: Arc<[usize]>,
    source: Arc<TensorFile>,
    range: Range<usize>,
}

impl Tensor {
    /// # Panics
    /// If `bytes` is not as long as the type and shape say.
    pub fn new(name: impl AsRef<str>, dtype: Dtype, shape: impl AsRef<[usize]>, bytes: Vec<u8>) -> Self {
        let (name, shape) = (name.as_ref(), shape.as_ref());
        assert_eq!(dtype.bytes_for(shape.iter().product()), Some(bytes.len()), "bytes of {name}, {dtype} {shape:?}");
        let range = 0..bytes.len();
        Self::view(name, dtype, shape, TensorFile::memory("(memory)", bytes), range)
    }

    /// `values` rounded to `dtype`, which is one of [`Dtype::FLOATS`].
    pub fn from_f32(name: impl AsRef<str>, dtype: Dtype, shape: impl AsRef<[usize]>, values: &[f32]) -> Self {
        let bytes = match dtype {
            Dtype::F16 => values.iter().flat_map(|&v| f16::from_f32(v).to_le_bytes()).collect(),
            Dtype::Bf16 => values.iter().flat_map(|&v| bf16::from_f32(v).to_le_bytes()).collect(),
            Dtype::F32 => bytemuck::cast_slice(values).to_vec(),
            other => panic!("{} cannot be made as {other} from floats", name.as_ref()),
        };
        Self::new(name, dtype, shape, bytes)
    }

    pub(crate) fn view(
        name: &str,
        dtype: Dtype,
        shape: &[usize],
        source: Arc<TensorFile>,
        range: Range<usize>,
    ) -> Self {
        Self { name: name.into(), dtype, shape: shape.into(), source, range }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn shared_name(&self) -> Arc<str> {
        self.name.clone()
    }

    pub fn dtype(&self) -> Dtype {
        self.dtype
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The file that holds it, or a label for bytes in memory.
    pub fn file(&self) -> &Path {
        &self.source.path
    }

    /// A problem that names this tensor and its file.
    pub fn problem(&self, cause: impl fmt::Display) -> Problem {
        Problem::in_tensor(self.file(), self.name(), cause)
    }

    pub fn byte_len(&self) -> usize {
        self.range.len()
    }

    /// The stored bytes, at any alignment.
    pub fn bytes(&self) -> &[u8] {
        &self.source.bytes()[self.range.clone()]
    }

    /// The stored bytes, copied into aligned elements.
    pub fn to_vec<T: Pod>(&self) -> Vec<T> {
        assert!(self.byte_len().is_multiple_of(size_of::<T>()), "{self:?} is no whole number of such elements");
        bytemuck::pod_collect_to_vec(self.bytes())
    }

    /// The exact values.
    ///
    /// # Panics
    /// If the type is not one of [`Dtype::FLOATS`].
    pub fn to_f32(&self) -> Vec<f32> {
        use half::slice::HalfFloatSliceExt;
        match self.dtype {
            Dtype::F16 => self.to_vec::<f16>().to_f32_vec(),
            Dtype::Bf16 => self.to_vec::<bf16>().to_f32_vec(),
            Dtype::F32 => self.to_vec(),
            _ => panic!("{self:?} is not a float tensor"),
        }
    }

    /// A view of part of axis 0.
    pub fn rows(&self, rows: Range<usize>) -> Self {
        assert!(rows.start <= rows.end && self.shape.first() >= Some(&rows.end), "rows {rows:?} of {self:?}");
        let row_bytes = self.byte_len().checked_div(self.shape[0]).unwrap_or(0);
        let shape = [&[rows.len()], &self.shape[1..]].concat();
        let range = self.range.start + rows.start * row_bytes..self.range.start + rows.end * row_bytes;
        Self { shape: shape.into(), range, ..self.clone() }
    }

    /// The same bytes under another name.
    pub fn renamed(&self, name: impl AsRef<str>) -> Self {
        Self { name: name.as_ref().into(), ..self.clone() }
    }

    /// Tells the kernel that these pages are no longer needed. They are read again if used again.
    pub fn release(&self) {
        self.source.release(self.range.clone());
    }

    /// Takes its whole file out of the system's file cache. The cache drops only whole runs of up to 2 MiB, which
    /// neighbouring tensors share.
    pub fn evict_file(&self) {
        if let Backing::File { length, .. } = self.source.backing
            && let Ok((file, _)) = open_file(self.file())
        {
            self.source.release(0..length as usize);
            // SAFETY: it is only advice, about a file that is open.
            unsafe { libc::posix_fadvise(file.as_raw_fd(), 0, 0, libc::POSIX_FADV_DONTNEED) };
        }
    }

    pub(crate) fn map(&self) -> Result<(), Problem> {
        self.source.map()
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {:?}", self.name, self.dtype, self.shape)
    }
}
