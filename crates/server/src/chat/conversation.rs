//! The fields of a chat request that shape its prompt.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::json::Json;

#[derive(Default, Deserialize)]
pub struct Conversation {
    pub(super) messages: Vec<Message>,
    tools: Option<Vec<Tool>>,
    tool_choice: Option<ToolChoice>,
    pub(super) parallel_tool_calls: Option<bool>,
    pub(super) response_format: Option<ResponseFormat>,
    thinking: Option<Thinking>,
    enable_thinking: Option<bool>,
    reasoning_effort: Option<Effort>,
    reasoning: Option<Reasoning>,
    chat_template_kwargs: Option<TemplateOptions>,
}

#[derive(Clone, Copy, Default, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    #[serde(alias = "developer")]
    System,
    #[default]
    User,
    Assistant,
    Tool,
    /// DeepSeek's own service inserts these, and its encoding for the API leaves them out.
    #[serde(rename = "latest_reminder")]
    LatestReminder,
}

#[derive(Default, Deserialize)]
pub struct Message {
    pub role: Role,
    content: Option<Content>,
    reasoning_content: Option<String>,
    reasoning: Option<String>,
    pub tool_calls: Option<Vec<Call>>,
    pub tool_call_id: Option<String>,
    pub prefix: Option<bool>,
    function_call: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "content must be a string or a list of text parts; images and audio are not built")]
enum Content {
    Text(String),
    Parts(Vec<Part>),
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
enum Part {
    Text { text: String },
}

#[derive(Deserialize)]
pub struct Call {
    pub id: String,
    pub function: Invocation,
}

#[derive(Deserialize)]
pub struct Invocation {
    pub name: String,
    /// JSON in a string, or by some clients' habit the object itself.
    pub arguments: Option<Json>,
}

#[derive(Deserialize)]
struct Tool {
    function: Function,
}

#[derive(Deserialize)]
pub struct Function {
    pub name: String,
    pub description: Option<String>,
    pub parameters: Option<Json>,
    strict: Option<bool>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "tool_choice must be none, auto, required or a function")]
enum ToolChoice {
    Mode(ToolMode),
    Named { function: Function },
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum ToolMode {
    None,
    Auto,
    Required,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum ResponseFormat {
    Text,
    JsonObject,
    JsonSchema { json_schema: Schema },
}

#[derive(Deserialize)]
pub struct Schema {
    pub schema: Json,
    strict: Option<bool>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
enum Thinking {
    Enabled { budget_tokens: Option<IgnoredAny> },
    Disabled,
}

#[derive(Deserialize)]
struct Reasoning {
    effort: Option<Effort>,
    enabled: Option<bool>,
}

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum Effort {
    /// No thinking.
    None,
    #[serde(alias = "minimal")]
    Low,
    #[serde(alias = "medium", alias = "xhigh")]
    High,
    #[serde(alias = "ultra")]
    Max,
}

#[derive(Deserialize)]
struct TemplateOptions {
    thinking: Option<bool>,
    enable_thinking: Option<bool>,
    reasoning_effort: Option<Effort>,
}

impl Message {
    pub fn text(&self) -> String {
        match &self.content {
            None => String::new(),
            Some(Content::Text(text)) => text.clone(),
            Some(Content::Parts(parts)) => Vec::from_iter(parts.iter().map(|Part::Text { text }| &**text)).join("\n\n"),
        }
    }

    pub fn past_reasoning(&self) -> &str {
        self.reasoning_content.as_deref().or(self.reasoning.as_deref()).unwrap_or_default()
    }
}

impl Conversation {
    /// The error names the field.
    pub fn parse(body: &[u8]) -> Result<Self, impl std::error::Error> {
        serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_slice(body))
    }

    /// One user's message. `effort` is a value of `reasoning_effort`.
    pub fn single(text: &str, effort: Option<&str>) -> serde_json::Result<Self> {
        let message = Message { content: Some(Content::Text(text.into())), ..Message::default() };
        Ok(Self {
            messages: vec![message],
            reasoning_effort: serde_json::from_value(effort.into())?,
            ..Self::default()
        })
    }

    pub(super) fn effort(&self) -> Effort {
        let options = self.chat_template_kwargs.as_ref();
        let (effort, is_enabled) = self.reasoning.as_ref().map_or((None, None), |it| (it.effort, it.enabled));
        let effort =
            self.reasoning_effort.or(effort).or(options.and_then(|it| it.reasoning_effort)).unwrap_or(Effort::High);
        let switch = self.thinking.as_ref().map(|thinking| matches!(thinking, Thinking::Enabled { .. }));
        let switch = switch.or(self.enable_thinking).or(is_enabled);
        match (switch.or(options.and_then(|it| it.thinking.or(it.enable_thinking))), effort) {
            (Some(false), _) => Effort::None,
            (Some(true), Effort::None) => Effort::High,
            (_, effort) => effort,
        }
    }

    /// DeepSeek's defaults for `max_tokens` and `top_p`.
    pub fn defaults(&self) -> (usize, f32) {
        let has_tools = self.listed_tools().is_ok_and(|(tools, _)| !tools.is_empty());
        let top_p = if has_tools { 0.95 } else { 1.0 };
        match self.effort() {
            Effort::None => (8192, 1.0),
            Effort::Low | Effort::High => (65_536, top_p),
            Effort::Max => (131_072, top_p),
        }
    }

    /// The tools that the prompt lists, and whether one must be called.
    pub(super) fn listed_tools(&self) -> Result<(Vec<&Function>, bool), String> {
        let all = self.tools.iter().flatten().map(|tool| &tool.function);
        let (tools, is_forced): (Vec<_>, _) = match &self.tool_choice {
            Some(ToolChoice::Mode(ToolMode::None)) => (Vec::new(), false),
            Some(ToolChoice::Mode(ToolMode::Auto)) | None => (all.collect(), false),
            Some(ToolChoice::Mode(ToolMode::Required)) => (all.collect(), true),
            Some(ToolChoice::Named { function }) => (all.filter(|tool| tool.name == function.name).collect(), true),
        };
        if is_forced && tools.is_empty() {
            return Err("tool_choice asks for a tool that is not among the tools".into());
        }
        if is_forced && self.effort() != Effort::None {
            return Err("tool_choice cannot force a call while thinking: set reasoning_effort to \"none\"".into());
        }
        Ok((tools, is_forced))
    }

    /// Why it asks for something that is not built.
    pub(super) fn refusal(&self) -> Option<&'static str> {
        match () {
            () if self.is_strict() => {
                Some("\"strict\": true is not built: a schema is put in the prompt, and is not enforced")
            }
            () if matches!(self.thinking, Some(Thinking::Enabled { budget_tokens: Some(_) })) => {
                Some("thinking.budget_tokens is not built: use reasoning_effort or max_tokens")
            }
            () if self.messages.iter().any(|it| it.function_call.is_some()) => {
                Some("a message's function_call is not built: send it in tool_calls")
            }
            () => None,
        }
    }

    /// Whether the reply is to be held to a schema, which takes a grammar.
    fn is_strict(&self) -> bool {
        let schema = match &self.response_format {
            Some(ResponseFormat::JsonSchema { json_schema }) => json_schema.strict,
            _ => None,
        };
        self.tools.iter().flatten().map(|tool| tool.function.strict).chain([schema]).any(|it| it == Some(true))
    }
}
