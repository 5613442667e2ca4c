//! Keeps a step's last rows for the next: `remember.cu`.

use bytemuck::{Pod, Zeroable};
use exl3_device::{Kernel, Ptr};

use crate::Result;
use crate::cache::Recent;
use crate::context::{Context, Shape};
use crate::step::{Row, Step};

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct RememberArgs {
    keys: Recent,
    projected: Recent,
    rows: Ptr<Row>,
}

pub(crate) fn kernel() -> Kernel {
    Kernel::new("remember.cu", "remember")
}

pub fn remember(context: &Context, step: &Step, keys: Recent, projected: Option<Recent>) -> Result<()> {
    let args = RememberArgs { keys, projected: projected.unwrap_or(Recent::zeroed()), rows: step.rows };
    let (rings, threads) = if projected.is_some() { (2, 256) } else { (1, 64) };
    context.launch(&kernel(), Shape::new(step.count, rings, threads), &args)
}
