//! What is asked of the scheduler, and what it answers.

use crate::{Error, Sampling, Score};

/// A prompt to continue.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Request<'a> {
    /// Token ids, used as they are.
    pub prompt: &'a [u32],
    /// The most tokens to generate.
    pub max_tokens: usize,
    /// Greedy by default.
    pub sampling: Sampling,
    /// Samples only from this many of the likeliest tokens. Default 0, for all.
    pub top_k: usize,
    /// Of those, only from the fewest that hold this share of the probability. Above 0 and up to 1, the default.
    pub top_p: f32,
    /// Whether EOS is a token like any other. Off by default.
    pub ignores_eos: bool,
    /// Whether to keep each step's logits. Off by default.
    pub wants_logits: bool,
    /// Scores each generated token, beside this many of the likeliest. Off by default.
    pub scores: Option<usize>,
    /// The same for each token of the prompt but its first. No prefix is then reused. Off by default.
    pub prompt_scores: Option<usize>,
    /// The request waits until the KV cache has room for this many generated tokens too, and takes it. Default 0.
    pub reserved_tokens: usize,
}

impl<'a> Request<'a> {
    /// A greedy request.
    pub fn new(prompt: &'a [u32], max_tokens: usize) -> Self {
        Self {
            prompt,
            max_tokens,
            sampling: Sampling::Greedy,
            top_k: 0,
            top_p: 1.0,
            ignores_eos: false,
            wants_logits: false,
            scores: None,
            prompt_scores: None,
            reserved_tokens: 0,
        }
    }

    /// The same request for another prompt.
    pub fn with_prompt<'b>(self, prompt: &'b [u32]) -> Request<'b> {
        let Self { max_tokens, sampling, top_k, top_p, ignores_eos, wants_logits, .. } = self;
        let Self { scores, prompt_scores, reserved_tokens, .. } = self;
        Request {
            prompt,
            max_tokens,
            sampling,
            top_k,
            top_p,
            ignores_eos,
            wants_logits,
            scores,
            prompt_scores,
            reserved_tokens,
        }
    }
}

/// A request, from [`Engine::submit`](crate::Engine::submit) until it ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket(pub(crate) u64);

/// What a step did for one request.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Update<'a> {
    /// More of the prompt has been read.
    Prefill {
        /// Tokens so far, those reused included.
        done: usize,
        /// The prompt's length.
        total: usize,
        /// The prompt's scores so far, if they were asked for.
        scores: &'a [Score],
    },
    /// A token has been generated.
    Token {
        /// EOS only if the request ignores it.
        id: u32,
        /// If scores were asked for.
        score: Option<&'a Score>,
    },
}

/// One pass of the trunk over a request's last token and those drafted after it. It yields `accepted + 1` tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Round {
    /// Drafted tokens that were fed.
    pub checked: usize,
    /// Those of them that were kept.
    pub accepted: usize,
}

/// Why a request ended.
#[derive(Debug)]
#[non_exhaustive]
pub enum End {
    /// The model chose EOS.
    Eos,
    /// It reached `max_tokens`, or the model's longest context.
    Length,
    /// The callback asked to stop, or the request was cancelled.
    Stopped,
    /// This request could not go on, as when the KV cache is full. The others were not affected.
    Failed(Error),
}

/// What a request generated.
#[derive(Debug)]
#[non_exhaustive]
pub struct Output {
    /// Without the EOS that ended it.
    pub ids: Vec<u32>,
    /// If asked for: one row for each step, the one that chose EOS included.
    pub logits: Vec<Vec<f32>>,
    /// If asked for: one for each id.
    pub scores: Vec<Score>,
    /// If asked for: that of the EOS that ended it.
    pub eos_score: Option<Score>,
    /// If asked for: one for each token of the prompt but its first.
    pub prompt_scores: Vec<Score>,
    /// How many of the prompt's tokens were reused from earlier requests.
    pub cached_tokens: usize,
    /// Every round, if the engine has a drafter.
    pub rounds: Vec<Round>,
    /// Why there are no more.
    pub end: End,
}
