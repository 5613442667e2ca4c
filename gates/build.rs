//! Cuts one expert block out of `fixtures/tiny`, so that an installed `lab` has real weights.

use std::error::Error;
use std::path::Path;
use std::{env, fs};

use serde_json::{Map, Value, json};

const MODEL: &str = "../fixtures/tiny/model.safetensors";
const LAYER: usize = 1;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={MODEL}");
    println!("cargo::rustc-env=EMBEDDED_LAYER={LAYER}");
    let file = fs::read(MODEL).map_err(|error| format!("{MODEL}: {error}"))?;
    let (length, rest) = file.split_first_chunk().ok_or("the model has no header")?;
    let (header, data) = rest.split_at(u64::from_le_bytes(*length) as usize);

    let mut tensors: Map<String, Value> = serde_json::from_slice(header)?;
    tensors.retain(|name, _| name.starts_with(&format!("layers.{LAYER}.ffn.")));
    let mut kept = Vec::new();
    for tensor in tensors.values_mut() {
        let [start, end]: [usize; 2] = serde_json::from_value(tensor["data_offsets"].take())?;
        tensor["data_offsets"] = json!([kept.len(), kept.len() + end - start]);
        kept.extend_from_slice(&data[start..end]);
    }
    let header = serde_json::to_vec(&tensors)?;
    let block = [&(header.len() as u64).to_le_bytes(), header.as_slice(), &kept].concat();
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("expert-block.safetensors"), block)?)
}
