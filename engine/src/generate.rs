//! Generation for a batch of prompts, on top of [`Engine::feed`].

use std::ops::ControlFlow;

use crate::{Engine, Error, Feed, Prediction, Result, Sampling, Sequence, limits};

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
    /// Whether to keep each step's logits. Off by default.
    pub wants_logits: bool,
}

impl<'a> Request<'a> {
    /// A greedy request.
    pub fn new(prompt: &'a [u32], max_tokens: usize) -> Self {
        Self { prompt, max_tokens, sampling: Sampling::Greedy, wants_logits: false }
    }
}

/// Progress, as it happens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// A chunk of the prompts has been read.
    Prefill {
        /// Tokens of all the prompts, so far.
        done: usize,
        /// Tokens of all the prompts.
        total: usize,
    },
    /// A token has been generated.
    Token {
        /// Its request's index.
        request: usize,
        /// Never EOS.
        id: u32,
    },
}

/// Why a request ended.
#[derive(Debug)]
#[non_exhaustive]
pub enum End {
    /// The model chose EOS.
    Eos,
    /// It reached `max_tokens`, or the model's longest context.
    Length,
    /// The callback asked to stop.
    Stopped,
    /// This request could not go on, as when the pool is full. The others were not affected.
    Failed(Error),
}

/// What a request generated.
#[derive(Debug)]
#[non_exhaustive]
pub struct Output {
    /// Without EOS.
    pub ids: Vec<u32>,
    /// If asked for: one row for each step, the one that chose EOS included.
    pub logits: Vec<Vec<f32>>,
    /// Why there are no more.
    pub end: End,
}

/// A request under way.
struct Running<'a> {
    index: usize,
    sequence: Sequence,
    request: &'a Request<'a>,
    unread: &'a [u32],
    /// The last generated token, once the prompt has been read.
    next: [u32; 1],
}

impl Running<'_> {
    fn feed<'b>(&self, tokens: &'b [u32]) -> Feed<'b> {
        let wants_logits = self.request.wants_logits && tokens.len() >= self.unread.len();
        Feed { sequence: self.sequence, tokens, sampling: self.request.sampling, wants_logits }
    }
}

impl Engine {
    /// Continues the prompts as one batch, and returns their outputs in the same order.
    ///
    /// Sequences opened with [`Engine::begin`] are left as they are. Returning `Break` from `on_event` stops all.
    pub fn generate(
        &mut self,
        requests: &[Request],
        mut on_event: impl FnMut(Event) -> ControlFlow<()>,
    ) -> Result<Vec<Output>> {
        let mut outputs: Vec<Output> =
            requests.iter().map(|_| Output { ids: Vec::new(), logits: Vec::new(), end: End::Stopped }).collect();
        let mut running = Vec::new();
        let result = self.start(requests, &mut running, &mut outputs).and_then(|()| {
            let mut progress = (0, running.iter().map(|run| run.unread.len()).sum());
            while !running.is_empty()
                && self.advance(&mut running, &mut outputs, &mut progress, &mut on_event)?.is_continue()
            {}
            Ok(())
        });
        running.iter().try_for_each(|run| self.end(run.sequence))?;
        result.map(|()| outputs)
    }

    /// Checks every prompt and takes its pages, before any is read.
    fn start<'a>(
        &mut self,
        requests: &'a [Request],
        running: &mut Vec<Running<'a>>,
        outputs: &mut [Output],
    ) -> Result<()> {
        for (index, request) in requests.iter().enumerate() {
            limits::check_tokens(self.config(), 0, request.prompt, request.sampling)?;
            if request.max_tokens == 0 {
                outputs[index].end = End::Length;
                continue;
            }
            let sequence = self.begin()?;
            running.push(Running { index, sequence, request, unread: request.prompt, next: [0] });
            self.reserve(sequence, request.prompt.len())?;
        }
        Ok(())
    }

    /// One chunk of the prompts if any is unread, or else one token of every sequence.
    fn advance(
        &mut self,
        running: &mut Vec<Running>,
        outputs: &mut [Output],
        (done, total): &mut (usize, usize),
        on_event: &mut impl FnMut(Event) -> ControlFlow<()>,
    ) -> Result<ControlFlow<()>> {
        let is_prefill = done < total;
        let mut room = self.chunk;
        let mut fed = Vec::new();
        for run in running.iter() {
            let tokens = if is_prefill { &run.unread[..run.unread.len().min(room)] } else { &run.next[..] };
            room = room.saturating_sub(tokens.len());
            fed.push(run.feed(tokens));
        }
        let counts: Vec<usize> = fed.iter().map(|feed| feed.tokens.len()).collect();
        fed.retain(|feed| !feed.tokens.is_empty());
        let mut predictions = self.admit(&fed)?.into_iter();

        let (mut events, mut ended) = (Vec::new(), Vec::new());
        if is_prefill {
            *done += counts.iter().sum::<usize>();
            events.push(Event::Prefill { done: *done, total: *total });
        }
        for (run, count) in running.iter_mut().zip(counts).filter(|&(_, count)| count > 0) {
            let prediction = predictions.next().expect("each feed has a prediction");
            run.unread = run.unread.get(count..).unwrap_or_default();
            if run.unread.is_empty()
                && let Some(end) = self.accept(run, prediction, &mut outputs[run.index], &mut events)
            {
                outputs[run.index].end = end;
                self.end(run.sequence)?;
                ended.push(run.index);
            }
        }
        running.retain(|run| !ended.contains(&run.index));
        Ok(events.into_iter().try_for_each(on_event))
    }

    /// Records a prediction and makes room for it. Returns why the request ends, if it does.
    fn accept(
        &mut self,
        run: &mut Running,
        prediction: Result<Prediction>,
        output: &mut Output,
        events: &mut Vec<Event>,
    ) -> Option<End> {
        let Prediction { token, logits } = match prediction {
            Ok(prediction) => prediction,
            Err(error) => return Some(End::Failed(error)),
        };
        output.logits.extend(logits);
        if token == self.eos_token() {
            return Some(End::Eos);
        }
        output.ids.push(token);
        events.push(Event::Token { request: run.index, id: token });
        run.next = [token];
        let length = run.request.prompt.len() + output.ids.len();
        if output.ids.len() == run.request.max_tokens || length > limits::longest_sequence(self.config()) {
            return Some(End::Length);
        }
        self.reserve(run.sequence, 1).err().map(End::Failed)
    }
}
