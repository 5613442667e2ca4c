//! Device memory that is dirty wherever an operation has no business.

use bytemuck::Pod;
use exl3_device::{Buffer, Device};
use exl3_engine::context::View;
use exl3_engine::ops::Activation;
use exl3_oracle::Rows;
use exl3_record::Reason;
use half::f16;
use rand::Rng;

use crate::harness::values::normal;
use crate::harness::{Result, require};

/// Elements between rows. Sixteen-byte loads stay aligned.
const GAP: usize = 8;

/// The byte that fills spare memory. A maximum swallows NaN, and a product with zero swallows a large number.
#[derive(Clone, Copy)]
pub enum Dirt {
    Nan = 0xFF,
    /// 61,280 in f16, and 1.3e36 in f32.
    Large = 0x7B,
}

impl Dirt {
    pub fn buffer<T: Pod>(self, device: &Device, len: usize) -> Result<Buffer<T>> {
        let buffer = device.alloc(len)?;
        buffer.fill_bytes(0..len, self as u8)?;
        Ok(buffer)
    }

    pub fn covers<T: Pod>(self, values: &[T]) -> bool {
        bytemuck::cast_slice::<T, u8>(values).iter().all(|&byte| byte == self as u8)
    }
}

pub trait Float: Activation + Into<f64> {
    fn narrow(value: f64) -> Self;

    fn narrow_all(values: &[f64]) -> Vec<Self> {
        values.iter().map(|&value| Self::narrow(value)).collect()
    }
}

impl Float for f16 {
    fn narrow(value: f64) -> Self {
        Self::from_f64(value)
    }
}

impl Float for f32 {
    fn narrow(value: f64) -> Self {
        value as f32
    }
}

/// Normal values that are exact in f32 but not in fp16, and may be beyond its range.
pub fn normal_f32(rng: &mut impl Rng, count: usize, width: usize, deviation: f64) -> Rows {
    let factor = deviation * rng.random_range(0.95..1.05);
    normal(rng, count, width, 1.0).map_rows(|_, row| row.iter_mut().for_each(|v| *v = f64::from((*v * factor) as f32)))
}

/// Rows with dirty gaps between them.
pub struct Padded<T> {
    buffer: Buffer<T>,
    width: usize,
    dirt: Dirt,
}

impl<T: Float> Padded<T> {
    pub fn unwritten(device: &Device, count: usize, width: usize, dirt: Dirt) -> Result<Self> {
        Ok(Self { buffer: dirt.buffer(device, count * (width + GAP))?, width, dirt })
    }

    pub fn upload(device: &Device, rows: &Rows, dirt: Dirt) -> Result<Self> {
        let padded = Self::unwritten(device, rows.count(), rows.width(), dirt)?;
        for (index, row) in rows.iter().enumerate() {
            padded.buffer.write(index * (rows.width() + GAP), &T::narrow_all(row))?;
        }
        Ok(padded)
    }

    pub fn view(&self) -> View<T> {
        View::new(self.buffer.ptr(), self.width + GAP)
    }

    /// The rows, provided that the gaps are as they were.
    pub fn read(&self) -> Result<Rows> {
        let mut values = Vec::new();
        for (index, row) in self.buffer.read()?.chunks(self.width + GAP).enumerate() {
            let (row, gap) = row.split_at(self.width);
            require(self.dirt.covers(gap), Reason::Guard, || format!("the gap after row {index} was written to"))?;
            values.extend_from_slice(row);
        }
        Ok(Rows::widen(self.width, &values))
    }
}
