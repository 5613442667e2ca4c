//! One measurement.

use serde::Serialize;

#[derive(Clone, Debug, Serialize)]
pub struct Row {
    /// linear, moe, prefill, decode, round, plain, draft auto, draft off or turn.
    pub work: &'static str,
    /// What was run, in words.
    pub name: String,
    /// Tokens in each call.
    pub rows: usize,
    /// Tokens that each sequence holds; for a prefill, at its end.
    pub context: Option<usize>,
    /// For each call.
    pub microseconds: f64,
    pub tokens_per_second: f64,
    /// Of a prefill: the rate of each run, of which the row gives the median.
    pub runs_tokens_per_second: Vec<f64>,
    /// The least that a call must read: its weights once, and its state.
    pub bytes: usize,
    /// Those bytes a second, over the copy bandwidth.
    pub bandwidth_share: f64,
    /// Slowest first, each timed alone.
    pub kernels: Vec<KernelTime>,
}

#[derive(Clone, Debug, Serialize)]
pub struct KernelTime {
    pub kernel: String,
    pub grid: [u32; 3],
    /// In each call.
    pub launches: f64,
    /// Of those launches together.
    pub microseconds: f64,
}

/// What a row says of its work, before it is timed.
pub(crate) struct Work {
    pub kind: &'static str,
    pub name: String,
    pub rows: usize,
    pub context: Option<usize>,
    pub bytes: usize,
}

impl crate::Bench {
    pub(crate) fn row(&self, work: Work, seconds: f64, kernels: Vec<KernelTime>) -> Row {
        let Work { kind, name, rows, context, bytes } = work;
        Row {
            work: kind,
            name,
            rows,
            context,
            microseconds: seconds * 1e6,
            tokens_per_second: rows as f64 / seconds,
            runs_tokens_per_second: Vec::new(),
            bytes,
            bandwidth_share: bytes as f64 / seconds / self.copy_bandwidth,
            kernels,
        }
    }
}
