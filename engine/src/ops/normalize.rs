//! Norms and rotary positions for queries and keys: `normalize.cu`.

use bytemuck::{Pod, Zeroable};
use exl3_device::{Kernel, Ptr};
use half::f16;

use super::Activation;
use super::rope::Rope;
use crate::Result;
use crate::context::{Context, Shape, View};
use crate::step::{Row, Step};

#[derive(Clone, Copy)]
pub enum Norm {
    Off,
    Plain,
    Weighted(Ptr<f32>),
}

/// `count` vectors of `width`, side by side in each row.
#[derive(Clone, Copy)]
pub struct Vectors<T> {
    pub input: View<T>,
    pub output: View<f16>,
    pub width: usize,
    pub count: usize,
    pub norm: Norm,
    pub is_rotated: bool,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct VectorArgs {
    input: Ptr<u8>,
    output: Ptr<f16>,
    weight: Ptr<f32>,
    input_pitch: u32,
    output_pitch: u32,
    width: u32,
    count: u32,
    is_normalized: u32,
    is_rotated: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct NormalizeArgs {
    runs: [VectorArgs; 2],
    rows: Ptr<Row>,
    frequencies: Ptr<u64>,
    epsilon: f32,
    unused: u32,
}

pub(crate) fn kernel<T: Activation>() -> Kernel {
    Kernel::new("normalize.cu", format!("normalize_rotate<{}>", T::NAME))
}

pub fn normalize_rotate<T: Activation>(
    context: &Context,
    step: &Step,
    rope: &Rope,
    epsilon: f32,
    runs: [Vectors<T>; 2],
) -> Result<()> {
    let runs = runs.map(|run| VectorArgs {
        input: run.input.start.cast(),
        output: run.output.start,
        weight: if let Norm::Weighted(weight) = run.norm { weight } else { Ptr::null() },
        input_pitch: run.input.pitch as u32,
        output_pitch: run.output.pitch as u32,
        width: run.width as u32,
        count: run.count as u32,
        is_normalized: (!matches!(run.norm, Norm::Off)).into(),
        is_rotated: run.is_rotated.into(),
    });
    let args = NormalizeArgs { runs, rows: step.rows, frequencies: rope.ptr(), epsilon, unused: 0 };
    context.launch(&kernel::<T>(), Shape::of_warps(step.count, (runs[0].count + runs[1].count) as usize), &args)
}
