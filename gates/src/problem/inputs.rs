//! A problem's inputs as named tensors and scalar parameters.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use exl3_checkpoint::random::Format;
use exl3_checkpoint::{Checkpoint, Dtype, Linear, Matrix, Tensor};
use exl3_oracle::{Precision, Rows};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

#[derive(Default)]
pub struct Inputs {
    pub tensors: BTreeMap<String, Tensor>,
    pub parameters: Map<String, Value>,
    /// Of the layers that were added.
    pub formats: Vec<Format>,
}

impl Inputs {
    /// `parameters` is a struct of scalars.
    pub fn new(parameters: impl Serialize) -> Self {
        let Ok(Value::Object(parameters)) = serde_json::to_value(parameters) else { panic!("parameters are a struct") };
        Self { parameters, ..Self::default() }
    }

    pub fn add(&mut self, name: &str, tensor: &Tensor) {
        self.tensors.insert(name.to_owned(), tensor.renamed(name));
    }

    pub fn add_rows(&mut self, name: &str, rows: &Rows, precision: Precision) {
        let dtype = match precision {
            Precision::Fp16 => Dtype::F16,
            Precision::Bf16 => Dtype::Bf16,
            _ => Dtype::F32,
        };
        self.add(name, &Tensor::from_f32(name, dtype, [rows.count(), rows.width()], &rows.to_f32()));
    }

    /// Small weights go as F32, which every reader has.
    pub fn add_widened(&mut self, name: &str, tensor: &Tensor) {
        self.add(name, &Tensor::from_f32(name, Dtype::F32, tensor.shape(), &tensor.to_f32()));
    }

    pub fn add_ids(&mut self, name: &str, shape: &[usize], ids: impl IntoIterator<Item = i32>) {
        self.add(name, &Tensor::new(name, Dtype::I32, shape, ids.into_iter().flat_map(i32::to_le_bytes).collect()));
    }

    /// A row for each list, with −1 after a short one.
    pub fn add_id_lists(&mut self, name: &str, lists: &[Vec<usize>]) {
        let rows = id_rows(lists, lists.iter().map(Vec::len).max().unwrap_or(0));
        self.add_ids(name, &[rows.count(), rows.width()], rows.values().iter().map(|&id| id as i32));
    }

    pub fn add_layer(&mut self, name: &str, layer: &Linear) {
        self.formats.push(format_of(layer));
        for tensor in (Linear { name: name.to_owned(), ..layer.clone() }).tensors() {
            self.add(tensor.name(), &tensor);
        }
    }

    pub fn parameters<T: DeserializeOwned>(&self) -> Result<T> {
        Ok(T::deserialize(&self.parameters)?)
    }

    pub fn has(&self, name: &str) -> bool {
        self.tensors.contains_key(name)
    }

    pub fn tensor(&self, name: &str) -> Result<Tensor> {
        self.tensors.get(name).cloned().with_context(|| format!("it has no tensor `{name}`"))
    }

    pub fn rows(&self, name: &str) -> Result<Rows> {
        Ok(Rows::from_tensor(&self.tensor(name)?))
    }

    pub fn ids(&self, name: &str) -> Result<Vec<usize>> {
        Ok(self.id_lists(name)?.concat())
    }

    pub fn id_lists(&self, name: &str) -> Result<Vec<Vec<usize>>> {
        let tensor = self.tensor(name)?;
        Ok(id_lists(&Rows::widen(tensor.shape().last().copied().unwrap_or(1), &tensor.to_vec::<i32>())))
    }

    pub fn has_layer(&self, name: &str) -> bool {
        self.has(&format!("{name}.trellis")) || self.has(&format!("{name}.weight"))
    }

    /// Read apart from the others, since one case may mix codebooks as no checkpoint does.
    pub fn layer(&self, name: &str) -> Result<Linear> {
        let own = self.tensors.range(format!("{name}.")..format!("{name}/")).map(|(_, tensor)| tensor.clone());
        Ok(Checkpoint::from_tensors(own)?.linear(name)?)
    }
}

pub fn format_of(layer: &Linear) -> Format {
    match &layer.matrix {
        Matrix::Exl3(exl3) => Format::Exl3 { bits: exl3.trellis.shape()[2] as f64 / 16.0, marker: exl3.marker },
        Matrix::Dense(weight) => Format::Dense(weight.dtype()),
        Matrix::Mxfp4 { .. } => Format::Mxfp4,
        Matrix::Fp8 { .. } => Format::Fp8,
    }
}

/// A row for each list, filled up with −1.
pub fn id_rows(lists: &[Vec<usize>], width: usize) -> Rows {
    Rows::build(lists.len(), width, |row, ids| {
        ids.fill(-1.0);
        ids.iter_mut().zip(&lists[row]).for_each(|(place, &id)| *place = id as f64);
    })
}

/// Each row's ids, without the negative ones that fill it up.
pub fn id_lists(rows: &Rows) -> Vec<Vec<usize>> {
    rows.iter().map(|row| row.iter().filter(|&&id| id >= 0.0).map(|&id| id as usize).collect()).collect()
}
