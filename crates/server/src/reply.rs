//! From generated tokens to the parts of a reply.

use crate::Stops;
use crate::chat::{Parser, Shape};
use crate::text::{Decoder, Tokenizer};

/// What a reply grows by.
#[derive(Clone, Debug, PartialEq)]
pub enum Delta {
    Reasoning(String),
    Content(String),
    /// A call begins, with its tool's name.
    Call(String),
    /// More of the last call's arguments.
    Arguments(String),
}

#[derive(Debug, Default, PartialEq)]
pub struct Message {
    pub reasoning: String,
    pub content: String,
    /// Each call's name and arguments.
    pub calls: Vec<(String, String)>,
}

impl FromIterator<Delta> for Message {
    fn from_iter<I: IntoIterator<Item = Delta>>(deltas: I) -> Self {
        let mut message = Self::default();
        for delta in deltas {
            match delta {
                Delta::Reasoning(text) => message.reasoning += &text,
                Delta::Content(text) => message.content += &text,
                Delta::Call(name) => message.calls.push((name, String::new())),
                Delta::Arguments(text) => message.calls.last_mut().into_iter().for_each(|call| call.1 += &text),
            }
        }
        message
    }
}

/// Reads one reply. Stop strings apply to its content alone.
pub struct Reader {
    decoder: Decoder,
    parser: Option<Parser>,
    stops: Stops,
    has_called: bool,
}

impl Reader {
    /// With no `chat`, everything is content.
    pub fn new(chat: Option<Shape>, stops: Stops) -> Self {
        Self { decoder: Decoder::default(), parser: chat.map(Parser::new), stops, has_called: false }
    }

    pub fn push(&mut self, tokenizer: &Tokenizer, id: u32) -> Vec<Delta> {
        let text = self.decoder.push(tokenizer, id);
        self.push_text(&text)
    }

    pub fn push_text(&mut self, text: &str) -> Vec<Delta> {
        let parsed = self.parser.as_mut().map_or_else(|| vec![Delta::Content(text.into())], |parser| parser.push(text));
        self.until_a_stop(parsed)
    }

    /// Whether no more tokens are wanted.
    pub fn is_complete(&self) -> bool {
        self.stops.has_matched() || self.parser.as_ref().is_some_and(Parser::is_complete)
    }

    /// What was held back, and the `finish_reason`. `is_cut` says that the token limit was reached.
    pub fn finish(mut self, tokenizer: &Tokenizer, is_cut: bool) -> (Vec<Delta>, &'static str) {
        let rest = std::mem::take(&mut self.decoder).finish(tokenizer);
        let mut deltas = self.push_text(&rest);
        let parsed = self.parser.as_mut().map(|parser| parser.finish(is_cut)).unwrap_or_default();
        deltas.extend(self.until_a_stop(parsed));
        deltas.extend(content(self.stops.flush()));
        let reason = match (is_cut && !self.is_complete(), self.has_called) {
            (true, _) => "length",
            (false, true) => "tool_calls",
            (false, false) => "stop",
        };
        (deltas, reason)
    }

    fn until_a_stop(&mut self, parsed: Vec<Delta>) -> Vec<Delta> {
        let mut deltas = Vec::new();
        for delta in parsed {
            match delta {
                _ if self.stops.has_matched() => break,
                Delta::Content(text) => deltas.extend(content(self.stops.push(&text))),
                other => {
                    self.has_called |= matches!(other, Delta::Call(_));
                    deltas.extend(content(self.stops.flush()).into_iter().chain([other]));
                }
            }
        }
        deltas
    }
}

fn content(text: String) -> Option<Delta> {
    (!text.is_empty()).then_some(Delta::Content(text))
}
