//! What a subject left in its folder for one case.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use bytemuck::Pod;
use exl3_checkpoint::decode_text;
use exl3_oracle::Rows;
use exl3_record::{Measurement, Reason};
use half::{bf16, f16};
use safetensors::{Dtype, SafeTensors};

use super::list::{read_file, tensor_file};
use crate::problem::OutputSpec;

const LONGEST_REASON: usize = 300;

/// The outputs, or else the case's whole result. An output counts before a reason to decline, which may be stale.
pub fn read(folder: &Path, case: &str, wanted: &[OutputSpec]) -> Result<Vec<Rows>, Box<Measurement>> {
    let (file, skip) = (tensor_file(folder, case), folder.join(format!("{case}.skip")));
    let instead = if file.symlink_metadata().is_ok() {
        match tensors(&file, wanted) {
            Ok(outputs) => return Ok(outputs),
            Err(error) => Measurement::red(case, Reason::Numeric, format!("{case}.safetensors: {error:#}")),
        }
    } else if skip.symlink_metadata().is_ok() {
        match reason(&skip) {
            Ok(reason) => Measurement::declined(case, &reason),
            Err(error) => Measurement::not_run(case, format!("no output, and {case}.skip gives no reason: {error:#}")),
        }
    } else {
        Measurement::not_run(case, format!("no output: there is neither {case}.safetensors nor {case}.skip"))
    };
    Err(Box::new(instead))
}

fn reason(path: &Path) -> Result<String> {
    let bytes = read_file(path)?;
    let text = decode_text(&bytes).map_err(anyhow::Error::msg)?;
    let words: Vec<&str> =
        text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|it| !it.is_empty()).collect();
    ensure!(!words.is_empty(), "it is empty");
    Ok(words.join(" ").chars().take(LONGEST_REASON).collect())
}

fn tensors(path: &Path, wanted: &[OutputSpec]) -> Result<Vec<Rows>> {
    let bytes = read_file(path).context("it cannot be read")?;
    let file = SafeTensors::deserialize(&bytes).context("it cannot be read as safetensors")?;
    wanted.iter().map(|output| tensor(&file, output)).collect()
}

fn tensor(file: &SafeTensors, &OutputSpec { name, shape, is_ids }: &OutputSpec) -> Result<Rows> {
    fn widened<T: Pod>(bytes: &[u8], widen: fn(T) -> f64) -> Vec<f64> {
        bytemuck::pod_collect_to_vec(bytes).into_iter().map(widen).collect()
    }
    let Ok(found) = file.tensor(name) else { bail!("it has no tensor `{name}`") };
    ensure!(found.shape() == shape, "the shape of `{name}` is {:?}, and should be {shape:?}", found.shape());
    let values = match (is_ids, found.dtype()) {
        (false, Dtype::F16) => widened(found.data(), f16::to_f64),
        (false, Dtype::BF16) => widened(found.data(), bf16::to_f64),
        (false, Dtype::F32) => widened::<f32>(found.data(), f64::from),
        (false, Dtype::F64) => widened::<f64>(found.data(), f64::from),
        (false, other) => bail!("`{name}` is {other}, and should be F16, BF16, F32 or F64"),
        (true, Dtype::I32) => widened::<i32>(found.data(), f64::from),
        (true, Dtype::I64) => widened(found.data(), |id: i64| id as f64),
        (true, other) => bail!("`{name}` is {other}, and should be I32 or I64"),
    };
    Ok(Rows::new(shape[1], values))
}
