//! Internal: text on either side of the engine, and the OpenAI-compatible server. No arithmetic.
//!
//! `chat` turns messages into a prompt, and `reply` turns tokens back into a message. `api` answers HTTP, and hands each
//! prompt to `worker`, the one thread that steps the engine.

mod api;
pub mod chat;
mod metrics;
pub mod reply;
mod server;
mod stops;
pub mod text;
mod worker;

pub use server::{Access, Server};
pub use stops::Stops;
