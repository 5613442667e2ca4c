//! Who may call: the API key, and the origins of web pages.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderName, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::ApiError;
use crate::Access;

/// Needs no key, for a supervisor's sake.
pub const HEALTH: &str = "/health";

fn text_of(request: &Request, name: HeaderName) -> Option<&str> {
    request.headers().get(name).map(|value| value.to_str().unwrap_or_default())
}

/// A page can point a name of its own at this machine, and its calls then need no origin. They do bear that name.
fn is_local(host: &str) -> bool {
    let is_local = |name: &str| name.eq_ignore_ascii_case("localhost") || name.parse::<IpAddr>().is_ok();
    host.parse::<Authority>().is_ok_and(|host| is_local(host.host().trim_matches(['[', ']'])))
}

impl Access {
    fn check_origin(&self, request: &Request) -> Result<(), ApiError> {
        match text_of(request, header::ORIGIN) {
            Some(origin) if !self.origins.iter().any(|allowed| allowed.eq_ignore_ascii_case(origin)) => {
                let message = format!("pages from {origin} may not call this server: see --allow-origin");
                Err(ApiError::new(StatusCode::FORBIDDEN, "origin_not_allowed", message))
            }
            _ => Ok(()),
        }
    }

    fn check_caller(&self, request: &Request) -> Result<(), ApiError> {
        let Some(key) = &self.api_key else {
            let message = "with no --api-key, this server answers only to localhost or its address";
            let refusal = || ApiError::new(StatusCode::FORBIDDEN, "host_not_allowed", message);
            return text_of(request, header::HOST).is_none_or(is_local).then_some(()).ok_or_else(refusal);
        };
        let credentials = text_of(request, header::AUTHORIZATION).and_then(|value| value.split_once(' '));
        let given = credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, key)| key.trim());
        // Hashes compare in constant time.
        let is_right = given.is_some_and(|given| blake3::hash(given.as_bytes()) == blake3::hash(key.as_bytes()));
        let refusal = || ApiError::new(StatusCode::UNAUTHORIZED, "invalid_api_key", "the API key is missing or wrong");
        (is_right || request.uri().path() == HEALTH).then_some(()).ok_or_else(refusal)
    }
}

fn preflight(request: &Request) -> Response {
    let mut response = ([(header::ACCESS_CONTROL_ALLOW_METHODS, "GET, POST")], ()).into_response();
    let wanted = request.headers().get(header::ACCESS_CONTROL_REQUEST_HEADERS).cloned();
    response.headers_mut().extend(wanted.map(|wanted| (header::ACCESS_CONTROL_ALLOW_HEADERS, wanted)));
    response
}

pub async fn guard(State(access): State<Arc<Access>>, request: Request, next: Next) -> Response {
    if let Err(refusal) = access.check_origin(&request) {
        return refusal.into_response();
    }
    let (origin, caller) = (request.headers().get(header::ORIGIN).cloned(), access.check_caller(&request));
    let mut response = match caller {
        _ if origin.is_some() && request.method() == Method::OPTIONS => preflight(&request),
        Ok(()) => next.run(request).await,
        Err(refusal) => refusal.into_response(),
    };
    response.headers_mut().insert(header::VARY, HeaderValue::from_static("origin"));
    response.headers_mut().extend(origin.map(|origin| (header::ACCESS_CONTROL_ALLOW_ORIGIN, origin)));
    response
}
