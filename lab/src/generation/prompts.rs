//! Prompts from the command line, in the order given.

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use clap::{Arg, ArgAction, ArgGroup, ArgMatches, Command, FromArgMatches, value_parser};
use exl3_checkpoint::Config;
use exl3_engine::{Sampling, limits};
use exl3_server::chat::{self, Conversation, Shape};
use exl3_server::text::{Tokenizer, read_text};

pub enum Prompt {
    Text(String),
    File(PathBuf),
    Ids(PathBuf),
}

#[derive(clap::Args)]
pub struct Chat {
    /// Send each text as a user's message, in the encoding of `lab serve`; reasoning goes to standard error
    #[arg(long, conflicts_with = "prompt-ids")]
    chat: bool,
    /// How much a chat thinks [default: high]
    #[arg(long, requires = "chat", value_name = "EFFORT", value_parser = ["none", "low", "high", "max"])]
    reasoning_effort: Option<String>,
}

/// A prompt's ids, and if it is a chat's, how to read the reply.
pub type Encoded = (Vec<u32>, Option<Shape>);

/// The derive would keep each flag's values apart, and lose their order.
pub struct Prompts(pub Vec<Prompt>);

impl clap::Args for Prompts {
    fn augment_args(command: Command) -> Command {
        let flag = |name: &'static str, help| Arg::new(name).long(name).help(help).action(ArgAction::Append);
        let file = |name, help| flag(name, help).value_name("FILE").value_parser(value_parser!(PathBuf));
        command
            .arg(
                flag("prompt", "A prompt, which gets BOS in front unless it starts with it")
                    .value_name("TEXT")
                    .allow_hyphen_values(true),
            )
            .arg(file("prompt-file", "A prompt in a text file"))
            .arg(file("prompt-ids", "A JSON array of token ids, used as they are"))
            .group(ArgGroup::new("prompts").args(["prompt", "prompt-file", "prompt-ids"]).required(true).multiple(true))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

fn placed<T: Clone + Send + Sync + 'static>(
    matches: &ArgMatches,
    id: &str,
    wrap: fn(T) -> Prompt,
) -> Vec<(usize, Prompt)> {
    let values = matches.get_many::<T>(id).into_iter().flatten().cloned().map(wrap);
    matches.indices_of(id).into_iter().flatten().zip(values).collect()
}

impl FromArgMatches for Prompts {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut prompts = placed(matches, "prompt", Prompt::Text);
        prompts.extend(placed(matches, "prompt-file", Prompt::File));
        prompts.extend(placed(matches, "prompt-ids", Prompt::Ids));
        prompts.sort_by_key(|&(place, _)| place);
        Ok(Self(prompts.into_iter().map(|(_, prompt)| prompt).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|prompts| *self = prompts)
    }
}

impl Prompt {
    pub fn is_text(&self) -> bool {
        !matches!(self, Self::Ids(_))
    }

    /// Its ids are ones that the model can take.
    pub fn encode(&self, tokenizer: Option<&Tokenizer>, config: &Config, chat: &Chat) -> anyhow::Result<Encoded> {
        let encode = |text: &str| {
            ensure!(!text.is_empty(), "the prompt is empty");
            let tokenizer = tokenizer.context("a text prompt needs the checkpoint's tokenizer.json")?;
            if !chat.chat {
                return Ok((tokenizer.encode_prompt(text, config.bos_token_id)?, None));
            }
            let conversation = Conversation::single(text, chat.reasoning_effort.as_deref())?;
            let prompt = chat::Prompt::of(&conversation).map_err(anyhow::Error::msg)?;
            Ok((prompt.ids(tokenizer)?, Some(prompt.reply)))
        };
        let (origin, encoded) = match self {
            Self::Text(text) => (Path::new("--prompt"), encode(text)),
            Self::File(path) => (path.as_path(), read_text(path).and_then(|text| encode(&text))),
            Self::Ids(path) => (path.as_path(), read_text(path).and_then(|text| Ok((parse_ids(&text)?, None)))),
        };
        let checked =
            |encoded: Encoded| Ok(limits::check_tokens(config, 0, &encoded.0, Sampling::Greedy).map(|()| encoded)?);
        encoded.and_then(checked).with_context(|| origin.display().to_string())
    }
}

fn parse_ids(text: &str) -> anyhow::Result<Vec<u32>> {
    serde_json::from_str(text).map_err(|error| anyhow!("expected a JSON array of token ids, such as [0, 34]: {error}"))
}
