//! `speculation`: whatever is drafted and whatever is accepted, every row of logits has the bits of plain decoding.

use std::collections::BTreeSet;

use exl3_checkpoint::{Config, Weights};
use exl3_engine::cache::{PAGE_TOKENS, ROLLBACK_TOKENS};
use exl3_engine::drafter::{Anchored, Drafter};
use exl3_engine::model::Model;
use exl3_engine::stepper::Stepper;
use exl3_engine::{Draft, Engine, Output, Request, Sampling};
use exl3_record::Reason;

use super::super::{EVERY_FILE, PAGES, generate, generated, small_config, tokens};
use super::{Texts, load, with_drafter};
use crate::harness::{Case, Exam, Gate, Result, Setup, require};
use crate::operations::layers::filled;

pub const GATE: Gate = Gate {
    name: "speculation",
    about: "Scripted drafts, with every count accepted at every boundary, give the bits of plain decoding",
    files: EVERY_FILE,
    launches: |_| ["compress", "remember", "top_k", "draft_link"].map(String::from).into(),
    whole_model: true,
    checks: false,
    cases,
};

const CHECKED: usize = 5;

fn cases(_: &Setup) -> Result<Vec<Case>> {
    Ok(vec![
        Case::new("n-grams", |exam| unscripted(exam, few_tokens(exam), Draft::Ngram, 3)),
        Case::new("dspark", |exam| unscripted(exam, few_tokens(exam), Draft::Auto, 3)),
        Case::new("drafter-gives-nan", drafter_gives_nan),
        Case::new("sampled-with-varying-lengths", sampled),
        Case::new("every-count-at-every-position", every_count),
        Case::new("every-count-across-a-page", across_a_page),
    ])
}

/// Each layer has a window, so these two have every kind of state.
fn config() -> Config {
    small_config().with_layers(&[4, 128])
}

/// `plan(request, position of the anchor)` gives the tokens to check and to accept.
struct Scripted<P> {
    texts: Texts,
    plan: P,
}

impl<P: FnMut(usize, usize) -> (usize, usize) + Send> Drafter for Scripted<P> {
    fn propose(
        &mut self,
        _: &mut Stepper,
        _: &Model,
        all: &[Anchored],
        _: usize,
    ) -> exl3_engine::Result<Vec<Vec<u32>>> {
        let drafts = |&Anchored { tokens, .. }: &Anchored| {
            let (checked, accepted) = self.texts.find(tokens).map_or((0, 0), |it| (self.plan)(it, tokens.len() - 1));
            self.texts.drafts(tokens, checked, accepted)
        };
        Ok(all.iter().map(drafts).collect())
    }
}

fn requests(prompts: &[Vec<u32>], steps: usize) -> Vec<Request<'_>> {
    let mut requests = Vec::from_iter(prompts.iter().map(|prompt| Request::new(prompt, steps)));
    requests.iter_mut().for_each(|request| request.wants_logits = true);
    requests
}

/// Generates with the engine's drafter. Returns each round's position, and the tokens that it checked and accepted.
fn same_as(exam: &mut Exam, engine: &mut Engine, requests: &[Request], plain: &[Output]) -> Result<Vec<[usize; 3]>> {
    let mut rounds = Vec::new();
    for ((request, plain), drafted) in requests.iter().zip(plain).zip(generate(engine, requests, |_| {})?) {
        let bits = |output: &Output| Vec::from_iter(output.logits.iter().flatten().map(|logit| logit.to_bits()));
        exam.same("the bits of the logits, with drafts and without", &bits(&drafted), &bits(plain))?;
        exam.same("generated ids, with drafts and without", &drafted.ids, &plain.ids)?;
        let mut position = request.prompt.len();
        for round in &drafted.rounds {
            rounds.push([position, round.checked, round.accepted]);
            position += 1 + round.accepted;
        }
        exam.same("tokens that the rounds add up to", &[position + 1 - request.prompt.len()], &[plain.ids.len()])?;
    }
    exam.same("free pages at the end", &[engine.free_pages()], &[PAGES])?;
    Ok(rounds)
}

fn scripted(
    exam: &mut Exam,
    requests: &[Request],
    plan: impl FnMut(usize, usize) -> (usize, usize) + Send + 'static,
) -> Result<Vec<[usize; 3]>> {
    let mut engine = load(exam, &generated(exam, &config()), |_| {})?;
    let plain = generate(&mut engine, requests, |_| {})?;
    let texts = Texts::of(&engine, requests, &plain);
    engine.set_drafter(Some(Box::new(Scripted { texts, plan })));
    same_as(exam, &mut engine, requests, &plain)
}

