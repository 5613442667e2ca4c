//! The expert block's kernels and their arguments.

use bytemuck::{Pod, Zeroable};
use exl3_device::{Kernel, Ptr};
use half::f16;

use crate::matrix::Descriptor;
use crate::ops::tile::Tile;

/// The words in a `Slot`, and in a `Job`.
pub const RECORD_WORDS: usize = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Arm {
    Fused,
    PerExpert,
}

impl Arm {
    pub fn gemm_kernel(self, tile: Tile, formats: &str) -> Kernel {
        match self {
            Self::Fused => tile.kernel("moe_fused.cu", "moe_fused_gemm", formats),
            Self::PerExpert => tile.kernel("moe_per_expert.cu", "moe_per_expert_gemm", formats),
        }
    }

    pub fn activate_kernel(self) -> Kernel {
        match self {
            Self::Fused => Kernel::new("moe_fused.cu", "moe_fused_activate"),
            Self::PerExpert => Kernel::new("moe_per_expert.cu", "moe_per_expert_activate"),
        }
    }
}

pub fn dispatch_kernel(function: &str) -> Kernel {
    Kernel::new("moe_dispatch.cu", function)
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct PlanArgs {
    pub ids: Ptr<u32>,
    pub weights: Ptr<f32>,
    pub has_bias: Ptr<u32>,
    pub slots: Ptr<u32>,
    pub order: Ptr<u32>,
    pub jobs: [Ptr<u32>; 2],
    pub job_counts: Ptr<u32>,
    pub tile_rows: [u32; 2],
    pub rows: u32,
    pub top_k: u32,
    pub ranks: u32,
    pub units: u32,
    pub slots_per_token: u32,
    pub fused_rows: u32,
}

/// `Plan` of `moe.cuh`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct PlanView {
    pub slots: Ptr<u32>,
    pub ids: Ptr<u32>,
    pub weights: Ptr<f32>,
    pub ranks: u32,
    pub shared_slot: u32,
    pub shared_unit: u32,
    pub unused: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct GatherArgs {
    pub units: Ptr<Descriptor>,
    pub slots: Ptr<u32>,
    pub input: Ptr<f16>,
    pub transformed: Ptr<f16>,
    pub hidden: u32,
    pub slots_per_token: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct GemmArgs {
    pub units: Ptr<Descriptor>,
    pub plan: PlanView,
    pub jobs: Ptr<u32>,
    pub job_count: Ptr<u32>,
    pub order: Ptr<u32>,
    pub input: Ptr<f16>,
    pub products: Ptr<f32>,
    pub arrivals: Ptr<u32>,
    pub split_stride: u64,
    pub input_pitch: u32,
    pub input_stride: u32,
    pub rows_per_input: u32,
    pub is_down: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct ActivateArgs {
    pub units: Ptr<Descriptor>,
    pub plan: PlanView,
    pub products: Ptr<f32>,
    pub intermediate: Ptr<f16>,
    pub split_stride: u64,
    pub splits: u32,
    pub panels: u32,
    pub limit: f32,
    pub unused: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct CombineArgs {
    pub units: Ptr<Descriptor>,
    pub plan: PlanView,
    pub products: Ptr<f32>,
    pub output: Ptr<f32>,
    pub split_stride: u64,
    pub splits: u32,
    pub hidden: u32,
    pub slots_per_token: u32,
    pub unused: u32,
}
