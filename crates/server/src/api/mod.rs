//! The HTTP interface.

mod access;
mod chat;
mod completions;
mod error;
mod fields;
mod generation;
mod lookups;

use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use axum::Router;
use axum::http::{Method, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use exl3_checkpoint::Config;
use exl3_engine::Engine;
use tokio::sync::Semaphore;

pub use error::ApiError;

use crate::Access;
use crate::metrics::Metrics;
use crate::text::Tokenizer;
use crate::worker::Task;

/// What every handler shares with the worker.
pub struct Service {
    pub tokenizer: Tokenizer,
    name: String,
    /// The checkpoint's folder, from which clients load the tokenizer.
    root: String,
    started: u64,
    pub(crate) config: Config,
    /// The most tokens in a prompt and its reply.
    context: usize,
    /// One for each prompt that may be running or waiting.
    places: Arc<Semaphore>,
    most_places: usize,
    tasks: Sender<Task>,
    metrics: Mutex<Metrics>,
}

impl Service {
    pub fn new(
        engine: &Engine,
        tokenizer: Tokenizer,
        (name, root): (String, String),
        queue: usize,
        tasks: Sender<Task>,
    ) -> Self {
        let (config, context) = (engine.config().clone(), engine.cache().longest_sequence());
        let (most_places, metrics) = (engine.cache().slots() + queue, Mutex::default());
        let places = Arc::new(Semaphore::new(most_places));
        let service =
            Self { tokenizer, name, root, started: now(), config, context, places, most_places, tasks, metrics };
        service.metrics().observe(engine);
        service
    }

    pub fn metrics(&self) -> MutexGuard<'_, Metrics> {
        self.metrics.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs())
}

fn json_response(document: &serde_json::Value) -> Response {
    ([(header::CONTENT_TYPE, "application/json")], document.to_string()).into_response()
}

pub fn router(service: Arc<Service>, access: Access) -> Router {
    let refusal = |status: StatusCode, code: &'static str| {
        move |method: Method, uri: Uri| async move {
            ApiError::new(status, code, format!("there is no {method} {}", uri.path()))
        }
    };
    Router::new()
        .route("/v1/chat/completions", post(generation::handle::<chat::Chat>))
        .route("/v1/completions", post(generation::handle::<completions::Completions>))
        .route("/v1/models", get(lookups::models))
        .route("/v1/models/{*name}", get(lookups::model))
        .route("/tokenize", post(lookups::tokenize))
        .route("/detokenize", post(lookups::detokenize))
        .route("/tokenizer_info", get(lookups::tokenizer_info))
        .route("/metrics", get(lookups::metrics))
        .route(access::HEALTH, get(|| async { StatusCode::OK }))
        .method_not_allowed_fallback(refusal(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed"))
        .fallback(refusal(StatusCode::NOT_FOUND, "not_found"))
        .layer(axum::middleware::from_fn_with_state(Arc::new(access), access::guard))
        .with_state(service)
}
