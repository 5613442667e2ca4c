//! `prefix-reuse`: a request reuses as many tokens as it should, and gives the bits of a cold run.
//!
//! Most faults of a prefix cache only lose its hits, so every case says how many tokens must be reused. Another
//! sequence first overwrites the rings, since what the last one left there would hide a snapshot that is not restored.

use std::ops::ControlFlow;

use exl3_checkpoint::Weights;
use exl3_engine::drafter::{Anchored, Drafter};
use exl3_engine::model::Model;
use exl3_engine::stepper::Stepper;
use exl3_engine::{Engine, Feed, Output, Request};

use super::{PAGES, generate, generated, load, load_with, small_config, tokens};
use crate::harness::{Case, Exam, Gate, Result, Setup};

pub const GATE: Gate = Gate {
    name: "prefix-reuse",
    about: "A request resumes the longest stored prefix, and gives the bits of a cold run",
    files: super::EVERY_FILE,
    launches: |_| ["attention", "compress", "remember"].map(String::from).into(),
    whole_model: true,
    checks: false,
    cases,
};

const ONE_CHUNK: usize = 512;
/// Of the small model: 29 window rows in each of three layers, and four rows of overlap in one.
const SNAPSHOT_BYTES: usize = 3 * 29 * 1024 + 4 * 10_240;
/// Enough to complete an entry that pools rows from before the boundary.
const STEPS: usize = 5;

fn cases(_: &Setup) -> Result<Vec<Case>> {
    Ok(vec![
        Case::new("two-resume-at-once", two_at_once),
        Case::new("output-after-drafting", output_after_drafting),
        Case::new("last-token-rewritten", last_token_rewritten),
        Case::new("cancelled-prefill", cancelled_prefill),
        Case::new("fork", fork),
        Case::new("memory-limit", memory_limit),
        Case::new("cache-takes-pages-back", cache_takes_pages_back),
    ])
}

/// An engine that reuses prefixes, beside one that does not.
struct Pair {
    warm: Engine,
    cold: Engine,
    weights: Weights,
}

impl Pair {
    fn new(exam: &Exam, snapshots: usize, chunk: usize) -> Result<Self> {
        let weights = generated(exam, &small_config());
        let warm = load_with(exam, &weights, chunk, |settings| settings.snapshot_bytes = snapshots * SNAPSHOT_BYTES)?;
        Ok(Self { warm, cold: load(exam, &weights, chunk)?, weights })
    }

    /// `start`, and then `more` random tokens.
    fn prompt(&self, exam: &mut Exam, start: &[u32], more: usize) -> Vec<u32> {
        [start, &tokens(exam, &self.weights.config, more)].concat()
    }

    fn run(&mut self, exam: &mut Exam, prompts: &[&[u32]], steps: usize, reused: usize) -> Result<Vec<Output>> {
        let mut requests: Vec<Request> = prompts.iter().map(|prompt| Request::new(prompt, steps)).collect();
        requests.iter_mut().for_each(|request| request.wants_logits = true);
        let outputs = generate(&mut self.warm, &requests, |_| {})?;
        let counts = Vec::from_iter(outputs.iter().map(|output| output.cached_tokens));
        exam.same("tokens reused", &counts, &vec![reused; prompts.len()])?;
        exam.same("free pages", &[self.warm.free_pages()], &[PAGES])?;
        Ok(outputs)
    }

    fn store(&mut self, exam: &mut Exam, prompt: &[u32]) -> Result<()> {
        self.run(exam, &[prompt], 1, 0).map(drop)
    }

    /// Runs the prompts as one batch, each of which must reuse `reused` tokens. Long passes round differently by their
    /// length, so the cold run is cut at `cuts`, where the passes that made the prefix were.
    fn resume(&mut self, exam: &mut Exam, prompts: &[&[u32]], reused: usize, cuts: &[usize]) -> Result<()> {
        let others = Vec::from_iter(prompts.iter().map(|_| self.prompt(exam, &[], 40)));
        self.run(exam, &Vec::from_iter(others.iter().map(Vec::as_slice)), 1, 0)?;
        for (prompt, output) in prompts.iter().zip(self.run(exam, prompts, STEPS, reused)?) {
            let (all, sequence) = ([prompt, &output.ids[..]].concat(), self.cold.begin()?);
            let mut logits = Vec::new();
            for end in cuts.iter().copied().chain(prompt.len()..all.len()) {
                let mut feed = Feed::new(sequence, &all[self.cold.length(sequence)?..end]);
                feed.wants_logits = end >= prompt.len();
                logits.extend(self.cold.feed(&[feed])?.remove(0).logits);
            }
            self.cold.end(sequence)?;
            let bits = |rows: &[Vec<f32>]| Vec::from_iter(rows.iter().flatten().map(|logit| logit.to_bits()));
            exam.same("the bits of the logits, resumed and cold", &bits(&output.logits), &bits(&logits))?;
        }
        Ok(())
    }
}

