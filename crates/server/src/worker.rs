//! The one thread that steps the engine. It reads each reply as it grows, so that a stop string ends a round at once.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::mpsc::Receiver;
use std::time::Instant;

use exl3_engine::{End, Engine, Output, Request, Score, Ticket, Update};
use tokio::sync::OwnedSemaphorePermit;
use tokio::sync::mpsc::UnboundedSender;

use crate::api::{ApiError, Service};
use crate::reply::{Delta, Reader};

/// One prompt of a request.
pub struct Task {
    pub prompt: Vec<u32>,
    /// Without the prompt.
    pub request: Request<'static>,
    pub reader: Reader,
    pub client: Client,
    /// Its place in the queue.
    pub place: OwnedSemaphorePermit,
    /// Until its first token.
    pub queued: Option<Instant>,
}

/// Takes the pieces of the choice at `index`. Its other end is dropped when the client hangs up.
pub struct Client {
    pub index: usize,
    pub pieces: UnboundedSender<Result<(usize, Piece), ApiError>>,
}

/// A stretch of one reply, or all of it.
#[derive(Default)]
pub struct Piece {
    /// In the first piece, if they were asked for.
    pub prompt_scores: Vec<Score>,
    pub deltas: Vec<Delta>,
    pub scores: Vec<(u32, Score)>,
    pub finish: Option<Finish>,
}

#[derive(Clone, Copy)]
pub struct Finish {
    pub reason: &'static str,
    pub prompt_tokens: usize,
    pub cached_tokens: usize,
    pub completion_tokens: usize,
}

impl Piece {
    pub fn append(&mut self, next: Self) {
        self.prompt_scores.extend(next.prompt_scores);
        self.deltas.extend(next.deltas);
        self.scores.extend(next.scores);
        self.finish = next.finish;
    }
}

impl Client {
    fn send(&self, piece: Result<Piece, ApiError>) {
        // A client that has gone is noticed before the next step.
        let _ = self.pieces.send(piece.map(|piece| (self.index, piece)));
    }
}

impl Task {
    fn update(&mut self, service: &Service, update: Update) -> ControlFlow<()> {
        let mut piece = Piece::default();
        match update {
            Update::Prefill { done, total, scores } if done == total => piece.prompt_scores = scores.to_vec(),
            Update::Token { id, score } => {
                piece.deltas = self.reader.push(&service.tokenizer, id);
                piece.scores.extend(score.map(|score| (id, score.clone())));
                let mut metrics = service.metrics();
                metrics.generated_tokens += 1;
                self.queued.take().into_iter().for_each(|queued| metrics.first_token(queued.elapsed()));
            }
            _ => {}
        }
        if piece.prompt_scores.len() + piece.deltas.len() + piece.scores.len() > 0 {
            self.client.send(Ok(piece));
        }
        if self.reader.is_complete() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    fn finish(self, service: &Service, output: Output) {
        let (deltas, reason) = self.reader.finish(&service.tokenizer, matches!(output.end, End::Length));
        let (prompt_tokens, cached_tokens) = (self.prompt.len(), output.cached_tokens);
        let completion_tokens = output.ids.len() + usize::from(matches!(output.end, End::Eos));
        let finish = Some(Finish { reason, prompt_tokens, cached_tokens, completion_tokens });
        // `lm_eval` scores all but the last of the tokens that are echoed, so the new one is listed whatever it is.
        let eos = output.eos_score.clone().filter(|_| self.request.prompt_scores.is_some());
        let scores = Vec::from_iter(eos.map(|score| (service.config.eos_token_id, score)));
        let (reason, last) = match &output.end {
            End::Failed(error) => ("error", Err(ApiError::of_engine(error))),
            _ => (reason, Ok(Piece { deltas, scores, finish, ..Piece::default() })),
        };
        service.metrics().finish(prompt_tokens, &output, if self.client.pieces.is_closed() { "abort" } else { reason });
        drop(self.place);
        self.client.send(last);
    }
}

/// Returns when the device fails, after telling every client.
pub fn work(mut engine: Engine, service: &Service, arrivals: Receiver<Task>) -> exl3_engine::Result<()> {
    let mut tasks: HashMap<Ticket, Task> = HashMap::new();
    loop {
        let first = engine.is_idle().then(|| arrivals.recv());
        let Ok(first) = first.transpose() else { return Ok(()) };
        for task in first.into_iter().chain(arrivals.try_iter()) {
            match engine.submit(&task.request.with_prompt(&task.prompt)) {
                Ok(ticket) => drop(tasks.insert(ticket, task)),
                Err(error) => task.client.send(Err(ApiError::of_engine(&error))),
            }
        }
        let abandoned = tasks.iter().filter(|(_, task)| task.client.pieces.is_closed());
        let mut ended = Vec::from_iter(abandoned.filter_map(|(&ticket, _)| Some((ticket, engine.cancel(ticket)?))));
        service.metrics().observe(&engine);

        let stepped = engine.step(|ticket, update| {
            tasks.get_mut(&ticket).map_or(ControlFlow::Break(()), |task| task.update(service, update))
        });
        ended.extend(stepped.inspect_err(|error| {
            tasks.values().for_each(|task| task.client.send(Err(ApiError::of_engine(error))));
        })?);
        // Before the replies, so that a client that has its own sees its pages free.
        service.metrics().observe(&engine);
        for (ticket, output) in ended {
            tasks.remove(&ticket).expect("each ticket has a task").finish(service, output);
        }
    }
}
