//! A request's body, and the fields that both kinds of completion have.

use std::time::Duration;

use axum::extract::Request as HttpRequest;
use axum::http::{StatusCode, header};
use exl3_engine::{Request, Sampling};
use futures_util::StreamExt;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use tokio::sync::OwnedSemaphorePermit;

use super::{ApiError, Service};
use crate::Stops;

/// A million tokens take about half of this, as text or as ids.
const LARGEST_BODY: usize = 16 << 20;
const SLOWEST_BODY: Duration = Duration::from_secs(120);
const MOST_ALTERNATIVES: usize = 20;

/// Options that would change the result and are not built, each with the JSON that asks for no change.
const NOT_BUILT: &[(&str, &str)] = &[
    ("n", "1"),
    ("best_of", "1"),
    ("presence_penalty", "0"),
    ("frequency_penalty", "0"),
    ("repetition_penalty", "1"),
    ("repeat_penalty", "1"),
    ("length_penalty", "1"),
    ("logit_bias", "{}"),
    ("min_p", "0"),
    ("typical_p", "1"),
    ("min_tokens", "0"),
    ("suffix", "\"\""),
    ("functions", "[]"),
    ("function_call", "\"none\""),
    ("modalities", "[\"text\"]"),
    ("audio", "null"),
    ("web_search_options", "null"),
    ("use_beam_search", "false"),
    ("stop_token_ids", "[]"),
    ("include_stop_str_in_output", "false"),
    ("allowed_token_ids", "null"),
    ("bad_words", "[]"),
    ("prompt_logprobs", "null"),
    ("prompt_embeds", "null"),
    ("truncate_prompt_tokens", "null"),
    ("cache_salt", "null"),
    ("chat_template", "null"),
    ("documents", "[]"),
    ("add_generation_prompt", "true"),
    ("continue_final_message", "false"),
    ("structured_outputs", "null"),
    ("guided_json", "null"),
    ("guided_regex", "null"),
    ("guided_choice", "null"),
    ("guided_grammar", "null"),
    ("grammar", "null"),
    ("json_schema", "null"),
    ("regex", "null"),
    ("ebnf", "null"),
    ("regex_pattern", "null"),
    ("grammar_string", "null"),
    ("banned_strings", "[]"),
    ("banned_tokens", "[]"),
    ("dry_multiplier", "0"),
    ("xtc_probability", "0"),
    ("top_a", "0"),
    ("tfs", "1"),
    ("typical", "1"),
    ("mirostat", "0"),
    ("mirostat_mode", "0"),
    ("smoothing_factor", "0"),
    ("dynatemp_range", "0"),
    ("token_healing", "false"),
    ("thinking_token_budget", "null"),
];

/// Takes a place in the queue, and reads the body. One that finds no place is not kept.
pub async fn admit(service: &Service, request: HttpRequest) -> Result<(OwnedSemaphorePermit, Vec<u8>), ApiError> {
    let place = service.take_places(1);
    let body = read_body(request, place.is_ok()).await?;
    Ok((place?, body))
}

async fn read_body(request: HttpRequest, keeps: bool) -> Result<Vec<u8>, ApiError> {
    let too_large = || {
        let message = format!("the body is over the limit of {} MiB", LARGEST_BODY >> 20);
        ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "request_too_large", message)
    };
    // A client that waits to be told to send is refused before it does. Any other reads no answer until it has sent
    // everything, so what is over the limit is read too, and dropped.
    let declared = request.headers().get(header::CONTENT_LENGTH).and_then(|it| it.to_str().ok()?.parse::<usize>().ok());
    let most_read = if request.headers().contains_key(header::EXPECT) { LARGEST_BODY } else { 8 * LARGEST_BODY };
    if declared.is_some_and(|declared| declared > most_read) {
        return Err(too_large());
    }
    let read = async {
        let (mut parts, mut body, mut length) = (request.into_body().into_data_stream(), Vec::new(), 0);
        while length <= most_read
            && let Some(part) = parts.next().await
        {
            let part = part.map_err(|error| ApiError::invalid(format!("the body cannot be read: {error}")))?;
            length += part.len();
            body.extend_from_slice(if keeps && length <= LARGEST_BODY { &part } else { &[] });
        }
        if length <= LARGEST_BODY { Ok(body) } else { Err(too_large()) }
    };
    let too_slow = |_| ApiError::new(StatusCode::REQUEST_TIMEOUT, "request_timeout", "the body did not arrive in time");
    tokio::time::timeout(SLOWEST_BODY, read).await.map_err(too_slow)?
}

