//! From a conversation to a prompt.

use std::collections::HashSet;
use std::ops::Range;

use super::conversation::{Call, Conversation, Effort, Function, Message, ResponseFormat, Role};
use super::json::{Json, quoted};
use super::marker::{self, ASSISTANT, BOS, END_OF_THINKING, EOS, THINK, USER};
use super::{Shape, Start, wording};
use crate::stops::first_of;
use crate::text::Tokenizer;

const OPEN_CALLS: &str = "\n\n<｜DSML｜tool_calls>\n";

#[derive(Default)]
pub struct Prompt {
    pub text: String,
    /// The markers that the encoding inserted. What merely spells one stays text, or a quoted file could forge a turn.
    pub markers: Vec<Range<usize>>,
    /// How to read what follows it.
    pub reply: Shape,
}

impl Prompt {
    /// An error says what is wrong with the conversation.
    pub fn of(conversation: &Conversation) -> Result<Self, String> {
        if let Some(why) = conversation.refusal() {
            return Err(why.into());
        }
        let (effort, (tools, is_forced)) = (conversation.effort(), conversation.listed_tools()?);
        let (thinks, turns) = (effort != Effort::None, turns(&conversation.messages)?);
        let is_continued = turns.last().is_some_and(|last| last.role == Role::Assistant && last.prefix == Some(true));
        if is_continued && is_forced {
            return Err("tool_choice cannot force a call in a message that is continued".into());
        }

        let mut prompt = Self::default();
        prompt.markup(BOS).plain(match effort {
            Effort::None | Effort::Low => "",
            Effort::High => wording::EFFORT_HIGH,
            Effort::Max => wording::EFFORT_MAX,
        });
        prompt.preamble(conversation, &tools);
        for (index, message) in turns.iter().enumerate() {
            let previous = index.checked_sub(1).map(|previous| turns[previous].role);
            prompt.turn(message, previous, thinks && !tools.is_empty());
            if message.role == Role::Assistant && !(is_continued && index + 1 == turns.len()) {
                prompt.markup(EOS);
            }
        }
        let (ending, start): (&[&str], _) = match (is_continued, is_forced, thinks) {
            (true, _, _) => (&[], Start::WithinContent),
            (_, true, _) => (&[ASSISTANT, END_OF_THINKING, OPEN_CALLS], Start::Calls),
            (_, _, true) => (&[ASSISTANT, THINK], Start::Reasoning),
            _ => (&[ASSISTANT, END_OF_THINKING], Start::Content),
        };
        prompt.markup(&ending.concat());
        let one_call = conversation.parallel_tool_calls == Some(false);
        Ok(Self { reply: Shape { start, has_tools: !tools.is_empty(), one_call }, ..prompt })
    }

    /// A marker for which the tokenizer has no token is encoded as text.
    pub fn ids(&self, tokenizer: &Tokenizer) -> anyhow::Result<Vec<u32>> {
        let (mut ids, mut done) = (Vec::new(), 0);
        for marker in &self.markers {
            if let Some(id) = tokenizer.id_of(&self.text[marker.clone()]) {
                ids.extend(tokenizer.encode_plain(&self.text[done..marker.start])?);
                ids.push(id);
                done = marker.end;
            }
        }
        ids.extend(tokenizer.encode_plain(&self.text[done..])?);
        Ok(ids)
    }

    fn plain(&mut self, text: &str) -> &mut Self {
        self.text.push_str(text);
        self
    }

    /// The encoding's own text, whose markers count.
    fn markup(&mut self, text: &str) -> &mut Self {
        let mut from = self.text.len();
        self.text.push_str(text);
        while let Some((start, found)) = first_of(&self.text[from..], &marker::ALL) {
            self.markers.push(from + start..from + start + found.len());
            from += start + found.len();
        }
        self
    }

