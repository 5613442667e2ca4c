//! `/v1/completions`.

use exl3_engine::Score;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::fields::Fields;
use super::generation::{Asked, Endpoint};
use super::{ApiError, Service};
use crate::reply::Message;
use crate::text::{Decoder, Tokenizer};
use crate::worker::Piece;

/// OpenAI's.
const DEFAULT_MAX_TOKENS: usize = 16;

#[derive(Deserialize)]
#[serde(untagged)]
enum Prompt {
    Text(String),
    Ids(Vec<u32>),
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a string, a list of token ids, or a list of either")]
enum Prompts {
    One(Prompt),
    Many(Vec<Prompt>),
}

/// A prompt that is still to be echoed.
struct Echo {
    text: String,
    ids: Vec<u32>,
    /// Whether its first id is a BOS that the text does not spell.
    has_added_bos: bool,
}

/// How far one choice has been written.
#[derive(Default)]
struct Written {
    echo: Option<Echo>,
    decoder: Decoder,
    characters: usize,
}

pub struct Completions {
    wants_scores: bool,
    choices: Vec<Written>,
}

#[derive(Default, serde::Serialize)]
struct Logprobs {
    tokens: Vec<String>,
    token_logprobs: Vec<Option<f32>>,
    top_logprobs: Vec<Option<Map<String, Value>>>,
    text_offset: Vec<usize>,
}

impl Written {
    /// Lists a token. As in OpenAI's API, it is among its own alternatives.
    fn list(&mut self, logprobs: &mut Logprobs, tokenizer: &Tokenizer, id: u32, score: Option<&Score>) {
        let top = |score: &Score| {
            // Where two tokens are spelt alike, the likelier comes later and stays.
            let rising = [(id, score.logprob)].into_iter().chain(score.top.iter().rev().copied());
            rising.map(|(id, logprob)| (tokenizer.spell(id), json!(logprob))).collect()
        };
        logprobs.tokens.push(tokenizer.spell(id));
        logprobs.token_logprobs.push(score.map(|score| score.logprob));
        logprobs.top_logprobs.push(score.map(top));
        logprobs.text_offset.push(self.characters);
        self.characters += self.decoder.push(tokenizer, id).chars().count();
    }
}

impl Prompt {
    fn encode(self, service: &Service, adds_bos: bool) -> Result<Echo, ApiError> {
        let (tokenizer, bos) = (&service.tokenizer, service.config.bos_token_id);
        match self {
            Self::Text(text) => {
                let encode = || if adds_bos { tokenizer.encode_prompt(&text, bos) } else { tokenizer.encode(&text) };
                let ids = service.encode_within_context(&text, encode)?;
                Ok(Echo { has_added_bos: adds_bos && !text.starts_with(&tokenizer.spell(bos)), text, ids })
            }
            Self::Ids(ids) => {
                let within_context = &ids[..ids.len().min(service.context)];
                Ok(Echo {
                    text: tokenizer.decode(within_context).map_err(ApiError::invalid)?,
                    ids,
                    has_added_bos: false,
                })
            }
        }
    }
}

impl Endpoint for Completions {
    const ID_PREFIX: &str = "cmpl";
    const OBJECT: &str = "text_completion";
    const CHUNK_OBJECT: &str = "text_completion";
    const PROMPT: &str = "prompt";

    fn parse(service: &Service, fields: &mut Fields, _: &[u8]) -> Result<(Self, Asked), ApiError> {
        fields.refuse("response_format", r#"{"type": "text"}"#)?;
        fields.refuse("tools", "[]")?;
        let (mut request, echoes) = (fields.sampling((DEFAULT_MAX_TOKENS, 1.0))?, fields.take("echo")? == Some(true));
        request.scores = fields.alternatives("logprobs")?;
        request.prompt_scores = request.scores.filter(|_| echoes);
        let adds_bos = fields.take("add_special_tokens")?.unwrap_or(true);
        let given = match fields.require(Self::PROMPT)? {
            Prompts::One(prompt) => vec![prompt],
            Prompts::Many(prompts) => prompts,
        };
        if given.len() > service.most_places {
            let message = format!("there are {} prompts, and this server holds {}", given.len(), service.most_places);
            return Err(ApiError::invalid(message).about(Self::PROMPT));
        }

        let (mut prompts, mut choices) = (Vec::new(), Vec::new());
        for prompt in given {
            let echo = prompt.encode(service, adds_bos).map_err(|error| error.about(Self::PROMPT))?;
            prompts.push(echo.ids.clone());
            choices.push(Written { echo: echoes.then_some(echo), ..Written::default() });
        }
        Ok((Self { wants_scores: request.scores.is_some(), choices }, Asked { prompts, request, chat: None }))
    }

    fn choice(&mut self, service: &Service, index: usize, piece: Piece) -> Value {
        let (written, tokenizer) = (&mut self.choices[index], &service.tokenizer);
        let (mut text, mut logprobs) = (String::new(), Logprobs::default());
        if let Some(echo) = written.echo.take() {
            let scores = [None].into_iter().chain(piece.prompt_scores.iter().map(Some));
            for (&id, score) in echo.ids.iter().zip(scores) {
                written.list(&mut logprobs, tokenizer, id, score);
                if score.is_none() && echo.has_added_bos {
                    written.characters = 0;
                }
            }
            text = echo.text;
        }
        piece.scores.iter().for_each(|(id, score)| written.list(&mut logprobs, tokenizer, *id, Some(score)));
        text += &Message::from_iter(piece.deltas).content;
        let (logprobs, reason) = (self.wants_scores.then_some(logprobs), piece.finish.map(|finish| finish.reason));
        json!({"index": index, "text": text, "logprobs": logprobs, "finish_reason": reason})
    }

    fn chunks(&mut self, service: &Service, index: usize, piece: Piece) -> Vec<Value> {
        vec![self.choice(service, index, piece)]
    }
}
