//! What can go wrong.

/// The engine's result type.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. Except after `Device` and `NotFinite`, the engine and its sequences are as they were before the call.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The checkpoint's files are not whole or not valid.
    #[error(transparent)]
    Checkpoint(#[from] exl3_checkpoint::Error),
    /// A kernel did not compile or run.
    #[error(transparent)]
    Device(#[from] exl3_device::Error),
    /// The model is valid, but outside the kernels' limits.
    #[error("{0}")]
    Unsupported(String),
    /// A setting, prompt or sequence that cannot be used.
    #[error("{0}")]
    Invalid(String),
    /// The model and its state do not fit the device.
    #[error(
        "too little device memory: this model and context need about {:.2} GB, and {:.2} GB are free",
        *needed as f64 / 1e9, *free as f64 / 1e9
    )]
    Memory {
        /// In bytes.
        needed: usize,
        /// In bytes.
        free: usize,
    },
    /// The KV cache has no room for the tokens given.
    #[error(
        "the KV cache is full: {needed} more pages of {} tokens are needed, and {free} are free; \
         end a sequence, or load with a larger context",
        crate::cache::PAGE_TOKENS
    )]
    PoolFull {
        /// In pages.
        needed: usize,
        /// In pages.
        free: usize,
    },
    /// The model overflowed, or its weights hold NaN.
    #[error("the logits at position {position} are not finite; `lab check` finds the operation that diverges")]
    NotFinite {
        /// Of the last token given.
        position: usize,
    },
}
