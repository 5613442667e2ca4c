//! Reads a safetensors header. The `safetensors` crate's reader needs the whole file in memory, keeps the last of two
//! equal names, and cannot say which tensor is at fault.

use std::fmt;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;
use serde::de::{Deserializer, Error as _, IgnoredAny, MapAccess, SeqAccess, Visitor};

use crate::error::MAX_PROBLEMS;
use crate::tensor::TensorFile;
use crate::text::{LFS_POINTER, is_lfs_pointer};
use crate::{Dtype, Problem, Tensor};

/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;
const MAX_AXES: usize = 16;

/// The tensors that a file describes. Their bytes may be used only if there is no problem.
pub(crate) struct Header {
    pub tensors: Vec<Tensor>,
    pub problems: Vec<Problem>,
}

/// Fails when not even the names can be known.
pub(crate) fn read(path: &Path, mut file: impl Read, length: u64, source: &Arc<TensorFile>) -> Result<Header, Problem> {
    let problem = |cause: String| Problem::in_file(path, cause);
    let unreadable = |error: std::io::Error| problem(format!("cannot be read: {error}"));
    let mut start = Vec::new();
    file.by_ref().take(32).read_to_end(&mut start).map_err(unreadable)?;
    if is_lfs_pointer(&start) {
        return Err(problem(LFS_POINTER.into()));
    }
    let Some((&prefix, rest)) = start.split_first_chunk() else {
        return Err(problem(format!("is truncated: {length} bytes are too few for a header")));
    };
    let header_bytes = u64::from_le_bytes(prefix);
    if header_bytes == 0 || header_bytes > MAX_HEADER_BYTES {
        return Err(problem(format!(
            "is not a safetensors file: it claims a header of {header_bytes} bytes, outside the limit of 1 to \
             {MAX_HEADER_BYTES}"
        )));
    }
    let data_start = 8 + header_bytes;
    if data_start > length {
        return Err(problem(format!("is truncated: its header needs {data_start} bytes and it has {length}")));
    }
    let mut json = Vec::with_capacity(header_bytes as usize);
    rest.chain(file).take(header_bytes).read_to_end(&mut json).map_err(unreadable)?;
    let Entries(entries) =
        serde_json::from_slice(&json).map_err(|error| problem(format!("has a damaged header: {error}")))?;
    Ok(place(path, entries, data_start as usize, length as usize, source))
}

/// Checks each entry's size, and that the entries fill the file without overlap.
fn place(
    path: &Path,
    mut entries: Vec<(String, Entry)>,
    start: usize,
    length: usize,
    source: &Arc<TensorFile>,
) -> Header {
    entries.sort_by_key(|(_, entry)| entry.data_offsets);
    let (mut tensors, mut problems) = (Vec::with_capacity(entries.len()), Vec::new());
    let (mut filled, mut first_cut_off) = (0, None);
    for (name, Entry { dtype, shape: Shape(shape), data_offsets: (from, to) }) in &entries {
        let dtype = Dtype::from(*dtype);
        let bytes = shape.iter().try_fold(1, |n: usize, &axis| n.checked_mul(axis)).and_then(|n| dtype.bytes_for(n));
        let cause = match bytes {
            None => Some(format!("shape {shape:?} of {dtype} has an impossible size")),
            Some(bytes) if to.checked_sub(*from) != Some(bytes) => {
                Some(format!("shape {shape:?} of {dtype} takes {bytes} bytes, but its offsets are {from} to {to}"))
            }
            Some(bytes) if bytes > 0 && *from < filled => Some("its bytes overlap another tensor's".into()),
            Some(_) => None,
        };
        let range = start.saturating_add(*from)..start.saturating_add(*to);
        match cause {
            Some(cause) if problems.len() < MAX_PROBLEMS => problems.push(Problem::in_tensor(path, name, cause)),
            None if range.end > length => first_cut_off = first_cut_off.or(Some(name)),
            _ => {}
        }
        filled = filled.max(*to);
        tensors.push(Tensor::view(name, dtype, shape, source.clone(), range));
    }
    let needed = start.saturating_add(filled);
    if let Some(name) = first_cut_off {
        let cause = format!("the file is truncated here: it has {length} of {needed} bytes");
        problems.push(Problem::in_tensor(path, name, cause));
    } else if problems.is_empty() && needed < length {
        problems.push(Problem::in_file(path, format!("has {} stray bytes after its last tensor", length - needed)));
    }
    Header { tensors, problems }
}

#[derive(Deserialize)]
struct Entry {
    dtype: safetensors::Dtype,
    shape: Shape,
    data_offsets: (usize, usize),
}

/// Every entry, repeated names included.
struct Entries(Vec<(String, Entry)>);

impl<'de> Deserialize<'de> for Entries {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Entries(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Entries {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a map of tensors")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(name) = map.next_key::<String>()? {
            if name == "__metadata__" {
                map.next_value::<IgnoredAny>()?;
            } else {
                let entry = map.next_value().map_err(|error| A::Error::custom(format!("tensor {name}: {error}")))?;
                self.0.push((name, entry));
            }
        }
        Ok(self)
    }
}

/// A shape of at most [`MAX_AXES`] axes, so that a header cannot take much more memory than its own size.
struct Shape(Vec<usize>);

impl<'de> Deserialize<'de> for Shape {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Shape(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Shape {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a shape")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut axes: A) -> Result<Self, A::Error> {
        while let Some(axis) = axes.next_element()? {
            if self.0.len() == MAX_AXES {
                return Err(A::Error::custom(format!("its shape is over the limit of {MAX_AXES} axes")));
            }
            self.0.push(axis);
        }
        Ok(self)
    }
}
