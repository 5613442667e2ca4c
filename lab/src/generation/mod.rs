//! What `lab run` puts around the engine: prompts, text and progress.

pub mod progress;
pub mod prompts;
pub mod text;
