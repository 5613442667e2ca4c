//! Hyper-connections: `hyper.cu`.

use bytemuck::{Pod, Zeroable};
use exl3_checkpoint::{Config, Mixer, Tensor};
use exl3_device::{Buffer, Device, Kernel, Ptr};
use half::f16;

use crate::Result;
use crate::context::{Context, Scratch, Shape};
use crate::observer::Stage;
use crate::step::ROUND_ROWS;

pub const STREAMS: usize = 4;
const MIXES: usize = 24;
/// post, then C by rows.
pub const MIXING: usize = 20;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct ProjectArgs {
    streams: Ptr<f32>,
    update: Ptr<f32>,
    mixing: Ptr<f32>,
    function: Ptr<f32>,
    partials: Ptr<f32>,
    rows: u32,
    hidden: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct CollapseArgs {
    streams: Ptr<f32>,
    partials: Ptr<f32>,
    affine: Ptr<[f32; 2]>,
    norm: Ptr<f32>,
    wanted: Ptr<u32>,
    output: Ptr<f16>,
    sums: Ptr<f32>,
    mixing: Ptr<f32>,
    hidden: u32,
    sinkhorn_rounds: u32,
    norm_epsilon: f32,
    mix_epsilon: f32,
}

/// The streams, and the last sub-layer's output, which the next hyper-connection merges into them.
#[derive(Clone, Copy)]
pub struct Residual {
    pub rows: usize,
    /// (rows, 4, hidden), updated in place.
    pub streams: Ptr<f32>,
    /// (rows, 20): read for the merge, then replaced for the next.
    pub mixing: Ptr<f32>,
    /// (rows, hidden); `None` before the first sub-layer.
    pub update: Option<Ptr<f32>>,
}

/// A mixer with the norm that follows it.
pub struct HyperConnection {
    function: Buffer<f32>,
    affine: Buffer<[f32; 2]>,
    norm: Buffer<f32>,
    is_head: bool,
    sinkhorn_rounds: u32,
    norm_epsilon: f32,
    mix_epsilon: f32,
}

pub(crate) fn kernel(function: &str) -> Kernel {
    Kernel::new("hyper.cu", function)
}

impl HyperConnection {
    pub fn load(device: &Device, mixer: &Mixer, norm: &Tensor, config: &Config) -> Result<Self> {
        let (norm, bases, scales) = (norm.to_f32(), mixer.base.to_f32(), mixer.scale.to_f32());
        // The head has only the first four mixes.
        let mut function = mixer.function.to_f32();
        function.resize(MIXES * STREAMS * norm.len(), 0.0);
        let mut affine: Vec<_> =
            bases.iter().enumerate().map(|(mix, &base)| [scales[(mix / STREAMS).min(2)], base]).collect();
        affine.resize(32, [0.0; 2]);
        Ok(Self {
            function: device.upload_constant(&function)?,
            affine: device.upload_constant(&affine)?,
            norm: device.upload_constant(&norm)?,
            is_head: bases.len() == STREAMS,
            sinkhorn_rounds: config.hc_sinkhorn_iters as u32,
            norm_epsilon: config.rms_norm_eps as f32,
            mix_epsilon: config.hc_eps as f32,
        })
    }

    pub fn weight_bytes(&self) -> usize {
        self.function.len() * size_of::<f32>()
    }

    /// Merges the pending update, and returns the next sub-layer's input: of every row, or of the `wanted` ones.
    pub fn forward(
        &self,
        context: &Context,
        residual: Residual,
        wanted: Option<(Ptr<u32>, usize)>,
    ) -> Result<Scratch<f16>> {
        self.launch(context, residual, wanted, Ptr::null())
    }

    /// As [`Self::forward`] for every row, and writes each to `sums` as it was before the norm.
    pub fn forward_with_sum(&self, context: &Context, residual: Residual, sums: Ptr<f32>) -> Result<Scratch<f16>> {
        self.launch(context, residual, None, sums)
    }

    fn launch(
        &self,
        context: &Context,
        residual: Residual,
        wanted: Option<(Ptr<u32>, usize)>,
        sums: Ptr<f32>,
    ) -> Result<Scratch<f16>> {
        let (hidden, Residual { rows, streams, mixing, update }) = (self.norm.len(), residual);
        let (wanted, count) = wanted.unwrap_or((Ptr::null(), rows));
        // Taken first, so that the partials leave no gap in the arena.
        let output = context.scratch(count, hidden)?;
        let partials = context.scratch(rows, hidden)?;
        let args = ProjectArgs {
            streams,
            update: update.unwrap_or(Ptr::null()),
            mixing,
            function: self.function.ptr(),
            partials: partials.ptr(),
            rows: rows as u32,
            hidden: hidden as u32,
        };
        // Registers allow twelve of these blocks on a multiprocessor.
        let shares = (12 * context.tuning.multiprocessors / (hidden / 32)).clamp(1, rows);
        context.launch(&kernel("hyper_project"), Shape::new(hidden / 32, shares, 32), &args)?;

        let args = CollapseArgs {
            streams,
            partials: partials.ptr(),
            affine: self.affine.ptr(),
            norm: self.norm.ptr(),
            wanted,
            output: output.ptr(),
            sums,
            mixing,
            hidden: hidden as u32,
            sinkhorn_rounds: self.sinkhorn_rounds,
            norm_epsilon: self.norm_epsilon,
            mix_epsilon: self.mix_epsilon,
        };
        let most_threads = if count <= ROUND_ROWS { 1024 } else { 256 };
        let shape =
            Shape::new(count, if self.is_head { 1 } else { 2 }, (hidden / 4).next_multiple_of(32).min(most_threads));
        context.launch(&kernel("hyper_collapse"), shape.with_shared(hidden * size_of::<f32>()), &args)?;
        context.show(Stage::Collapsed, &output)?;
        Ok(output)
    }
}
