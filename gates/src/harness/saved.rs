//! A red case's inputs and outputs, as a safetensors file.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use exl3_oracle::Rows;
use safetensors::Dtype;
use safetensors::tensor::TensorView;

use super::Result;

pub(super) fn save(folder: &Path, case: &str, tensors: &BTreeMap<String, Rows>) -> Result<()> {
    let mut views = Vec::new();
    for (name, rows) in tensors {
        let shape = vec![rows.count(), rows.width()];
        views.push((name, TensorView::new(Dtype::F64, shape, bytemuck::cast_slice(rows.values()))?));
    }
    fs::create_dir_all(folder)?;
    let stem = case.replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "-");
    Ok(fs::write(folder.join(format!("{stem}.safetensors")), safetensors::serialize(views, None)?)?)
}
