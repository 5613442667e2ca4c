//! Products of plain fp16 matrices: by cuBLASLt where that is in use, and otherwise by `matmul.cu`.

use crate::backend::Call;
use crate::{Kernel, Launch, Ptr, Source};
use bytemuck::{Pod, Zeroable};
use half::f16;

const FILE: &str = "matmul.cu";
const THREADS: u32 = 128;

/// `output = scale · input · weightsᵀ`, with f32 sums. The members of a batch lie side by side in the input and in the
/// output, and one below the other in the weights.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Matmul {
    /// (rows, batch · inputs)
    pub input: Ptr<f16>,
    /// (batch · outputs, inputs)
    pub weights: Ptr<f16>,
    /// (rows, batch · outputs), of f16 or f32
    pub output: Ptr<u8>,
    pub rows: u32,
    pub inputs: u32,
    pub outputs: u32,
    pub batch: u32,
    pub input_pitch: u32,
    pub weight_pitch: u32,
    pub output_pitch: u32,
    pub output_is_half: u32,
    pub scale: f32,
    pub unused: u32,
}

impl Matmul {
    /// Every width and pitch is a multiple of this, and every address of as many halves.
    pub const ALIGNMENT: usize = 8;

    /// Its name in logs and profiles, whoever computes it.
    pub fn kernel() -> Kernel {
        Kernel::new(FILE, "matmul")
    }

    pub(crate) fn launch(&self) -> Launch {
        Launch { grid: [(self.batch * self.outputs).div_ceil(THREADS), self.rows, 1], block: THREADS, shared_bytes: 0 }
    }

    pub(crate) fn is_aligned(&self) -> bool {
        let counts = [self.inputs, self.outputs, self.input_pitch, self.weight_pitch, self.output_pitch];
        let halves = [self.input.address(), self.weights.address(), self.output.address()].map(|address| address / 2);
        counts.map(u64::from).iter().chain(&halves).all(|it| it.is_multiple_of(Self::ALIGNMENT as u64))
    }

    pub(crate) fn of(call: &Call) -> Option<Self> {
        (call.code.kernel.file == FILE).then(|| bytemuck::pod_read_unaligned(&call.params))
    }

    pub(crate) fn add_stand_in(source: Source) -> Source {
        Source::new(source.files().clone().into_iter().chain([(FILE.to_owned(), include_str!("matmul.cu").to_owned())]))
    }
}
