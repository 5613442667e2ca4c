//! The endpoints that do not run the model.

use std::sync::Arc;

use axum::extract::{Path, Request, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use super::fields::{Fields, admit};
use super::{ApiError, Service, json_response};
use crate::chat::{Conversation, Prompt};

type Shared = State<Arc<Service>>;

fn description(service: &Service) -> Value {
    let Service { name, root, started, context, .. } = service;
    json!({"id": name, "object": "model", "created": started, "owned_by": "exl3-lab", "root": root, "max_model_len": context})
}

pub async fn models(State(service): Shared) -> Response {
    json_response(&json!({"object": "list", "data": [description(&service)]}))
}

pub async fn model(State(service): Shared, Path(name): Path<String>) -> Result<Response, ApiError> {
    if name != service.name {
        let message = format!("the only model here is {}", service.name);
        return Err(ApiError::new(StatusCode::NOT_FOUND, "model_not_found", message));
    }
    Ok(json_response(&description(&service)))
}

pub async fn metrics(State(service): Shared) -> Response {
    let text = service.metrics().to_string();
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], text).into_response()
}

pub async fn tokenizer_info(State(service): Shared) -> Response {
    let [bos, eos] = [service.config.bos_token_id, service.config.eos_token_id].map(|id| service.tokenizer.spell(id));
    json_response(&json!({"bos_token": bos, "eos_token": eos}))
}

/// Answers on a thread that may be busy for long.
async fn with_fields(
    service: Arc<Service>,
    request: Request,
    answer: fn(&Service, Fields, &[u8]) -> Result<Value, ApiError>,
) -> Result<Response, ApiError> {
    let (place, body) = admit(&service, request).await?;
    let answered = tokio::task::spawn_blocking(move || {
        let _place = place;
        answer(&service, Fields::parse(&body)?, &body).map(|document| json_response(&document))
    });
    answered.await.map_err(|_| ApiError::stopped())?
}

/// The ids that a completion's `prompt`, or a chat's `messages`, would become.
pub async fn tokenize(State(service): Shared, request: Request) -> Result<Response, ApiError> {
    with_fields(service, request, |Service { tokenizer, config, context, .. }, mut fields, body| {
        let tokens = if fields.take::<Value>("messages")?.is_some() {
            let conversation = Conversation::parse(body).map_err(ApiError::invalid)?;
            Prompt::of(&conversation).map_err(ApiError::invalid)?.ids(tokenizer)
        } else {
            let (text, adds_bos): (String, _) = (fields.require("prompt")?, fields.take("add_special_tokens")?);
            if adds_bos == Some(false) {
                tokenizer.encode(&text)
            } else {
                tokenizer.encode_prompt(&text, config.bos_token_id)
            }
        };
        let tokens = tokens.map_err(ApiError::invalid)?;
        Ok(json!({"count": tokens.len(), "max_model_len": context, "tokens": tokens}))
    })
    .await
}

pub async fn detokenize(State(service): Shared, request: Request) -> Result<Response, ApiError> {
    with_fields(service, request, |Service { tokenizer, config, .. }, mut fields, _| {
        let tokens: Vec<u32> = fields.require("tokens")?;
        if let Some(id) = tokens.iter().find(|&&id| id as usize >= config.vocab_size) {
            let message = format!("token id {id} is past the vocabulary of {}", config.vocab_size);
            return Err(ApiError::invalid(message).about("tokens"));
        }
        Ok(json!({"prompt": tokenizer.decode(&tokens).map_err(ApiError::invalid)?}))
    })
    .await
}