/// The same prompt again, beside another that shares its first page.
fn two_at_once(exam: &mut Exam) -> Result<()> {
    let mut pair = Pair::new(exam, 4, ONE_CHUNK)?;
    let first = pair.prompt(exam, &[], 129);
    let second = pair.prompt(exam, &first[..128], 7);
    pair.store(exam, &first)?;
    pair.resume(exam, &[&first, &second], 128, &[128])
}

/// Proposes `text` as far as `right` tokens, and then what is wrong.
struct Scripted {
    text: Vec<u32>,
    right: usize,
}

impl Drafter for Scripted {
    fn propose(
        &mut self,
        _: &mut Stepper,
        _: &Model,
        all: &[Anchored],
        _: usize,
    ) -> exl3_engine::Result<Vec<Vec<u32>>> {
        let token = |position: usize| self.text.get(position).map_or(0, |id| id ^ u32::from(position >= self.right));
        Ok(all.iter().map(|it| (it.tokens.len()..).take(it.most).map(token).collect()).collect())
    }
}

/// The round that passes the boundary starts just before it, and leaves the most rejected rows in the rings.
fn output_after_drafting(exam: &mut Exam) -> Result<()> {
    let mut pair = Pair::new(exam, 4, ONE_CHUNK)?;
    let prompt = pair.prompt(exam, &[], 127);
    let text = [&prompt[..], &generate(&mut pair.cold, &[Request::new(&prompt, 4)], |_| {})?[0].ids].concat();
    pair.warm.set_drafter(Some(Box::new(Scripted { text: text.clone(), right: 129 })));
    let round = pair.run(exam, &[&prompt], 4, 0)?[0].rounds[0];
    exam.same("drafts checked and accepted", &[round.checked, round.accepted], &[8, 1])?;
    let next = pair.prompt(exam, &text, 3);
    pair.resume(exam, &[&next], 128, &[127, 128])
}

/// As in a chat's next turn. The prompt ends at a boundary, whose snapshot holds the token that changes.
fn last_token_rewritten(exam: &mut Exam) -> Result<()> {
    let mut pair = Pair::new(exam, 4, ONE_CHUNK)?;
    let mut prompt = pair.prompt(exam, &[], 256);
    pair.store(exam, &prompt)?;
    let longer = pair.prompt(exam, &prompt, 2);
    pair.resume(exam, &[&longer], 256, &[128, 256])?;
    prompt[255] ^= 1;
    pair.resume(exam, &[&prompt], 128, &[128])
}

fn cancelled_prefill(exam: &mut Exam) -> Result<()> {
    let mut pair = Pair::new(exam, 4, 150)?;
    let prompt = pair.prompt(exam, &[], 260);
    let ticket = pair.warm.submit(&Request::new(&prompt, 1))?;
    pair.warm.step(|_, _| ControlFlow::Continue(()))?;
    pair.warm.cancel(ticket);
    pair.resume(exam, &[&prompt], 128, &[128, 256])
}

/// The second prompt finds no snapshot where it parts from the first, and leaves one for the third.
fn fork(exam: &mut Exam) -> Result<()> {
    let mut pair = Pair::new(exam, 4, ONE_CHUNK)?;
    let start = pair.prompt(exam, &[], 130);
    let [first, second, third] = [127, 127, 3].map(|more| pair.prompt(exam, &start, more));
    pair.store(exam, &first)?;
    pair.store(exam, &second)?;
    pair.resume(exam, &[&third], 128, &[128])
}

/// With room for two snapshots, the least recently used gives its place to the third.
fn memory_limit(exam: &mut Exam) -> Result<()> {
    let mut pair = Pair::new(exam, 2, ONE_CHUNK)?;
    let [first, second, third] = [129; 3].map(|length| pair.prompt(exam, &[], length));
    pair.store(exam, &first)?;
    pair.store(exam, &second)?;
    pair.run(exam, &[&first], 1, 128)?;
    pair.store(exam, &third)?;
    exam.same("snapshots", &[pair.warm.cache().snapshots()], &[2])?;
    pair.resume(exam, &[&first, &third], 128, &[128])?;
    pair.store(exam, &second)
}

/// Four sequences need a page more than is blank. The older snapshot's goes to them, and the other's is left alone.
fn cache_takes_pages_back(exam: &mut Exam) -> Result<()> {
    let mut pair = Pair::new(exam, 4, ONE_CHUNK)?;
    let [older, newer] = [257, 129].map(|length| pair.prompt(exam, &[], length));
    pair.store(exam, &older)?;
    pair.store(exam, &newer)?;
    let crowd = [8; 4].map(|length| pair.prompt(exam, &[], length));
    pair.run(exam, &crowd.each_ref().map(Vec::as_slice), 1, 0)?;
    pair.resume(exam, &[&newer], 128, &[128])?;
    pair.resume(exam, &[&older], 0, &[256])
}
