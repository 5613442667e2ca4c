//! Linear layers of many rows: `expand.cu` decodes each weight once, and a library multiplies.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use exl3_device::{Kernel, Matmul, Ptr};
use half::f16;

use super::Activation;
use super::linear::Panel;
use crate::Result;
use crate::context::{Context, Shape, View};
use crate::matrix::{Axis, Descriptor, GROUP, Stored};

pub(crate) const THREADS: usize = 128;
/// No weight of a codebook reaches 4, and the two transforms can gather a whole tile of them in one.
const TRANSFORMED_CEILING: f32 = 4.0 * GROUP as f32;
/// Below this, a layer's smaller weights would lie among fp16's subnormal numbers.
const LEAST_TYPICAL_WEIGHT: f32 = 1.0 / 512.0;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct ExpandArgs {
    panels: Ptr<Panel>,
    weights: Ptr<f16>,
    first_output: u32,
    scale: f32,
}

pub(crate) fn kernel(formats: &str) -> Kernel {
    Kernel::new("expand.cu", format!("expand<{formats}>"))
}

/// How layers that share a launch become one plain matrix.
pub(super) struct Expansion {
    /// The power of two that takes the largest possible weight to the top of fp16's range.
    scale: f32,
    inputs: usize,
    /// How many layers each read their own run of the input, or 1 if they all read the same.
    batch: usize,
    /// The first output of each panel, and then the number of outputs.
    bounds: Vec<usize>,
}

/// The size of a layer's usual weight, and one that none exceeds.
fn weight_range(stored: &Stored, matrix: &Descriptor) -> [f32; 2] {
    let median_and_most = |axis| {
        let mut sizes = Vec::from_iter(stored.scales(axis).iter().map(|scale| scale.to_f32().abs()));
        let (most, middle) = (sizes.iter().copied().max_by(f32::total_cmp)?, sizes.len() / 2);
        Some([*sizes.select_nth_unstable_by(middle, f32::total_cmp).1, most])
    };
    match (median_and_most(Axis::Inputs), median_and_most(Axis::Outputs)) {
        (Some(suh), Some(svh)) => [suh[0] * svh[0], suh[1] * svh[1] * TRANSFORMED_CEILING],
        // Other formats are packed at the top of the range, and may come down a long way.
        _ => [16.0 * matrix.gain, f16::MAX.to_f32() * matrix.gain],
    }
}

impl Expansion {
    /// `None` if a layer has a bias or an odd width, or if fp16 cannot hold all the weights at one scale.
    pub fn plan(layers: &[Stored], first_panels: &[Panel], is_grouped: bool) -> Option<Self> {
        let first = first_panels[0].matrix;
        let fits = |Panel { matrix, .. }: &Panel| {
            [matrix.inputs, matrix.outputs].iter().all(|&width| (width as usize).is_multiple_of(Matmul::ALIGNMENT))
                && (!is_grouped || matrix.outputs == first.outputs)
        };
        if !first_panels.iter().all(fits) || layers.iter().any(|layer| layer.first().bias.is_some()) {
            return None;
        }

        let ranges = Vec::from_iter(layers.iter().zip(first_panels).map(|(it, panel)| weight_range(it, &panel.matrix)));
        let ceiling = ranges.iter().map(|&[_, ceiling]| ceiling).max_by(f32::total_cmp)?;
        let scale = 2f32.powi((f16::MAX.to_f32() / ceiling).log2().floor() as i32);
        let is_held =
            scale.recip().is_normal() && ranges.iter().all(|[typical, _]| typical * scale >= LEAST_TYPICAL_WEIGHT);

        let outputs = |it: &Panel| it.output_offset as usize..(it.output_offset + it.matrix.outputs) as usize;
        let starts = first_panels.iter().flat_map(|it| outputs(it).step_by(GROUP));
        is_held.then(|| Self {
            scale,
            inputs: first.inputs as usize,
            batch: if is_grouped { layers.len() } else { 1 },
            bounds: starts.chain(first_panels.last().map(|it| outputs(it).end)).collect(),
        })
    }

    pub fn takes(&self, context: &Context, input: View<f16>, rows: usize) -> bool {
        let start = input.start.address() as usize / size_of::<f16>();
        rows >= context.tuning.expanding_rows && (start | input.pitch).is_multiple_of(Matmul::ALIGNMENT)
    }

    /// Runs of panels that are expanded together. A batch is one product.
    fn slices(&self, most_bytes: usize) -> impl Iterator<Item = Range<usize>> {
        let (panels, panel_bytes) = (self.bounds.len() - 1, GROUP * self.pitch() * size_of::<f16>());
        let length = if self.batch > 1 { panels } else { (most_bytes / panel_bytes).max(1) };
        (0..panels).step_by(length).map(move |first| first..panels.min(first + length))
    }

    fn pitch(&self) -> usize {
        self.inputs.next_multiple_of(GROUP)
    }

    pub fn forward<T: Activation>(
        &self,
        context: &Context,
        (panels, formats): (Ptr<Panel>, &str),
        input: View<f16>,
        output: View<T>,
        rows: usize,
    ) -> Result<()> {
        for slice in self.slices(context.tuning.expanded_bytes) {
            let outputs = self.bounds[slice.start]..self.bounds[slice.end];
            let weights = context.scratch(outputs.len(), self.pitch())?;
            let args = ExpandArgs {
                panels: panels.add(slice.start),
                weights: weights.ptr(),
                first_output: outputs.start as u32,
                scale: self.scale,
            };
            context.launch(&kernel(formats), Shape::new(self.pitch() / GROUP, slice.len(), THREADS), &args)?;
            context.device.matmul(&Matmul {
                input: input.start,
                weights: weights.ptr(),
                output: output.from_column(outputs.start).start.cast(),
                rows: rows as u32,
                inputs: self.inputs as u32,
                outputs: (outputs.len() / self.batch) as u32,
                batch: self.batch as u32,
                input_pitch: input.pitch as u32,
                weight_pitch: self.pitch() as u32,
                output_pitch: output.pitch as u32,
                output_is_half: (size_of::<T>() == size_of::<f16>()).into(),
                scale: self.scale.recip(),
                unused: 0,
            })?;
        }
        Ok(())
    }
}
