//! Seeded inputs, and their way to the device and back.

use exl3_device::{Buffer, Device};
use exl3_oracle::{Rounding, Rows};
use half::f16;
use rand::Rng;

use super::Result;

/// Normal values of this standard deviation, each exactly an fp16.
pub fn normal(rng: &mut impl Rng, count: usize, width: usize, deviation: f64) -> Rows {
    let mut value = || {
        let (radius, turn) = ((-2.0 * (1.0 - rng.random::<f64>()).ln()).sqrt(), rng.random::<f64>());
        Rounding::Fp16.value(deviation * radius * (std::f64::consts::TAU * turn).cos())
    };
    Rows::new(width, (0..count * width).map(|_| value()).collect())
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
