//! `/v1/chat/completions`.

use exl3_engine::Score;
use serde_json::{Value, json};

use super::fields::Fields;
use super::generation::{Asked, Endpoint};
use super::{ApiError, Service};
use crate::chat::{Conversation, Prompt};
use crate::reply::{Delta, Message};
use crate::worker::Piece;

pub struct Chat {
    wants_scores: bool,
    /// Makes this reply's call ids unlike any other's.
    nonce: u64,
    calls: usize,
    has_sent_role: bool,
}

impl Chat {
    /// Ids sort in the order of the calls, since the next prompt is ordered by them.
    fn next_call(&mut self, name: &str, arguments: &str) -> Value {
        // Past 99 calls, each further hundred adds a letter that sorts after the digits.
        let id = format!("call_{}{:02}_{:016x}", "x".repeat(self.calls / 100), self.calls % 100, self.nonce);
        self.calls += 1;
        json!({"id": id, "type": "function", "function": {"name": name, "arguments": arguments}})
    }

    fn logprobs(&self, service: &Service, scores: &[(u32, Score)]) -> Value {
        let entry = |id: u32, logprob: f32| json!({"token": service.tokenizer.spell(id), "logprob": logprob, "bytes": service.tokenizer.bytes(id)});
        let with_top = |(id, score): &(u32, Score)| {
            let mut chosen = entry(*id, score.logprob);
            chosen["top_logprobs"] = score.top.iter().map(|&(id, logprob)| entry(id, logprob)).collect();
            chosen
        };
        if self.wants_scores { json!({"content": Value::from_iter(scores.iter().map(with_top))}) } else { Value::Null }
    }

    fn delta(&mut self, delta: Delta) -> Value {
        match delta {
            Delta::Reasoning(text) => json!({"reasoning_content": text}),
            Delta::Content(text) => json!({"content": text}),
            Delta::Arguments(text) => {
                json!({"tool_calls": [{"index": self.calls - 1, "function": {"arguments": text}}]})
            }
            Delta::Call(name) => {
                let mut call = self.next_call(&name, "");
                call["index"] = json!(self.calls - 1);
                json!({"tool_calls": [call]})
            }
        }
    }
}

impl Endpoint for Chat {
    const ID_PREFIX: &str = "chatcmpl";
    const OBJECT: &str = "chat.completion";
    const CHUNK_OBJECT: &str = "chat.completion.chunk";
    const PROMPT: &str = "messages";

    fn parse(service: &Service, fields: &mut Fields, body: &[u8]) -> Result<(Self, Asked), ApiError> {
        // From the body again, since the order of a schema's keys is part of the prompt.
        let conversation = Conversation::parse(body).map_err(ApiError::invalid)?;
        fields.refuse("echo", "false")?;
        let mut request = fields.sampling(conversation.defaults())?;
        let (wants_scores, alternatives) =
            (fields.take("logprobs")? == Some(true), fields.alternatives("top_logprobs")?);
        if !wants_scores && alternatives > Some(0) {
            return Err(ApiError::invalid("top_logprobs needs logprobs to be true").about("top_logprobs"));
        }
        request.scores = wants_scores.then_some(alternatives.unwrap_or(0));
        let prompt = Prompt::of(&conversation).map_err(ApiError::invalid)?;
        let ids = service.encode_within_context(&prompt.text, || prompt.ids(&service.tokenizer));
        let asked =
            Asked { prompts: vec![ids.map_err(|it| it.about(Self::PROMPT))?], request, chat: Some(prompt.reply) };
        Ok((Self { wants_scores, nonce: rand::random(), calls: 0, has_sent_role: false }, asked))
    }

    fn choice(&mut self, service: &Service, index: usize, reply: Piece) -> Value {
        let Message { reasoning, content, calls } = reply.deltas.into_iter().collect();
        let reasoning = Some(reasoning).filter(|text| !text.is_empty());
        let mut message = json!({"role": "assistant", "content": content, "reasoning_content": reasoning});
        if !calls.is_empty() {
            message["tool_calls"] = calls.iter().map(|(name, arguments)| self.next_call(name, arguments)).collect();
        }
        let (logprobs, reason) = (self.logprobs(service, &reply.scores), reply.finish.map(|finish| finish.reason));
        json!({"index": index, "message": message, "logprobs": logprobs, "finish_reason": reason})
    }

    fn chunks(&mut self, service: &Service, index: usize, piece: Piece) -> Vec<Value> {
        let chunk = |delta: Value| json!({"index": index, "delta": delta, "logprobs": null, "finish_reason": null});
        let is_first = !std::mem::replace(&mut self.has_sent_role, true);
        let mut chunks = Vec::from_iter(is_first.then(|| chunk(json!({"role": "assistant", "content": ""}))));
        let mut grown: Vec<Value> = piece.deltas.into_iter().map(|delta| chunk(self.delta(delta))).collect();
        if !piece.scores.is_empty() {
            let mut last = grown.pop().unwrap_or_else(|| chunk(json!({})));
            last["logprobs"] = self.logprobs(service, &piece.scores);
            grown.push(last);
        }
        chunks.extend(grown);
        if let Some(finish) = piece.finish {
            let mut last = chunk(json!({}));
            last["finish_reason"] = json!(finish.reason);
            chunks.push(last);
        }
        chunks
    }
}