/// Two sequences share the work. Each round takes the highest count that is still missing at its position.
fn every_count(exam: &mut Exam) -> Result<()> {
    let every = BTreeSet::from_iter((0..4).flat_map(|place| (0..=CHECKED).map(move |accepted| (place, accepted))));
    let mut missing = every.clone();
    let plan = move |_, position: usize| {
        let next = missing.iter().copied().rfind(|&(place, _)| place == position % 4);
        (CHECKED, next.and_then(|next| missing.take(&next)).map_or(0, |(_, accepted)| accepted))
    };
    let prompts = [18, 3].map(|length| tokens(exam, &config(), length));
    let rounds = scripted(exam, &requests(&prompts, 50), plan)?;
    let reached = BTreeSet::from_iter(rounds.iter().map(|&[position, _, accepted]| (position % 4, accepted)));
    exam.same("positions mod 4 and counts accepted", &Vec::from_iter(reached), &Vec::from_iter(every))
}

/// The first round of each sequence completes two entries of ratio 4 or one, an entry of ratio 128, and a page.
fn across_a_page(exam: &mut Exam) -> Result<()> {
    let starts = [PAGE_TOKENS - 5, PAGE_TOKENS - 2];
    let prompts = starts.map(|length| tokens(exam, &config(), length));
    let (mut engine, requests) = (load(exam, &generated(exam, &config()), |_| {})?, requests(&prompts, 8));
    let plain = generate(&mut engine, &requests, |_| {})?;
    for counts in [[0, 5], [3, 2], [4, 1]] {
        let plan = move |request: usize, at| (CHECKED, if at == starts[request] { counts[request] } else { 2 });
        engine.set_drafter(Some(Box::new(Scripted { texts: Texts::of(&engine, &requests, &plain), plan })));
        let rounds = same_as(exam, &mut engine, &requests, &plain)?;
        let missed = (0..2).find(|&it| !rounds.contains(&[starts[it], CHECKED, counts[it]]));
        exam.same("first rounds that differ from the script", missed.as_slice(), &[])?;
    }
    Ok(())
}

/// Every row must draw with its own position's noise, on the device and on the host, and lengths up to the longest.
fn sampled(exam: &mut Exam) -> Result<()> {
    let prompts = [6, 21].map(|length| tokens(exam, &config(), length));
    let mut requests = requests(&prompts, 20);
    requests.iter_mut().for_each(|request| request.sampling = Sampling::Seeded { temperature: 1.5, seed: exam.seed });
    requests[1].top_k = 40;
    let mut plans =
        [(ROLLBACK_TOKENS, 0), (2, 2), (0, 0), (ROLLBACK_TOKENS, ROLLBACK_TOKENS), (4, 1)].into_iter().cycle();
    let rounds = scripted(exam, &requests, move |_, _| plans.next().unwrap_or_default())?;
    let is_whole = rounds.iter().any(|&[_, _, accepted]| accepted == ROLLBACK_TOKENS);
    require(is_whole, Reason::Numeric, || "no round accepted the longest draft".into())
}

fn drafter_gives_nan(exam: &mut Exam) -> Result<()> {
    let mut weights = few_tokens(exam);
    weights.drafter.iter_mut().for_each(|drafter| drafter.main_norm = filled(&drafter.main_norm, 1e6));
    unscripted(exam, weights, Draft::Auto, 0)
}

/// With a drafter of the engine's own. In the first prompt, every token follows the last, so n-grams find a match.
fn unscripted(exam: &mut Exam, weights: Weights, draft: Draft, checked: usize) -> Result<()> {
    let every_pair = (0..weights.config.vocab_size as u32).flat_map(|id| [id, 0]).collect();
    let prompts = [every_pair, tokens(exam, &weights.config, 3)];
    let requests = requests(&prompts, 5);
    let plain = generate(&mut load(exam, &weights, |_| {})?, &requests, |_| {})?;
    let mut engine = load(exam, &weights, |settings| (settings.draft, settings.draft_tokens) = (draft, Some(3)))?;
    let rounds = same_as(exam, &mut engine, &requests, &plain)?;
    exam.same("tokens checked in the first round", &[rounds[0][1]], &[checked])
}

/// So few tokens that a short prompt can hold them all.
fn few_tokens(exam: &Exam) -> Weights {
    generated(exam, &with_drafter(Config { vocab_size: 8, ..config() }))
}
