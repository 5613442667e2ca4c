//! DeepSeek-V4's chat encoding. Checkpoints ship no template, so it is built in, and held to `fixtures/chat-vectors.json`.

mod conversation;
mod json;
mod parser;
mod prompt;
mod wording;

pub use conversation::Conversation;
pub use parser::{Parser, Shape, Start};
pub use prompt::Prompt;

/// The tokens that only the encoding may insert.
mod marker {
    pub const BOS: &str = "<｜begin▁of▁sentence｜>";
    pub const EOS: &str = "<｜end▁of▁sentence｜>";
    pub const USER: &str = "<｜User｜>";
    pub const ASSISTANT: &str = "<｜Assistant｜>";
    pub const THINK: &str = "<think>";
    pub const END_OF_THINKING: &str = "</think>";
    pub const DSML: &str = "｜DSML｜";
    pub const ALL: [&str; 7] = [BOS, EOS, USER, ASSISTANT, THINK, END_OF_THINKING, DSML];
}
