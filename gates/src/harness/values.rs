//! Seeded inputs, and their way to the device and back.

use exl3_device::{Buffer, Device};
use exl3_oracle::{Precision, Rows};
use half::f16;
use rand::Rng;
use rand_distr::StandardNormal;

use super::Result;

/// Normal values of this standard deviation, each exactly an fp16.
pub fn normal(rng: &mut impl Rng, count: usize, width: usize, deviation: f64) -> Rows {
    let values = (0..count * width).map(|_| deviation * rng.sample::<f64, _>(StandardNormal));
    Precision::Fp16.rows(Rows::new(width, values.collect()))
}

/// Normal values that are exact in f32 but not in fp16, and may be beyond its range.
pub fn normal_f32(rng: &mut impl Rng, count: usize, width: usize, deviation: f64) -> Rows {
    let factor = deviation * rng.random_range(0.95..1.05);
    Precision::F32.rows(scaled(normal(rng, count, width, 1.0), factor))
}

pub fn scaled(rows: Rows, factor: f64) -> Rows {
    rows.map_rows(|_, row| row.iter_mut().for_each(|value| *value *= factor))
}

/// The `c` for which `c · part` is nearest to `whole`.
pub fn best_factor(whole: &Rows, part: &Rows) -> f64 {
    let dot = |other: &Rows| other.values().iter().zip(part.values()).map(|(a, b)| a * b).sum::<f64>();
    dot(whole) / dot(part)
}

/// One matrix below another.
pub fn stacked(width: usize, parts: impl IntoIterator<Item = Rows>) -> Rows {
    Rows::new(width, parts.into_iter().flat_map(|part| part.values().to_vec()).collect())
}

pub fn upload_f16(device: &Device, rows: &Rows) -> Result<Buffer<f16>> {
    Ok(device.upload(&rows.values().iter().map(|&value| f16::from_f64(value)).collect::<Vec<_>>())?)
}

pub fn upload_f32(device: &Device, rows: &Rows) -> Result<Buffer<f32>> {
    Ok(device.upload(&rows.to_f32())?)
}
