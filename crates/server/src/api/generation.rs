//! What both kinds of completion do: queue the prompts, and send the replies whole or as a stream.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Instant;

use axum::extract::{Request as HttpRequest, State};
use axum::http::StatusCode;
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use exl3_engine::{Request, limits};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::sync::OwnedSemaphorePermit;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::fields::{Fields, admit};
use super::{ApiError, Service, json_response, now};
use crate::chat::Shape;
use crate::reply::Reader;
use crate::worker::{Client, Finish, Piece, Task};

/// A request starts once the KV cache has room for up to this much of its reply, so that few run out of pages halfway.
const RESERVED_TOKENS: usize = 4096;

/// What a request asks of the engine.
pub struct Asked {
    pub prompts: Vec<Vec<u32>>,
    /// Without a prompt.
    pub request: Request<'static>,
    pub chat: Option<Shape>,
}

/// One kind of completion.
pub trait Endpoint: Sized + Send + 'static {
    const ID_PREFIX: &str;
    const OBJECT: &str;
    const CHUNK_OBJECT: &str;
    /// The field that holds the prompt.
    const PROMPT: &str;

    fn parse(service: &Service, fields: &mut Fields, body: &[u8]) -> Result<(Self, Asked), ApiError>;

    /// The choice for a whole reply.
    fn choice(&mut self, service: &Service, index: usize, reply: Piece) -> Value;

    /// The choices, one to a chunk, for the next piece of a reply.
    fn chunks(&mut self, service: &Service, index: usize, piece: Piece) -> Vec<Value>;
}

impl Service {
    pub(super) fn take_places(&self, count: usize) -> Result<OwnedSemaphorePermit, ApiError> {
        self.places.clone().try_acquire_many_owned(count as u32).map_err(|_| {
            let message = format!("the queue is full: this server holds {} prompts at once", self.most_places);
            ApiError::new(StatusCode::TOO_MANY_REQUESTS, "queue_full", message)
        })
    }

    fn too_long(&self, tokens: &str) -> ApiError {
        let context = self.context;
        let message =
            format!("the maximum context length is {context} tokens with the reply, and the prompt has {tokens}");
        ApiError::new(StatusCode::BAD_REQUEST, "context_length_exceeded", message)
    }

    /// Encodes a text, unless its start is already too long.
    pub(super) fn encode_within_context(
        &self,
        text: &str,
        encode: impl FnOnce() -> anyhow::Result<Vec<u32>>,
    ) -> Result<Vec<u32>, ApiError> {
        if self.tokenizer.starts_with_more_than(text, self.context) {
            return Err(self.too_long("more"));
        }
        encode().map_err(ApiError::invalid)
    }

    /// The request for one prompt, whose reply ends where the context does.
    fn fit(&self, mut request: Request<'static>, prompt: &[u32]) -> Result<Request<'static>, ApiError> {
        if prompt.len() + request.max_tokens.min(1) > self.context {
            return Err(self.too_long(&prompt.len().to_string()));
        }
        limits::check_request(&self.config, &request.with_prompt(prompt)).map_err(ApiError::invalid)?;
        request.max_tokens = request.max_tokens.min(self.context - prompt.len());
        request.reserved_tokens = request.max_tokens.min(RESERVED_TOKENS);
        Ok(request)
    }
}

/// A request under way. Dropping it cancels its prompts.
struct Replies<E> {
    service: Arc<Service>,
    endpoint: E,
    pieces: UnboundedReceiver<Result<(usize, Piece), ApiError>>,
    id: String,
    created: u64,
    count: usize,
    finishes: Vec<Finish>,
    streams: bool,
    streams_usage: bool,
}

pub async fn handle<E: Endpoint>(
    State(service): State<Arc<Service>>,
    request: HttpRequest,
) -> Result<Response, ApiError> {
    let (place, body) = admit(&service, request).await?;
    let started = tokio::task::spawn_blocking(move || Replies::<E>::start(service, &body, place));
    let replies = started.await.map_err(|_| ApiError::stopped())??;
    if replies.streams { Ok(replies.stream()) } else { replies.whole().await }
}

impl<E: Endpoint> Replies<E> {
    fn start(service: Arc<Service>, body: &[u8], mut places: OwnedSemaphorePermit) -> Result<Self, ApiError> {
        #[derive(serde::Deserialize)]
        struct StreamOptions {
            include_usage: Option<bool>,
        }
        let mut fields = Fields::parse(body)?;
        let (stops, streams) = (fields.stops()?, fields.take("stream")?.unwrap_or(false));
        let streams_usage =
            fields.take("stream_options")?.is_some_and(|it: StreamOptions| it.include_usage == Some(true));
        let (endpoint, Asked { prompts, request, chat }) = E::parse(&service, &mut fields, body)?;
        let requests =
            prompts.iter().map(|prompt| service.fit(request, prompt).map_err(|error| error.about(E::PROMPT)));
        let (requests, count) = (requests.collect::<Result<Vec<_>, _>>()?, prompts.len());
        places.merge(service.take_places(count - 1)?);

        let (sender, pieces) = unbounded_channel();
        for (index, (prompt, request)) in prompts.into_iter().zip(requests).enumerate() {
            let (reader, client) = (Reader::new(chat, stops.clone()), Client { index, pieces: sender.clone() });
            let place = places.split(1).expect("each prompt has a place");
            let task = Task { prompt, request, reader, client, place, queued: Some(Instant::now()) };
            service.tasks.send(task).map_err(|_| ApiError::stopped())?;
        }
        let id = format!("{}-{:032x}", E::ID_PREFIX, rand::random::<u128>());
        Ok(Self { service, endpoint, pieces, id, created: now(), count, finishes: Vec::new(), streams, streams_usage })
    }

