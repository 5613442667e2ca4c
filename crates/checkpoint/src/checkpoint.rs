//! The tensors of a folder, a file or a block of memory, by name.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::config::CONFIG_FILE;
use crate::error::MAX_PROBLEMS;
use crate::folder::Folder;
use crate::header::{self, Header};
use crate::index::INDEX_FILE;
use crate::load::Loader;
use crate::quantization::{Declared, Unsettled};
use crate::tensor::TensorFile;
use crate::text::open_file;
use crate::{Config, Dtype, Error, Index, Linear, Marker, Moe, Problem, Result, Tensor, Weights};

/// The headers of a checkpoint of any architecture.
#[derive(Default)]
pub struct Checkpoint {
    folder: PathBuf,
    /// The length of each file whose header could be read.
    pub(crate) files: BTreeMap<PathBuf, u64>,
    pub(crate) tensors: HashMap<Arc<str>, Tensor>,
    /// By layer: a lone I32 under a name that EXL3 does not have.
    pub(crate) unknown_markers: HashMap<String, Tensor>,
    pub(crate) unsettled: Unsettled,
    index: Index,
    /// Whether some file's names are unknown, so that a tensor which seems missing may be in it.
    has_unread_files: bool,
    ignores_drafter: bool,
    /// Empty, except while `Summary` gathers every problem at once.
    pub(crate) problems: Vec<Problem>,
}

