//! A layer's compressor and its indexer's: `compressor.cu`.

use bytemuck::{Pod, Zeroable};
use exl3_checkpoint::Compressor;
use exl3_device::{Buffer, Device, Kernel, Ptr};

use super::rope::Rope;
use crate::Result;
use crate::cache::{KvCache, Recent};
use crate::context::{Context, Shape};
use crate::step::{Row, Step};

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct CompressorArgs {
    kv_cache: KvCache,
    ape: Ptr<f32>,
    norm: Ptr<f32>,
    offset: u32,
    unused: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct CompressArgs {
    compressors: [CompressorArgs; 2],
    projected: Recent,
    rows: Ptr<Row>,
    frequencies: Ptr<u64>,
    overlaps: u32,
    epsilon: f32,
}

struct Weights {
    ape: Buffer<f32>,
    norm: Buffer<f32>,
    offset: usize,
}

/// The main compressor, then the indexer's if there is one. A token's vector holds a and g of each, in that order.
pub struct Compressors {
    weights: Vec<Weights>,
    overlaps: bool,
    widest: usize,
    vector_width: usize,
    epsilon: f32,
}

pub(crate) fn kernel() -> Kernel {
    Kernel::new("compressor.cu", "compress")
}

impl Compressors {
    pub fn load(device: &Device, compressors: &[&Compressor], epsilon: f32) -> Result<Self> {
        let (mut weights, mut offset) = (Vec::new(), 0);
        for compressor in compressors {
            let (ape, norm) =
                (device.upload_constant(&compressor.ape.to_f32())?, device.upload_constant(&compressor.norm.to_f32())?);
            weights.push(Weights { ape, norm, offset });
            offset += 2 * compressor.wkv.outputs;
        }
        let main = compressors[0];
        Ok(Self { weights, overlaps: main.wkv.outputs > main.width, widest: main.width, vector_width: offset, epsilon })
    }

    pub fn vector_width(&self) -> usize {
        self.vector_width
    }

    /// Writes an entry to each compressor's KV cache for every row that completes a block.
    pub fn forward(
        &self,
        context: &Context,
        step: &Step,
        rope: &Rope,
        projected: Recent,
        kv_caches: [KvCache; 2],
    ) -> Result<()> {
        let mut compressors = [CompressorArgs::zeroed(); 2];
        for ((args, weights), kv_cache) in compressors.iter_mut().zip(&self.weights).zip(kv_caches) {
            let (ape, norm) = (weights.ape.ptr(), weights.norm.ptr());
            *args = CompressorArgs { kv_cache, ape, norm, offset: weights.offset as u32, unused: 0 };
        }
        let args = CompressArgs {
            compressors,
            projected,
            rows: step.rows,
            frequencies: rope.ptr(),
            overlaps: self.overlaps.into(),
            epsilon: self.epsilon,
        };
        context.launch(&kernel(), Shape::new(step.count, self.weights.len(), self.widest / 4), &args)
    }
}
