//! What `lab run` and `lab serve` put around the engine.

pub mod batch;
pub mod options;
pub mod prompts;