impl Checkpoint {
    /// Reads the headers of a folder, of the folder around a config or shard, or of a lone safetensors file.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::scan(path.as_ref())?.whole()
    }

    /// Reads safetensors bytes, static or owned. `label` stands for the file in errors.
    pub fn from_bytes(label: &str, bytes: impl Into<Cow<'static, [u8]>>) -> Result<Self> {
        let source = TensorFile::memory(label, bytes);
        let bytes = source.bytes();
        let mut checkpoint = Self { folder: label.into(), ..Self::default() };
        checkpoint.add(header::read(Path::new(label), bytes, bytes.len() as u64, &source)?);
        checkpoint.whole()
    }

    pub fn from_tensors(tensors: impl IntoIterator<Item = Tensor>) -> Result<Self> {
        let mut checkpoint = Self { folder: "(memory)".into(), ..Self::default() };
        checkpoint.add(Header { tensors: tensors.into_iter().collect(), problems: Vec::new() });
        checkpoint.whole()
    }

    /// Reads what can be read, and notes the rest in `problems`.
    pub(crate) fn scan(path: &Path) -> Result<Self, Problem> {
        let Folder { path: folder, mut files } = Folder::find(path)?;
        let mut checkpoint = Self { folder, ..Self::default() };
        let index_path = checkpoint.folder.join(INDEX_FILE);
        let mut index = Index::default();
        if index_path.symlink_metadata().is_ok() {
            match Index::read(&index_path) {
                Ok(read) => index = read,
                Err(error) => (checkpoint.problems, checkpoint.has_unread_files) = (error.problems, true),
            }
        }
        let listed: BTreeMap<_, _> =
            index.files().into_iter().map(|(file, tensor)| (checkpoint.folder.join(file), tensor)).collect();
        files.extend(listed.keys().cloned());
        if files.is_empty() {
            return Err(Problem::in_file(checkpoint.folder, "holds no .safetensors file"));
        }
        for file in files {
            if checkpoint.problems.len() >= MAX_PROBLEMS {
                checkpoint.has_unread_files = true;
                break;
            }
            if let Err(mut problem) = checkpoint.add_file(&file) {
                if let Some(tensor) = listed.get(&file) {
                    problem = Problem::in_file(file, format!("{} (it should hold {tensor})", problem.cause));
                }
                checkpoint.problems.push(problem);
                checkpoint.has_unread_files = true;
            }
        }
        checkpoint.index = index;
        // A marker that seems lost may be in a file that is already reported.
        if !checkpoint.has_unread_files {
            checkpoint.unsettled = Unsettled::of(&checkpoint).unwrap_or_default();
        }
        Ok(checkpoint)
    }

    fn add_file(&mut self, path: &Path) -> Result<(), Problem> {
        let (file, length) = open_file(path)?;
        self.add(header::read(path, file, length, &TensorFile::file(path, length))?);
        self.files.insert(path.into(), length);
        Ok(())
    }

    fn add(&mut self, header: Header) {
        self.problems.extend(header.problems);
        for tensor in header.tensors {
            if (tensor.dtype(), tensor.byte_len()) == (Dtype::I32, 4)
                && let Some((layer, suffix)) = tensor.name().rsplit_once('.')
                && !["mcg", "mul1", "scale"].contains(&suffix)
            {
                self.unknown_markers.insert(layer.into(), tensor.clone());
            }
            if let Some(earlier) = self.tensors.insert(tensor.shared_name(), tensor.clone())
                && self.problems.len() < MAX_PROBLEMS
            {
                self.problems.push(tensor.problem(format!("is stored twice: also in {}", earlier.file().display())));
            }
        }
    }

    fn whole(mut self) -> Result<Self> {
        Error::unless_empty(std::mem::take(&mut self.problems)).map(|()| self)
    }

    /// The trunk alone. The drafter's keys and tensors are then not checked.
    pub fn without_drafter(self) -> Self {
        Self { ignores_drafter: true, ..self }
    }

    /// Where `config.json` and `tokenizer.json` are.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// The safetensors files.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.files.keys().map(PathBuf::as_path)
    }

    /// Every tensor's name, sorted.
    pub fn names(&self) -> Vec<&str> {
        let mut names: Vec<&str> = self.tensors.keys().map(|name| &**name).collect();
        names.sort_unstable();
        names
    }

    /// The names of the EXL3 layers, sorted. Row-coded token tables are not among them.
    pub fn exl3_layers(&self) -> Vec<&str> {
        let layers = self.tensors.keys().filter_map(|name| name.strip_suffix(".trellis"));
        let mut layers: Vec<&str> = layers.filter(|layer| !self.is_row_coded(layer)).collect();
        layers.sort_unstable();
        layers
    }

    pub fn contains(&self, name: &str) -> bool {
        self.tensors.contains_key(name)
    }

    pub(crate) fn marker_of(&self, layer: &str) -> Option<Marker> {
        Marker::ALL.into_iter().find(|marker| self.contains(&format!("{layer}.{}", marker.name())))
    }

    /// Whether the index names this tensor.
    pub(crate) fn lists(&self, name: &str) -> bool {
        self.index.file_of(name).is_some()
    }

    pub(crate) fn is_row_coded(&self, layer: &str) -> bool {
        self.contains(&format!("{layer}.signs")) && !self.contains(&format!("{layer}.suh"))
    }

    pub fn tensor(&self, name: &str) -> Result<Tensor> {
        let tensor = self.tensors.get(name).ok_or_else(|| Problem::in_tensor(&self.folder, name, "is missing"))?;
        tensor.map()?;
        Ok(tensor.clone())
    }

    /// The problem to report for an absent tensor; none if it may be in a file that is already reported.
    pub(crate) fn missing(&self, name: &str, cause: &str) -> Option<Problem> {
        match self.index.file_of(name).map(|file| self.folder.join(file)) {
            Some(file) => self.files.contains_key(&file).then(|| Problem::in_tensor(file, name, cause)),
            None if self.has_unread_files => None,
            None => {
                let only_file = self.files.keys().next().filter(|_| self.files.len() == 1);
                Some(Problem::in_tensor(only_file.unwrap_or(&self.folder), name, cause))
            }
        }
    }

    /// One checked linear layer of any architecture, at its stored widths.
    pub fn linear(&self, name: &str) -> Result<Linear> {
        Loader::load(self, |loader| loader.stored_linear(name))
    }

    /// The folder's `config.json`, which must describe an EXL3 DeepSeek-V4.
    pub fn config(&self) -> Result<Config> {
        let file = self.folder.join(CONFIG_FILE);
        let config = Config::read(&file, self.has_dspark_tensors() && !self.ignores_drafter)?;
        let may_be_exl3 = self.has_unread_files || self.tensors.keys().any(|name| name.ends_with(".trellis"));
        if !may_be_exl3 && Declared::read(&self.folder).is_some_and(|it| it.says("quant_method", "fp8")) {
            let cause = "the quantization (`quant_method`) is \"fp8\" and no layer is EXL3: convert the model first";
            return Err(Problem::in_file(file, cause).into());
        }
        Ok(config)
    }

    /// The whole model, with names, shapes, types, scales, markers and expert ids checked.
    pub fn weights(&self) -> Result<Weights> {
        self.weights_for(&self.config()?)
    }

    /// The model as the headers give it, to be sized up. Its files are not mapped, so its tensors must not be read.
    pub fn outline(&self) -> Result<Weights> {
        let mut loader = Loader::new(self);
        loader.model(&self.config()?).filter(|_| loader.problems.is_empty()).ok_or(Error { problems: loader.problems })
    }

    /// As [`Self::weights`], with a config from elsewhere.
    pub fn weights_for(&self, config: &Config) -> Result<Weights> {
        Loader::load(self, |loader| loader.model(config))
    }

    /// One layer's checked expert block. Other tensors need not exist.
    pub fn moe(&self, config: &Config, layer: usize) -> Result<Moe> {
        Loader::load(self, |loader| loader.moe(config, "layers", layer))
    }
}

impl Weights {
    pub fn from_tensors(config: &Config, tensors: impl IntoIterator<Item = Tensor>) -> Result<Self> {
        Checkpoint::from_tensors(tensors)?.weights_for(config)
    }
}
