//! The cost of reading a checkpoint's headers, on sparse files laid out like the real rank-sliced V4-Flash.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, ensure};
use exl3_checkpoint::random::{Formats, Random};
use exl3_checkpoint::{Config, Dtype, Summary, Tensor, Weights};
use serde_json::json;
use xshell::{Shell, cmd};

const CARRIED_FILES: usize = 18;
const DRAFTER_TENSORS: usize = 3985;
const MAX_SECONDS: f64 = 5.0;

/// Time the header pass on up to 190 files and 450,000 tensors, with memory capped at 1 GB
#[derive(clap::Args)]
pub struct Args {
    /// Time it on this checkpoint, with no cap
    folder: Option<PathBuf>,
}

pub fn run(sh: &Shell, args: Args) -> anyhow::Result<()> {
    if let Some(folder) = args.folder {
        return measure(&folder);
    }
    let started = Instant::now();
    let config = Config { n_routed_experts: 216, ..Config::v4_flash() };
    let whole = Random::new(0).weights(&config, &Formats::rank_sliced(3.0, 4));
    println!("made random weights in {:.1} s", started.elapsed().as_secs_f64());
    for layers in [11, 22, 43] {
        let config = config.clone().with_layers(&config.compress_ratios[..layers]);
        let temporary = sh.create_temp_dir()?;
        let (folder, this) = (temporary.path(), std::env::current_exe()?);
        write_sparse(folder, &Weights { config, layers: whole.layers[..layers].to_vec(), ..whole.clone() })?;
        // The caps show that the pass neither maps the files nor holds them open.
        let capped = r#"ulimit -v 976562 && ulimit -n 16 && exec "$0" header-pass "$1""#;
        cmd!(sh, "sh -c {capped} {this} {folder}").quiet().run()?;
    }
    Ok(())
}

fn measure(folder: &Path) -> anyhow::Result<()> {
    let started = Instant::now();
    let Summary { files, tensors, file_bytes, problems, .. } = Summary::read(folder);
    let seconds = started.elapsed().as_secs_f64();
    ensure!(problems.is_empty(), exl3_checkpoint::Error { problems });
    let status = fs::read_to_string("/proc/self/status")?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("no peak memory figure")?.trim();
    let (gigabytes, each) = (file_bytes as f64 / 1e9, 1e6 * seconds / tensors as f64);
    println!("{files} files, {tensors} tensors, {gigabytes:.0} GB: {seconds:.2} s, {each:.1} µs a tensor, peak {peak}");
    ensure!(seconds <= MAX_SECONDS, "that is over {MAX_SECONDS} s");
    Ok(())
}

/// Headers and an index, with holes where the tensors would be.
fn write_sparse(folder: &Path, weights: &Weights) -> anyhow::Result<()> {
    let drafter = (0..DRAFTER_TENSORS).map(|i| Tensor::new(format!("mtp.0.part{i}"), Dtype::F32, [1], vec![0; 4]));
    let mut files = BTreeMap::<String, Vec<Tensor>>::new();
    for (i, tensor) in weights.tensors().into_iter().chain(drafter).enumerate() {
        let file = match tensor.name().split('.').collect::<Vec<_>>()[..] {
            ["layers", layer, "ffn", "experts", _, _, rank, _] => {
                format!("exl3-layer-{layer:0>3}-tp4-{rank}.safetensors")
            }
            _ => format!("carried-{:03}.safetensors", 1 + i % CARRIED_FILES),
        };
        files.entry(file).or_default().push(tensor);
    }
    let mut weight_map = BTreeMap::new();
    for (name, tensors) in &files {
        let (mut header, mut end) = (BTreeMap::new(), 0);
        for tensor in tensors {
            let offsets = [end, end + tensor.byte_len()];
            let entry = json!({"dtype": tensor.dtype().to_string(), "shape": tensor.shape(), "data_offsets": offsets});
            header.insert(tensor.name(), entry);
            weight_map.insert(tensor.name(), name);
            end = offsets[1];
        }
        let (header, mut file) = (serde_json::to_vec(&header)?, File::create(folder.join(name))?);
        file.write_all(&[&(header.len() as u64).to_le_bytes(), header.as_slice()].concat())?;
        file.set_len((8 + header.len() + end) as u64)?;
    }
    let index = serde_json::to_vec_pretty(&BTreeMap::from([("weight_map", weight_map)]))?;
    fs::write(folder.join("model.safetensors.index.json"), index)?;
    Ok(fs::write(folder.join("config.json"), weights.config.to_json().to_string())?)
}