    fn is_finished(&self) -> bool {
        self.finishes.len() == self.count
    }

    async fn next(&mut self) -> Result<(usize, Piece), ApiError> {
        let (index, piece) = self.pieces.recv().await.ok_or_else(ApiError::stopped)??;
        self.finishes.extend(piece.finish);
        Ok((index, piece))
    }

    fn document(&self, choices: Vec<Value>) -> Value {
        let object = if self.streams { E::CHUNK_OBJECT } else { E::OBJECT };
        json!({"id": self.id, "object": object, "created": self.created, "model": self.service.name, "choices": choices})
    }

    fn with_usage(&self, choices: Vec<Value>) -> Value {
        let sum = |count: fn(&Finish) -> usize| self.finishes.iter().map(count).sum::<usize>();
        let (prompt, completion) = (sum(|it| it.prompt_tokens), sum(|it| it.completion_tokens));
        let mut document = self.document(choices);
        document["usage"] = json!({
            "prompt_tokens": prompt,
            "completion_tokens": completion,
            "total_tokens": prompt + completion,
            "prompt_tokens_details": {"cached_tokens": sum(|it| it.cached_tokens)},
        });
        document
    }

    async fn whole(mut self) -> Result<Response, ApiError> {
        let mut replies: Vec<Piece> = (0..self.count).map(|_| Piece::default()).collect();
        while !self.is_finished() {
            let (index, piece) = self.next().await?;
            replies[index].append(piece);
        }
        let choice = |(index, reply)| self.endpoint.choice(&self.service, index, reply);
        let choices = replies.into_iter().enumerate().map(choice).collect();
        Ok(json_response(&self.with_usage(choices)))
    }

    /// The data of the next events, and the replies if more will follow.
    async fn next_events(mut self) -> (Vec<String>, Option<Self>) {
        let (index, piece) = match self.next().await {
            Ok(next) => next,
            Err(error) => return (vec![error.document().to_string(), "[DONE]".into()], None),
        };
        let choices = self.endpoint.chunks(&self.service, index, piece);
        let mut events = Vec::from_iter(choices.into_iter().map(|choice| self.document(vec![choice]).to_string()));
        if !self.is_finished() {
            return (events, Some(self));
        }
        events.extend(self.streams_usage.then(|| self.with_usage(Vec::new()).to_string()));
        events.push("[DONE]".into());
        (events, None)
    }

    /// Comment lines keep a client from giving up during a long prefill.
    fn stream(self) -> Response {
        let batches = stream::unfold(Some(self), |replies| async move { Some(replies?.next_events().await) });
        let events = batches.flat_map(stream::iter).map(|data| Ok::<_, Infallible>(Event::default().data(data)));
        Sse::new(events).keep_alive(KeepAlive::new().text("waiting")).into_response()
    }
}
