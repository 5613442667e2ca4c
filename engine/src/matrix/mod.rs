//! Weight matrices on the device, still packed.

mod format;
mod pack;
mod stored;

use std::collections::BTreeMap;

use bytemuck::{Pod, Zeroable};
use exl3_checkpoint::Tensor;
use exl3_device::{Buffer, Device, Ptr};
use half::f16;
use rayon::prelude::*;

pub use format::{Codebook, Format};
pub use stored::{Axis, Stored};

use crate::Result;

/// The inputs in a group, and the outputs in a panel.
pub const GROUP: usize = 128;

/// About this much is packed on the host at a time.
const STAGING_WORDS: usize = 16 << 20;

/// `Matrix` of `matrix.cuh`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Descriptor {
    words: Ptr<u32>,
    suh: Ptr<f16>,
    svh: Ptr<f16>,
    block_scales: Ptr<f16>,
    bias: Ptr<f32>,
    pub inputs: u32,
    pub outputs: u32,
    pub groups: u32,
    pub panels: u32,
    format: u32,
    is_exl3: u32,
    pub gain: f32,
    unused: u32,
}

/// Owns the memory that descriptors point into. Matrices share one allocation, which the driver rounds up to 2 MB.
pub struct Matrices {
    words: Buffer<u32>,
    _scales: Option<Buffer<f16>>,
    _biases: Option<Buffer<f32>>,
}

/// Small vectors gathered for one upload. Each starts on a 16-byte boundary.
struct Vectors<T>(Vec<T>);

impl<T: Pod> Vectors<T> {
    fn push(&mut self, values: &[T]) -> Option<usize> {
        let start = self.0.len().next_multiple_of(16 / size_of::<T>());
        (!values.is_empty()).then(|| {
            self.0.resize(start, T::zeroed());
            self.0.extend_from_slice(values);
            start
        })
    }

    fn upload(self, device: &Device) -> Result<Option<Buffer<T>>> {
        Ok(if self.0.is_empty() { None } else { Some(device.upload_constant(&self.0)?) })
    }
}

fn locate<T: Pod>(buffer: &Option<Buffer<T>>, start: Option<usize>) -> Ptr<T> {
    buffer.as_ref().zip(start).map_or(Ptr::null(), |(buffer, start)| buffer.ptr().add(start))
}

fn padded_bias(stored: &Stored) -> Vec<f32> {
    let Some(bias) = &stored.first().bias else { return Vec::new() };
    let mut values = bias.to_f32();
    if matches!(stored.format(), Format::Trellis { .. }) {
        values.iter_mut().for_each(|value| *value = f16::from_f32(*value).to_f32());
    }
    values.resize(stored.panels() * GROUP, 0.0);
    values
}

/// Where the file cache competes with the GPU for one memory, takes uploaded tensors' files out of it.
pub(crate) fn evict_files<'a>(device: &Device, uploaded: impl IntoIterator<Item = &'a Tensor>) {
    if device.info().shares_host_memory {
        let by_file: BTreeMap<_, _> = uploaded.into_iter().map(|tensor| (tensor.file(), tensor)).collect();
        by_file.into_values().for_each(Tensor::evict_file);
    }
}

/// Packs and sends the matrices in batches, back to back.
fn upload_words(matrices: &[Stored], words: &Buffer<u32>) -> Result<Vec<pack::Exponents>> {
    let (mut exponents, mut staging, mut sent) = (Vec::new(), Vec::new(), 0);
    let largest = matrices.iter().map(Stored::words).max().unwrap_or(1);
    for batch in matrices.chunks((STAGING_WORDS / largest).max(1)) {
        let length: usize = batch.iter().map(Stored::words).sum();
        staging.resize(length, 0);
        let mut rest = &mut staging[..];
        let parts: Vec<_> = batch.iter().filter_map(|stored| rest.split_off_mut(..stored.words())).collect();
        exponents.par_extend(batch.par_iter().zip(parts).map(|(stored, part)| pack::pack(stored, part)));
        words.write(sent, &staging)?;
        sent += length;
        batch.iter().flat_map(Stored::tensors).for_each(Tensor::release);
    }
    Ok(exponents)
}

impl Matrices {
    pub fn upload(device: &Device, matrices: &[Stored]) -> Result<(Self, Vec<Descriptor>)> {
        let words = device.alloc(matrices.iter().map(Stored::words).sum())?;
        let exponents = upload_words(matrices, &words)?;

        let (mut scales, mut biases) = (Vectors(Vec::new()), Vectors(Vec::new()));
        let mut place = |(stored, exponents): (&Stored, &pack::Exponents)| {
            let [suh, svh] = [Axis::Inputs, Axis::Outputs].map(|axis| scales.push(&stored.scales(axis)));
            [suh, svh, scales.push(&exponents.block_scales), biases.push(&padded_bias(stored))]
        };
        let starts: Vec<_> = matrices.iter().zip(&exponents).map(&mut place).collect();
        let (scales, biases) = (scales.upload(device)?, biases.upload(device)?);
        evict_files(device, matrices.iter().flat_map(Stored::tensors));

        let (mut descriptors, mut first_word) = (Vec::new(), 0);
        for ((stored, exponents), [suh, svh, block_scales, bias]) in matrices.iter().zip(&exponents).zip(starts) {
            descriptors.push(Descriptor {
                words: words.ptr().add(first_word),
                suh: locate(&scales, suh),
                svh: locate(&scales, svh),
                block_scales: locate(&scales, block_scales),
                bias: locate(&biases, bias),
                inputs: stored.width(Axis::Inputs) as u32,
                outputs: stored.width(Axis::Outputs) as u32,
                groups: stored.groups() as u32,
                panels: stored.panels() as u32,
                format: stored.format().id(),
                is_exl3: suh.is_some().into(),
                gain: exponents.gain,
                unused: 0,
            });
            first_word += stored.words();
        }
        Ok((Self { words: words.into_constant(), _scales: scales, _biases: biases }, descriptors))
    }

    /// Of the packed weights alone.
    pub fn bytes(&self) -> usize {
        self.words.len() * size_of::<u32>()
    }
}
