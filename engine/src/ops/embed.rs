//! The token table: `embed.cu`.

use bytemuck::{Pod, Zeroable};
use exl3_checkpoint::{Dtype, Tensor};
use exl3_device::{Buffer, Device, Kernel, Ptr};

use super::hyper::STREAMS;
use crate::Result;
use crate::context::{Context, Scratch, Shape};
use crate::step::{Row, Step};

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct EmbedArgs {
    table: Ptr<u8>,
    rows: Ptr<Row>,
    streams: Ptr<f32>,
    hidden: u32,
    unused: u32,
}

pub struct Embedding {
    table: Buffer<u8>,
    dtype: Dtype,
    hidden: usize,
}

pub(crate) fn kernel(dtype: Dtype) -> Kernel {
    let element = match dtype {
        Dtype::F16 => "f16",
        Dtype::Bf16 => "bf16",
        _ => "float",
    };
    Kernel::new("embed.cu", format!("embed<{element}>"))
}

impl Embedding {
    pub fn load(device: &Device, table: &Tensor) -> Result<Self> {
        let uploaded = device.upload_table(table.bytes())?;
        table.release();
        crate::matrix::evict_files(device, [table]);
        Ok(Self { table: uploaded, dtype: table.dtype(), hidden: table.shape()[1] })
    }

    /// The streams, (rows, 4 · hidden).
    pub fn forward(&self, context: &Context, step: &Step) -> Result<Scratch<f32>> {
        let streams = context.scratch(step.count, STREAMS * self.hidden)?;
        let hidden = self.hidden as u32;
        let args = EmbedArgs { table: self.table.ptr(), rows: step.rows, streams: streams.ptr(), hidden, unused: 0 };
        context.launch(&kernel(self.dtype), Shape::new(step.count, self.hidden.div_ceil(256), 256), &args)?;
        Ok(streams)
    }
}
