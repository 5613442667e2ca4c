//! From the model's text to reasoning, content and calls. How the text is split does not matter, and none is an error.

use super::json::quoted;
use super::marker::END_OF_THINKING;
use crate::reply::Delta;
use crate::stops::{first_of, unfinished_tail};

const INVOKE: &str = "<｜DSML｜invoke";
const END_OF_INVOKE: &str = "</｜DSML｜invoke>";
const PARAMETER: &str = "<｜DSML｜parameter";
const END_OF_PARAMETER: &str = "</｜DSML｜parameter>";
const END_OF_CALLS: &str = "</｜DSML｜tool";
const END_OF_TAG: &str = "\">";

/// What ends prose. Beside the right opener of calls are those that models have been seen to write.
const AFTER_PROSE: [&str; 5] =
    [END_OF_THINKING, "<｜DSML｜tool_calls>", "<｜DSML｜toolcalls>", "<｜DSML｜tool>", INVOKE];
/// What ends a value: its closing tag, or if that was left out, what should have followed it.
const AFTER_VALUE: [&str; 5] =
    [END_OF_PARAMETER, PARAMETER, END_OF_INVOKE, "\n<｜DSML｜parameter", "\n</｜DSML｜invoke>"];

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Start {
    Reasoning,
    #[default]
    Content,
    WithinContent,
    Calls,
}

/// What a prompt leads the reply to be.
#[derive(Clone, Copy, Debug, Default)]
pub struct Shape {
    pub start: Start,
    /// Without tools, a call is text like any other.
    pub has_tools: bool,
    /// Whether the reply is complete with its first call.
    pub one_call: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Reasoning,
    Content,
    BetweenCalls,
    InvokeTag,
    BetweenParameters,
    ParameterTag,
    StringValue,
    JsonValue,
    Over,
}

pub struct Parser {
    shape: Shape,
    state: State,
    unread: String,
    /// Whether this stretch of prose has had no text yet, or this call no parameter.
    is_empty: bool,
    /// A JSON value so far. It is passed on whole, since it may turn out not to be JSON.
    value: String,
    deltas: Vec<Delta>,
}

fn attribute<'a>(tag: &'a str, name: &str) -> Option<&'a str> {
    tag.split_once(&format!(" {name}=\""))?.1.split('"').next()
}

impl Parser {
    pub fn new(shape: Shape) -> Self {
        let state = match shape.start {
            Start::Reasoning => State::Reasoning,
            Start::Content | Start::WithinContent => State::Content,
            Start::Calls => State::BetweenCalls,
        };
        let is_empty = shape.start != Start::WithinContent;
        Self { shape, state, unread: String::new(), is_empty, value: String::new(), deltas: Vec::new() }
    }

    pub fn is_complete(&self) -> bool {
        self.shape.one_call && self.state == State::Over
    }

    pub fn push(&mut self, text: &str) -> Vec<Delta> {
        self.unread.push_str(text);
        while let Some((start, tag)) = first_of(&self.unread, self.awaited()) {
            let before: String = self.unread.drain(..start + tag.len()).collect();
            self.reach(&before[..start], tag);
        }
        let held = unfinished_tail(&self.unread, self.awaited());
        let sure = match self.state {
            State::InvokeTag | State::ParameterTag => 0,
            // Newlines are dropped if a marker follows them.
            State::Reasoning | State::Content => self.unread[..held].trim_end_matches('\n').len(),
            _ => held,
        };
        let text: String = self.unread.drain(..sure).collect();
        self.take(&text);
        std::mem::take(&mut self.deltas)
    }

    /// A call that the token limit cut keeps its partial arguments. One that the model left open is closed.
    pub fn finish(&mut self, is_cut: bool) -> Vec<Delta> {
        let rest = std::mem::take(&mut self.unread);
        self.take(&rest);
        if is_cut {
            let value = std::mem::take(&mut self.value);
            self.arguments(&value);
        } else if matches!(self.state, State::StringValue | State::JsonValue) {
            self.reach("", END_OF_INVOKE);
        } else if matches!(self.state, State::BetweenParameters | State::ParameterTag) {
            self.close_call();
        }
        std::mem::take(&mut self.deltas)
    }

