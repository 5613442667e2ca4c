//! What the headers alone say of a checkpoint, and everything they show to be wrong.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::error::lossy_path;
use crate::load::Loader;
use crate::{Checkpoint, Config, Dtype, Marker, Problem, Tensor, Weights};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Layout {
    /// As exllamav3's converter writes it.
    Converter,
    /// Routed experts cut into `ranks` slices.
    RankSliced { ranks: usize },
    /// Routed experts under transformers' names.
    Transformers,
}

/// The matrices that share one format.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Storage {
    /// `EXL3`, `MXFP4`, or the type of a plain matrix.
    pub format: String,
    /// Bits a weight.
    pub bits: f64,
    /// `mcg`, `mul1` or `3inst`, for EXL3.
    pub codebook: Option<&'static str>,
    pub matrices: usize,
    /// Without scales.
    pub bytes: u64,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Summary {
    #[serde(serialize_with = "lossy_path")]
    pub folder: PathBuf,
    pub files: usize,
    pub file_bytes: u64,
    pub tensors: usize,
    /// Tensors that the model does not take, such as a vision tower's.
    pub unused_tensors: usize,
    /// Bytes of the tensors that the model takes.
    pub weight_bytes: u64,
    /// The part of `weight_bytes` that is the token table.
    pub embedding_bytes: u64,
    pub config: Option<Config>,
    pub has_drafter_tensors: bool,
    pub layout: Option<Layout>,
    /// Largest first.
    pub storage: Vec<Storage>,
    pub problems: Vec<Problem>,
    /// As [`Checkpoint::outline`] gives it.
    #[serde(skip)]
    pub outline: Option<Weights>,
}

impl Summary {
    /// Reads no tensor and maps no file. Goes on past every problem that it can.
    pub fn read(path: impl AsRef<Path>) -> Self {
        let mut checkpoint = match Checkpoint::scan(path.as_ref()) {
            Ok(checkpoint) => checkpoint,
            Err(problem) => return Self { folder: path.as_ref().into(), problems: vec![problem], ..Self::default() },
        };
        let mut problems = std::mem::take(&mut checkpoint.problems);
        let config = checkpoint.config().map_err(|error| problems.extend(error.problems)).ok();
        let mut loader = Loader::new(&checkpoint);
        let outline = config.as_ref().and_then(|config| loader.model(config));
        if config.is_none() {
            checkpoint.exl3_layers().into_iter().for_each(|layer| drop(loader.stored_linear(layer)));
        }
        problems.append(&mut loader.problems);
        let taken: Vec<&Tensor> = loader.taken.iter().map(|&(tensor, _)| tensor).collect();
        Self {
            folder: checkpoint.folder().into(),
            files: checkpoint.files.len(),
            file_bytes: checkpoint.files.values().copied().fold(0, u64::saturating_add),
            tensors: checkpoint.tensors.len(),
            unused_tensors: checkpoint.tensors.len().saturating_sub(taken.len()),
            weight_bytes: taken.iter().map(|tensor| tensor.byte_len() as u64).fold(0, u64::saturating_add),
            embedding_bytes: checkpoint.tensors.get("embed.weight").map_or(0, |table| table.byte_len() as u64),
            layout: config.as_ref().map(|_| layout(&taken)),
            config,
            has_drafter_tensors: checkpoint.has_dspark_tensors(),
            storage: storage(&checkpoint, &taken),
            problems,
            outline,
        }
    }
}

fn layout(taken: &[&Tensor]) -> Layout {
    let rank = |tensor: &&Tensor| tensor.name().rsplit('.').nth(1)?.strip_prefix("rank")?.parse::<usize>().ok();
    match taken.iter().filter_map(rank).max() {
        Some(last) => Layout::RankSliced { ranks: last + 1 },
        None if taken.iter().any(|tensor| tensor.name().contains(".mlp.experts.")) => Layout::Transformers,
        None => Layout::Converter,
    }
}

fn storage(checkpoint: &Checkpoint, taken: &[&Tensor]) -> Vec<Storage> {
    let mut groups = BTreeMap::<(Dtype, usize, Option<&'static str>), (usize, u64)>::new();
    for tensor in taken {
        let key = match (tensor.name().rsplit_once('.'), tensor.shape()) {
            (Some((layer, "trellis")), &[_, _, words]) => {
                (tensor.dtype(), words, Some(checkpoint.marker_of(layer).map_or("3inst", Marker::name)))
            }
            (Some((_, "weight")), [_, _]) if matches!(tensor.dtype(), Dtype::I8 | Dtype::Other(_)) => {
                (Dtype::I8, 16 * 4, None)
            }
            (Some((_, "weight")), [_, _]) => (tensor.dtype(), tensor.dtype().bytes_for(16 * 8).unwrap_or(0), None),
            _ => continue,
        };
        let (matrices, bytes) = groups.entry(key).or_default();
        *matrices += 1;
        *bytes = bytes.saturating_add(tensor.byte_len() as u64);
    }
    let groups = groups.into_iter().map(|((dtype, sixteenths, codebook), (matrices, bytes))| {
        let format = match dtype {
            Dtype::I16 => "EXL3".into(),
            Dtype::I8 => "MXFP4".into(),
            plain => plain.to_string(),
        };
        Storage { format, bits: sixteenths as f64 / 16.0, codebook, matrices, bytes }
    });
    let mut storage: Vec<Storage> = groups.collect();
    storage.sort_by_key(|group| std::cmp::Reverse(group.bytes));
    storage
}
