//! The chat encoding and the reading of replies. `lab`'s tests and `tests/clients` drive the server itself.

mod fault;
mod prompts;
mod replies;

use exl3_server::text::Tokenizer;
use serde_json::{Value, json};

fn vectors() -> String {
    std::fs::read_to_string(exl3_fixtures::path("chat-vectors.json")).unwrap()
}

/// `tiny`'s, with these tokens added as DeepSeek's file has them: not marked as special.
fn tokenizer(added: &[&str]) -> Tokenizer {
    let text = std::fs::read_to_string(exl3_fixtures::path("tiny/tokenizer.json")).unwrap();
    let mut document: Value = serde_json::from_str(&text).unwrap();
    let tokens = document["added_tokens"].as_array_mut().unwrap();
    for (content, id) in added.iter().zip(626..) {
        let mut token = tokens[0].clone();
        (token["id"], token["content"], token["special"]) = (json!(id), json!(content), json!(false));
        tokens.push(token);
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, document.to_string()).unwrap();
    Tokenizer::read(file.path()).unwrap()
}
