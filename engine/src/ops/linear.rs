//! Linear layers: `linear.cu`.

use bytemuck::{Pod, Zeroable};
use exl3_checkpoint::Linear;
use exl3_device::{Buffer, Device, Kernel, Ptr};
use half::f16;

use super::Activation;
use super::expand::Expansion;
use super::tile::Tile;
use crate::context::{ARRIVAL_COUNTERS, Context, Scratch, Shape, View};
use crate::matrix::{Descriptor, Format, GROUP, Matrices, Stored};
use crate::step::ROUND_ROWS;
use crate::{Error, Result};

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct Panel {
    pub matrix: Descriptor,
    index: u32,
    layer: u32,
    input_offset: u32,
    pub output_offset: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct TransformArgs {
    layers: Ptr<Panel>,
    input: Ptr<f16>,
    transformed: Ptr<f16>,
    input_pitch: u32,
    rows: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct LinearArgs {
    panels: Ptr<Panel>,
    input: Ptr<f16>,
    output: Ptr<u8>,
    partials: Ptr<f32>,
    arrivals: Ptr<u32>,
    layer_stride: u64,
    input_pitch: u32,
    output_pitch: u32,
    rows: u32,
    output_is_half: u32,
}

/// Layers with the same number of inputs, run as one launch. Their outputs lie side by side.
pub struct Linears {
    matrices: Matrices,
    panels: Buffer<Panel>,
    first_panels: Buffer<Panel>,
    formats: String,
    expansion: Option<Expansion>,
    groups: usize,
    outputs: usize,
}

pub(crate) fn transform_kernel() -> Kernel {
    Kernel::new("linear.cu", "linear_transform")
}

pub(crate) fn gemm_kernel(tile: Tile, formats: &str) -> Kernel {
    tile.kernel("linear.cu", "linear", formats)
}

impl Linears {
    /// Layers that all read the same input.
    pub fn load(device: &Device, layers: &[&Linear]) -> Result<Self> {
        Self::load_strided(device, layers, 0)
    }

    /// Layers that each read their own run of the input.
    pub fn load_grouped(device: &Device, layers: &[&Linear]) -> Result<Self> {
        Self::load_strided(device, layers, layers[0].inputs)
    }

    fn load_strided(device: &Device, layers: &[&Linear], input_stride: usize) -> Result<Self> {
        assert!(layers.iter().all(|layer| layer.inputs == layers[0].inputs), "one launch takes one input width");
        let stored: Vec<Stored> = layers.iter().map(|layer| Stored::whole(layer)).collect();
        let panel_count: usize = stored.iter().map(Stored::panels).sum();
        if panel_count > ARRIVAL_COUNTERS {
            let (name, most) = (&layers[0].name, ARRIVAL_COUNTERS * GROUP);
            return Err(Error::Unsupported(format!("{name}: the engine takes at most {most} outputs")));
        }
        let (matrices, descriptors) = Matrices::upload(device, &stored)?;
        let (mut panels, mut outputs) = (Vec::new(), 0);
        for (matrix, layer) in descriptors.into_iter().zip(0..) {
            let (input_offset, output_offset) = (layer * input_stride as u32, outputs);
            panels.extend((0..matrix.panels).map(|index| Panel { matrix, index, layer, input_offset, output_offset }));
            outputs += matrix.outputs;
        }
        let first_panels: Vec<Panel> = panels.iter().copied().filter(|panel| panel.index == 0).collect();
        Ok(Self {
            matrices,
            panels: device.upload_constant(&panels)?,
            first_panels: device.upload_constant(&first_panels)?,
            formats: Format::type_list(stored.iter().map(Stored::format)),
            expansion: Expansion::plan(&stored, &first_panels, input_stride > 0),
            groups: stored[0].groups(),
            outputs: outputs as usize,
        })
    }

    /// Of all the layers together.
    pub fn outputs(&self) -> usize {
        self.outputs
    }

    pub fn weight_bytes(&self) -> usize {
        self.matrices.bytes()
    }

    pub fn forward<T: Activation>(&self, context: &Context, input: View<f16>, rows: usize) -> Result<Scratch<T>> {
        if let Some(expansion) = self.expansion.as_ref().filter(|it| it.takes(context, input, rows)) {
            let output = context.scratch::<T>(rows, self.outputs)?;
            expansion.forward(context, (self.panels.ptr(), &self.formats), input, output.view(), rows)?;
            return Ok(output);
        }
        let tile = if rows <= Tile::RESIDENT_ROWS { Tile::Resident(rows) } else { Tile::streamed(rows) };
        let transformed =
            matches!(tile, Tile::Streamed(_)).then(|| self.transform(context, input, rows)).transpose()?;
        let input = transformed.as_ref().map_or(input, Scratch::view);

        let (panels, row_tiles) = (self.panels.len(), rows.div_ceil(tile.rows()));
        let splits = if rows <= ROUND_ROWS {
            Tile::round_split_k(panels, self.groups, &context.tuning)
        } else {
            tile.split_k(panels * row_tiles, self.groups, &context.tuning)
        };
        let partials = (splits > 1).then(|| context.scratch::<f32>(splits * rows, panels * GROUP)).transpose()?;
        let output = context.scratch::<T>(rows, self.outputs)?;
        let args = LinearArgs {
            panels: self.panels.ptr(),
            input: input.start,
            output: output.ptr().cast(),
            partials: partials.as_ref().map_or(Ptr::null(), Scratch::ptr),
            arrivals: context.arrivals(if splits > 1 { panels * row_tiles } else { 0 }),
            layer_stride: if transformed.is_some() { (rows * input.pitch) as u64 } else { 0 },
            input_pitch: input.pitch as u32,
            output_pitch: self.outputs as u32,
            rows: rows as u32,
            output_is_half: (size_of::<T>() == size_of::<f16>()).into(),
        };
        context.launch(&gemm_kernel(tile, &self.formats), tile.shape(panels, row_tiles, splits, self.groups), &args)?;
        Ok(output)
    }

    fn transform(&self, context: &Context, input: View<f16>, rows: usize) -> Result<Scratch<f16>> {
        let layers = self.first_panels.len();
        let transformed = context.scratch(layers * rows, self.groups * GROUP)?;
        let args = TransformArgs {
            layers: self.first_panels.ptr(),
            input: input.start,
            transformed: transformed.ptr(),
            input_pitch: input.pitch as u32,
            rows: rows as u32,
        };
        context.launch(&transform_kernel(), Shape::new((rows * self.groups).div_ceil(8), layers, 256), &args)?;
        Ok(transformed)
    }
}
