//! What `lab run` puts around the engine: prompts and text.

pub mod prompts;
pub mod text;