    fn preamble(&mut self, conversation: &Conversation, tools: &[&Function]) {
        let system = conversation.messages.iter().filter(|message| message.role == Role::System).map(Message::text);
        self.plain(&Vec::from_iter(system.filter(|text| !text.is_empty())).join("\n\n"));
        if !tools.is_empty() {
            self.plain("\n\n").markup(wording::TOOLS_HEAD);
            for tool in tools {
                let (name, description) = (quoted(&tool.name), quoted(tool.description.as_deref().unwrap_or_default()));
                let schema = tool.parameters.as_ref().map_or("{}".into(), Json::to_string);
                self.plain(&format!(
                    "{{\"name\": {name}, \"description\": {description}, \"parameters\": {schema}}}\n"
                ));
            }
            self.plain(wording::TOOLS_TAIL);
        }
        match &conversation.response_format {
            Some(ResponseFormat::JsonObject) => self.plain("\n\n").plain(wording::JSON_OBJECT),
            Some(ResponseFormat::JsonSchema { json_schema }) => {
                self.plain("\n\n").plain(wording::SCHEMA_HEAD).plain(&json_schema.schema.to_string())
            }
            Some(ResponseFormat::Text) | None => self,
        };
    }

    fn turn(&mut self, message: &Message, previous: Option<Role>, keeps_reasoning: bool) {
        let text = message.text();
        match message.role {
            Role::Assistant => {
                self.markup(ASSISTANT);
                if keeps_reasoning {
                    self.markup(THINK).plain(message.past_reasoning());
                }
                self.markup(END_OF_THINKING).plain(&text).calls(message.tool_calls.iter().flatten().collect())
            }
            Role::Tool => {
                let opening = if previous == Some(Role::Tool) { "\n\n" } else { USER };
                self.markup(opening).plain("<tool_result>").plain(&text).plain("</tool_result>")
            }
            _ => {
                self.markup(if matches!(previous, Some(Role::User | Role::Tool)) { "\n\n" } else { USER }).plain(&text)
            }
        };
    }

    fn calls(&mut self, mut calls: Vec<&Call>) -> &mut Self {
        if calls.is_empty() {
            return self;
        }
        calls.sort_by_key(|call| &call.id);
        self.markup(OPEN_CALLS);
        for Call { function, .. } in calls {
            self.markup("<｜DSML｜invoke name=\"").plain(&function.name).plain("\">\n");
            for (key, value) in parameters(function.arguments.as_ref()) {
                let (is_string, value) =
                    if let Json::Text(text) = value { (true, text) } else { (false, value.to_string()) };
                self.markup("<｜DSML｜parameter name=\"").plain(&format!("{key}\" string=\"{is_string}\">{value}"));
                self.markup("</｜DSML｜parameter>\n");
            }
            self.markup("</｜DSML｜invoke>\n");
        }
        self.markup("</｜DSML｜tool_calls>")
    }
}

/// Arguments that are not a JSON object become one string.
fn parameters(arguments: Option<&Json>) -> Vec<(String, Json)> {
    let text = match arguments {
        None => return Vec::new(),
        Some(Json::Text(text)) => text.clone(),
        Some(other) => other.to_string(),
    };
    match serde_json::from_str(&text) {
        Ok(Json::Object(entries)) => entries,
        _ => vec![("arguments".into(), Json::Text(text))],
    }
}

/// The messages of the user, the assistant and the tools. Results stand in the order of their ids, as calls do.
fn turns(messages: &[Message]) -> Result<Vec<&Message>, String> {
    if messages.is_empty() {
        return Err("messages is empty".into());
    }
    let is_turn = |message: &&Message| matches!(message.role, Role::User | Role::Assistant | Role::Tool);
    let (mut turns, mut called) = (Vec::from_iter(messages.iter().filter(is_turn)), HashSet::new());
    for message in &turns {
        let id = message.tool_call_id.as_deref().unwrap_or_default();
        match message.role {
            Role::Assistant => called = message.tool_calls.iter().flatten().map(|call| &*call.id).collect(),
            Role::Tool if !called.contains(id) => {
                return Err(format!("the tool message with tool_call_id {id:?} answers no call of the last assistant"));
            }
            _ => {}
        }
    }
    let results = turns.chunk_by_mut(|a, b| a.role == Role::Tool && b.role == Role::Tool);
    results.for_each(|results| results.sort_by_key(|result| &result.tool_call_id));
    Ok(turns)
}
