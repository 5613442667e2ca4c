//! A model's tensors, grouped as the forward pass uses them and named as the checkpoint names them.

use crate::{Config, Dspark, Tensor};

/// Which marker tensor stands beside a trellis. Turning it into a codebook is the reader's job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Marker {
    Mcg,
    Mul1,
}

impl Marker {
    pub const ALL: [Self; 2] = [Self::Mcg, Self::Mul1];

    /// The last part of its tensor's name.
    pub fn name(self) -> &'static str {
        match self {
            Marker::Mcg => "mcg",
            Marker::Mul1 => "mul1",
        }
    }

    /// The number that its tensor holds.
    pub(crate) fn value(self) -> u32 {
        match self {
            Marker::Mcg => 0xCBAC_1FED,
            Marker::Mul1 => 0x83DC_D12D,
        }
    }
}

/// The per-channel scales on one side of an EXL3 layer.
#[derive(Clone, Debug)]
pub enum Scales {
    /// F16, one a channel.
    Values(Tensor),
    /// I16, sixteen signs a word.
    PackedSigns(Tensor),
}

/// The tensors of one EXL3 layer, at its padded widths.
#[derive(Clone, Debug)]
pub struct Exl3 {
    /// I16 (k/16, n/16, words a tile).
    pub trellis: Tensor,
    pub suh: Scales,
    pub svh: Scales,
    pub marker: Option<Marker>,
}

/// How a linear layer's matrix is stored.
#[derive(Clone, Debug)]
pub enum Matrix {
    Exl3(Exl3),
    /// F16, BF16 or F32 (n, k).
    Dense(Tensor),
    /// `weight` is F8_E4M3 (n, k); `scale` is F8_E8M0 or a float type, one for each 128 × 128 block.
    Fp8 {
        weight: Tensor,
        scale: Tensor,
    },
    /// `weight` is (n, k/2) bytes of two E2M1 numbers, the low half first; `scale` is F8_E8M0 (n, k/32).
    Mxfp4 {
        weight: Tensor,
        scale: Tensor,
    },
}

impl Matrix {
    /// The tensor that holds the weights, without their scales.
    pub fn weights(&self) -> &Tensor {
        match self {
            Matrix::Exl3(exl3) => &exl3.trellis,
            Matrix::Dense(weight) | Matrix::Fp8 { weight, .. } | Matrix::Mxfp4 { weight, .. } => weight,
        }
    }
}

/// A linear layer. `inputs` and `outputs` are the true widths, which a trellis may exceed.
#[derive(Clone, Debug)]
pub struct Linear {
    pub name: String,
    pub inputs: usize,
    pub outputs: usize,
    pub matrix: Matrix,
    /// Floats, `outputs` of them. An EXL3 layer's reader rounds them to fp16.
    pub bias: Option<Tensor>,
}

/// Gate (`w1`), down (`w2`) and up (`w3`) projections.
#[derive(Clone, Debug)]
pub struct Mlp {
    pub w1: Linear,
    pub w2: Linear,
    pub w3: Linear,
}

/// An expert's output is the sum of its ranks' outputs. The converter's layout has one rank.
#[derive(Clone, Debug)]
pub struct Expert {
    pub ranks: Vec<Mlp>,
}

/// How a layer chooses its experts.
#[derive(Clone, Debug)]
pub enum Choice {
    /// `tid2eid`, I64 (vocabulary, top-k).
    Hash(Tensor),
    /// `gate.bias`, one float for each expert.
    Bias(Tensor),
}

/// A mixture-of-experts block.
#[derive(Clone, Debug)]
pub struct Moe {
    pub gate: Linear,
    pub choice: Choice,
    pub experts: Vec<Expert>,
    pub shared: Option<Mlp>,
    pub top_k: usize,
    pub routed_scale: f64,
    /// Zero means no limit.
    pub swiglu_limit: f64,
}

/// One hyper-connection's `_fn`, `_base` and `_scale`.
#[derive(Clone, Debug)]
pub struct Mixer {
    pub function: Tensor,
    pub base: Tensor,
    pub scale: Tensor,
}

/// Pools every `ratio` tokens into one entry of `width` values.
#[derive(Clone, Debug)]
pub struct Compressor {
    pub ratio: usize,
    pub width: usize,
    pub wkv: Linear,
    pub wgate: Linear,
    pub ape: Tensor,
    pub norm: Tensor,
}

/// Chooses which compressed entries a token attends to.
#[derive(Clone, Debug)]
pub struct Indexer {
    pub compressor: Compressor,
    pub wq_b: Linear,
    pub weights_proj: Linear,
}

/// One layer's attention.
#[derive(Clone, Debug)]
pub struct Attention {
    pub wq_a: Linear,
    pub q_norm: Tensor,
    pub wq_b: Linear,
    pub wkv: Linear,
    pub kv_norm: Tensor,
    pub sink: Tensor,
    /// One layer for each group, in either layout.
    pub wo_a: Vec<Linear>,
    pub wo_b: Linear,
    pub compressor: Option<Compressor>,
    pub indexer: Option<Indexer>,
}

/// One transformer layer.
#[derive(Clone, Debug)]
pub struct Layer {
    pub hc_attn: Mixer,
    pub attn_norm: Tensor,
    pub attn: Attention,
    pub hc_ffn: Mixer,
    pub ffn_norm: Tensor,
    pub ffn: Moe,
}

/// A DSpark drafter. Its token table and head are the trunk's.
#[derive(Clone, Debug)]
pub struct Drafter {
    pub dspark: Dspark,
    /// Of the stages, as if they were a model's layers.
    pub config: Config,
    pub main_proj: Linear,
    pub main_norm: Tensor,
    pub stages: Vec<Layer>,
    pub hc_head: Mixer,
    pub norm: Tensor,
    /// Floats (vocabulary, rank).
    pub markov_w1: Tensor,
    pub markov_w2: Linear,
    /// Floats (1, hidden + rank).
    pub confidence: Tensor,
}

/// A whole DeepSeek-V4 model whose names, shapes and types have been checked.
#[derive(Clone, Debug)]
pub struct Weights {
    pub config: Config,
    pub embed: Tensor,
    pub layers: Vec<Layer>,
    pub hc_head: Mixer,
    pub norm: Tensor,
    pub head: Linear,
    pub drafter: Option<Drafter>,
}
