//! Device memory that is poisoned wherever an operation has no business.

use bytemuck::Pod;
use exl3_device::{Buffer, Device};
use exl3_engine::context::View;
use exl3_engine::ops::Activation;
use exl3_oracle::Rows;
use exl3_record::Reason;
use half::f16;

use crate::harness::{Result, require};

/// Elements between rows. Sixteen-byte loads stay aligned.
const GAP: usize = 8;

/// The byte that fills spare memory. A maximum swallows NaN, and a product with zero swallows a large number.
#[derive(Clone, Copy)]
pub enum Poison {
    Nan = 0xFF,
    /// 61,280 in f16, and 1.3e36 in f32.
    Large = 0x7B,
}

impl Poison {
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

/// Rows with poisoned gaps between them.
pub struct Padded<T> {
    buffer: Buffer<T>,
    width: usize,
    poison: Poison,
}

impl<T: Float> Padded<T> {
    pub fn unwritten(device: &Device, count: usize, width: usize, poison: Poison) -> Result<Self> {
        Ok(Self { buffer: poison.buffer(device, count * (width + GAP))?, width, poison })
    }

    pub fn upload(device: &Device, rows: &Rows, poison: Poison) -> Result<Self> {
        let padded = Self::unwritten(device, rows.count(), rows.width(), poison)?;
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
            require(self.poison.covers(gap), Reason::Guard, || format!("the gap after row {index} was written to"))?;
            values.extend_from_slice(row);
        }
        Ok(Rows::widen(self.width, &values))
    }
}