/// Fields that nothing takes are ignored, and null counts as absent.
pub struct Fields(Map<String, Value>);

impl Fields {
    pub fn parse(body: &[u8]) -> Result<Self, ApiError> {
        let invalid = |error| ApiError::invalid(format!("the body is not a JSON object: {error}"));
        serde_json::from_slice(body).map(Self).map_err(invalid)
    }

    pub fn take<T: DeserializeOwned>(&mut self, name: &'static str) -> Result<Option<T>, ApiError> {
        let value = serde_json::from_value(self.0.remove(name).unwrap_or_default());
        value.map_err(|error| ApiError::invalid(format!("{name}: {error}")).about(name))
    }

    pub fn require<T: DeserializeOwned>(&mut self, name: &'static str) -> Result<T, ApiError> {
        self.take(name)?.ok_or_else(|| ApiError::invalid(format!("{name} is missing")).about(name))
    }

    /// Refuses any value but `neutral`, which is JSON.
    pub fn refuse(&self, name: &'static str, neutral: &str) -> Result<(), ApiError> {
        let (given, wanted) = (self.0.get(name).unwrap_or(&Value::Null), neutral.parse().unwrap_or(Value::Null));
        if given.is_null() || *given == wanted || given.is_number() && given.as_f64() == wanted.as_f64() {
            return Ok(());
        }
        let message = format!("{name} is not built: leave it out, or send {neutral}");
        Err(ApiError::new(StatusCode::BAD_REQUEST, "unsupported_parameter", message).about(name))
    }

    fn within<T>(&mut self, name: &'static str, least: T, most: T) -> Result<Option<T>, ApiError>
    where
        T: DeserializeOwned + PartialOrd + std::fmt::Display,
    {
        match self.take(name)? {
            Some(value) if value < least || value > most => {
                Err(ApiError::invalid(format!("{name} is {value}, and must be {least} to {most}")).about(name))
            }
            value => Ok(value),
        }
    }

    /// How many of the likeliest tokens to list.
    pub fn alternatives(&mut self, name: &'static str) -> Result<Option<usize>, ApiError> {
        self.within(name, 0, MOST_ALTERNATIVES)
    }

    /// A request with no prompt yet, given the defaults of `max_tokens` and `top_p`.
    pub fn sampling(&mut self, (max_tokens, top_p): (usize, f32)) -> Result<Request<'static>, ApiError> {
        NOT_BUILT.iter().try_for_each(|(name, neutral)| self.refuse(name, neutral))?;
        let given = self.take("max_completion_tokens")?.or(self.take("max_tokens")?);
        let mut request = Request::new(&[], given.unwrap_or(max_tokens));
        let seed =
            self.within("seed", i64::MIN.into(), u64::MAX.into())?.map_or_else(rand::random, |seed: i128| seed as u64);
        let temperature = self.within("temperature", 0.0, 1e6)?.unwrap_or(1.0);
        if temperature > 0.0 {
            request.sampling = Sampling::Seeded { temperature, seed };
        }
        // The likeliest token is always kept, so 0 means it alone.
        request.top_p = self.within("top_p", 0.0, 1.0)?.unwrap_or(top_p).max(f32::MIN_POSITIVE);
        request.top_k = self.within("top_k", -1, i32::MAX)?.unwrap_or(0).max(0) as usize;
        request.ignores_eos = self.take("ignore_eos")?.unwrap_or(false);
        Ok(request)
    }

    pub fn stops(&mut self) -> Result<Stops, ApiError> {
        #[derive(serde::Deserialize)]
        #[serde(untagged, expecting = "expected a string or a list of strings")]
        enum Given {
            One(String),
            Many(Vec<String>),
        }
        let strings = match self.take("stop")? {
            Some(Given::One(string)) => vec![string],
            Some(Given::Many(strings)) => strings,
            None => Vec::new(),
        };
        Stops::new(strings).map_err(|message| ApiError::invalid(message).about("stop"))
    }
}