    fn awaited(&self) -> &'static [&'static str] {
        match self.state {
            State::Reasoning | State::Content if self.shape.has_tools => &AFTER_PROSE,
            State::Reasoning | State::Content => &[END_OF_THINKING],
            State::BetweenCalls => &[INVOKE, END_OF_CALLS],
            State::InvokeTag | State::ParameterTag => &[END_OF_TAG],
            State::BetweenParameters => &[PARAMETER, END_OF_INVOKE, INVOKE, END_OF_CALLS],
            State::StringValue | State::JsonValue => &AFTER_VALUE,
            State::Over => &[],
        }
    }

    /// Takes text that is no part of a tag. What stands between tags is dropped.
    fn take(&mut self, text: &str) {
        match self.state {
            State::Reasoning | State::Content => {
                let text = if self.is_empty { text.trim_start_matches('\n') } else { text };
                if !text.is_empty() {
                    let delta = if self.state == State::Reasoning { Delta::Reasoning } else { Delta::Content };
                    self.deltas.push(delta(text.into()));
                    self.is_empty = false;
                }
            }
            State::StringValue => {
                let quoted = quoted(text);
                self.arguments(&quoted[1..quoted.len() - 1]);
            }
            State::JsonValue => self.value.push_str(text),
            _ => {}
        }
    }

    /// Takes the text `before` an awaited tag, and then the tag.
    fn reach(&mut self, before: &str, tag: &str) {
        let tag = tag.trim_start_matches('\n');
        match self.state {
            State::Reasoning | State::Content => {
                self.take(before.trim_end_matches('\n'));
                self.is_empty |= self.state == State::Reasoning;
            }
            State::InvokeTag => return self.open_call(before),
            State::ParameterTag => return self.open_parameter(before),
            State::StringValue | State::JsonValue => {
                self.take(before);
                self.close_parameter();
            }
            State::BetweenCalls | State::BetweenParameters | State::Over => {}
        }
        if self.state == State::BetweenParameters && ![PARAMETER, END_OF_PARAMETER].contains(&tag) {
            self.close_call();
        }
        self.state = match tag {
            _ if self.state == State::Over => State::Over,
            END_OF_THINKING => State::Content,
            INVOKE => State::InvokeTag,
            PARAMETER => State::ParameterTag,
            END_OF_PARAMETER => State::BetweenParameters,
            END_OF_CALLS => State::Over,
            _ => State::BetweenCalls,
        };
    }

    fn open_call(&mut self, tag: &str) {
        self.deltas.push(Delta::Call(attribute(tag, "name").unwrap_or_default().into()));
        self.arguments("{");
        (self.state, self.is_empty) = (State::BetweenParameters, true);
    }

    fn close_call(&mut self) {
        self.arguments("}");
        self.state = if self.shape.one_call { State::Over } else { State::BetweenCalls };
    }

    fn open_parameter(&mut self, tag: &str) {
        let (key, is_string) = (attribute(tag, "name").unwrap_or_default(), attribute(tag, "string") == Some("true"));
        let (comma, quote) = (if self.is_empty { "" } else { ", " }, if is_string { "\"" } else { "" });
        self.arguments(&format!("{comma}{}: {quote}", quoted(key)));
        (self.state, self.is_empty) = (if is_string { State::StringValue } else { State::JsonValue }, false);
    }

    fn close_parameter(&mut self) {
        let value = std::mem::take(&mut self.value);
        match self.state {
            State::StringValue => self.arguments("\""),
            _ if serde_json::from_str::<serde::de::IgnoredAny>(&value).is_ok() => self.arguments(&value),
            _ => self.arguments(&quoted(&value)),
        }
        self.state = State::BetweenParameters;
    }

    fn arguments(&mut self, text: &str) {
        if !text.is_empty() {
            self.deltas.push(Delta::Arguments(text.into()));
        }
    }
}
