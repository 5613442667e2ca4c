//! `lab dequant`.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use exl3_checkpoint::{Checkpoint, Dtype, Marker, Matrix, Tensor, write_safetensors};
use exl3_oracle::{exl3, linear};
use serde_json::json;

use crate::cli::Shared;
use crate::output::Printout;

const COMPANIONS: [&str; 5] = [
    "config.json",
    "quantization_config.json",
    "model.safetensors.index.json",
    "tokenizer.json",
    "tokenizer_config.json",
];

/// Write one EXL3 layer's decoded and dense matrices as safetensors
#[derive(clap::Args)]
#[command(after_help = "The file holds `inner`, F16 (k, n), and `weight`, F32 (n, k), at the stored widths.\n\n\
    Example:\n  lab dequant fixtures/tiny layers.0.ffn.experts.0.w1 -o w1.safetensors")]
pub struct Args {
    /// A checkpoint of any architecture: a folder, or a safetensors file
    path: PathBuf,
    /// The layer's name, without `.trellis`
    layer: String,
}

pub fn run(args: Args, shared: &Shared) -> anyhow::Result<Printout> {
    let out = shared.out.as_deref().context("give the file to write with -o FILE")?;
    let checkpoint = Checkpoint::open(&args.path)?;
    let name = args.layer.strip_suffix(".trellis").unwrap_or(&args.layer);
    if !checkpoint.contains(&format!("{name}.trellis")) {
        bail!("{}: {}", args.path.display(), no_such_layer(&checkpoint, name));
    }
    ensure!(!is_part_of(&checkpoint, out), "{} is part of the checkpoint; give -o another file", out.display());
    let layer = checkpoint.linear(name)?;
    let Matrix::Exl3(stored) = &layer.matrix else { bail!("{name} is not an EXL3 layer") };

    let (k, n) = (layer.inputs, layer.outputs);
    let inner =
        Tensor::new("inner", Dtype::F16, [k, n], exl3::inner(stored).iter().flat_map(|v| v.to_le_bytes()).collect());
    let weight = Tensor::from_f32("weight", Dtype::F32, [n, k], &linear::dense_f32(&layer));
    write_safetensors(out, &[inner, weight])?;

    let (bits, codebook) = (stored.trellis.shape()[2] as f64 / 16.0, stored.marker.map_or("3inst", Marker::name));
    let text = format!("{name}: {k} inputs, {n} outputs, {bits} bits, {codebook}; wrote {}", out.display());
    let file = out.to_string_lossy();
    Ok(Printout::new(text, json!({"layer": name, "k": k, "n": n, "bits": bits, "codebook": codebook, "file": file})))
}

/// Whether writing through `out` would change one of the checkpoint's files, by whatever name or link.
pub(super) fn is_part_of(checkpoint: &Checkpoint, out: &Path) -> bool {
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    let Some(out) = identity(out) else { return false };
    let beside = COMPANIONS.map(|name| checkpoint.folder().join(name));
    checkpoint.files().chain(beside.iter().map(PathBuf::as_path)).any(|file| identity(file) == Some(out))
}

fn no_such_layer(checkpoint: &Checkpoint, name: &str) -> String {
    if checkpoint.contains(&format!("{name}.weight")) {
        return format!("layer {name} is stored as a plain `.weight`, not as EXL3");
    }
    let mut layers = checkpoint.exl3_layers();
    if layers.is_empty() {
        return format!("there is no EXL3 layer {name}, nor any other");
    }
    let shared_prefix = |layer: &str| layer.bytes().zip(name.bytes()).take_while(|(a, b)| a == b).count();
    layers.sort_by_key(|layer| std::cmp::Reverse(shared_prefix(layer)));
    let nearest: Vec<String> = layers.iter().take(4).map(|layer| layer.escape_debug().to_string()).collect();
    format!("there is no EXL3 layer {name}; the nearest of {} are {}", layers.len(), nearest.join(", "))
}
