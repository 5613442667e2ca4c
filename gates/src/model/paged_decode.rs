//! `paged-decode`: however its tokens arrive, a sequence agrees with the oracle, which keeps no state.

use std::collections::BTreeSet;

use exl3_device::LogEntry;
use exl3_engine::cache::PAGE_TOKENS;
use exl3_engine::{Engine, Feed, Sequence};
use exl3_record::Reason;

use super::observed::{Depth, Observed};
use super::transcript::{self, Transcript};
use super::{PAGES, SEQUENCES, generated, load, small_config, tokens};
use crate::harness::{Case, Exam, Gate, Result, Setup, require};

pub const GATE: Gate = Gate {
    name: "paged-decode",
    about: "One call, token by token, any chunks, rollbacks, batches and graphs, on a small generated model",
    files: super::EVERY_FILE,
    launches: |_| ["attention", "attention_merge", "compress", "remember", "top_k"].map(String::from).into(),
    whole_model: true,
    checks: false,
    cases,
};

const ONE_CHUNK: usize = 512;

fn cases(_: &Setup) -> Result<Vec<Case>> {
    let case = |name: &str, chunk, lengths: &'static [(usize, usize)]| {
        Case::new(name, move |exam| generate(exam, chunk, lengths))
    };
    Ok(vec![
        case("short-batch", 4, &[(5, 4), (3, 6)]),
        case("token-by-token", 1, &[(1, 34)]),
        Case::new("rollbacks", rollbacks),
        Case::new("uneven-chunks", uneven_chunks),
        case("one-call", ONE_CHUNK, &[(254, 5)]),
        case("batch-in-chunks", 100, &[(55, 2), (126, 5), (19, 4)]),
        Case::new("graph-replay", graph_replay),
    ])
}

/// Leaves the free pages out of order, and other sequences' keys in every ring.
fn shuffle_pages(exam: &mut Exam, engine: &mut Engine) -> Result<()> {
    let sequences = (0..SEQUENCES).map(|_| engine.begin()).collect::<Result<Vec<_>, _>>()?;
    let ids = tokens(exam, engine.config(), SEQUENCES);
    engine.feed(
        &sequences.iter().zip(ids.chunks(1)).map(|(&sequence, id)| Feed::new(sequence, id)).collect::<Vec<_>>(),
    )?;
    Ok([1, 3, 0, 2].into_iter().try_for_each(|index| engine.end(sequences[index]))?)
}

/// Holds `scenario` to the oracle under an observer. An observer turns off the arena and the graphs, so it is then
/// played again as production runs it, and must give the same bits.
fn observed_and_not(
    exam: &mut Exam,
    chunk: usize,
    scenario: impl Fn(&mut Exam, &mut Engine) -> Result<Vec<Transcript>>,
) -> Result<()> {
    let (weights, rng) = (generated(exam, &small_config()), exam.rng.clone());
    let play = |exam: &mut Exam, engine: &mut Engine| {
        exam.rng = rng.clone();
        shuffle_pages(exam, engine)?;
        scenario(exam, engine)
    };
    let mut observed = Observed::load(exam, &weights, chunk)?;
    let transcripts = play(exam, &mut observed.engine)?;
    observed.check(exam, &transcripts, Depth::Layers)?;

    let unobserved = play(exam, &mut load(exam, &weights, chunk)?)?;
    let bits = |transcripts: &[Transcript]| Vec::from_iter(transcripts.iter().flat_map(Transcript::bits));
    exam.same("the bits of the tokens and logits with no observer", &bits(&unobserved), &bits(&transcripts))
}

fn generate(exam: &mut Exam, chunk: usize, lengths: &[(usize, usize)]) -> Result<()> {
    observed_and_not(exam, chunk, |exam, engine| {
        let transcripts = transcript::of_random_prompts(exam, engine, lengths)?;
        exam.same("free pages at the end", &[engine.free_pages()], &[PAGES])?;
        Ok(transcripts)
    })
}

/// What is done to a sequence.
#[derive(Clone, Copy)]
enum Action {
    Feed(usize),
    RollBack(usize),
}

fn uneven_chunks(exam: &mut Exam) -> Result<()> {
    play(exam, &[3, 1, 8, 5, 2, 7, 99, 2, 6, 3].map(|count| (0, Action::Feed(count))))
}

/// Another sequence takes a page after each rollback, and so overwrites one that was freed too soon.
fn rollbacks(exam: &mut Exam) -> Result<()> {
    use Action::{Feed, RollBack};
    let across_a_page = [(0, Feed(135)), (0, RollBack(8)), (1, Feed(8)), (0, Feed(1)), (0, Feed(8))];
    let within_a_page = [(0, RollBack(3)), (2, Feed(100)), (0, Feed(4)), (1, RollBack(5)), (1, Feed(6)), (0, Feed(1))];
    play(exam, &[&across_a_page[..], &within_a_page].concat())
}

fn feed(engine: &mut Engine, feeds: &[(Sequence, &[u32])]) -> Result<Vec<f32>> {
    let mut feeds: Vec<Feed> = feeds.iter().map(|&(sequence, ids)| Feed::new(sequence, ids)).collect();
    feeds.iter_mut().for_each(|feed| feed.wants_logits = true);
    Ok(engine.feed(&feeds)?.into_iter().filter_map(|prediction| prediction.logits).flatten().collect())
}

fn play(exam: &mut Exam, actions: &[(usize, Action)]) -> Result<()> {
    observed_and_not(exam, ONE_CHUNK, |exam, engine| apply(exam, engine, actions))
}

/// Sequences are numbered in the order of their first action.
fn apply(exam: &mut Exam, engine: &mut Engine, actions: &[(usize, Action)]) -> Result<Vec<Transcript>> {
    let mut open = Vec::new();
    for &(index, next) in actions {
        if index == open.len() {
            open.push((engine.begin()?, Transcript::default()));
        }
        let (sequence, transcript) = &mut open[index];
        match next {
            Action::Feed(count) => {
                let ids = tokens(exam, engine.config(), count);
                transcript.tokens.extend(&ids);
                transcript.logits.insert(transcript.tokens.len() - 1, feed(engine, &[(*sequence, &ids)])?);
            }
            Action::RollBack(count) => {
                engine.roll_back(*sequence, count)?;
                transcript.tokens.truncate(transcript.tokens.len() - count);
                transcript.logits.retain(|&position, _| position < transcript.tokens.len());
            }
        }
        let held: usize = open.iter().map(|(_, transcript)| transcript.tokens.len().div_ceil(PAGE_TOKENS)).sum();
        let tables = open.iter().map(|(sequence, _)| engine.pages_of(*sequence)).collect::<Result<Vec<_>, _>>()?;
        let distinct = tables.concat().into_iter().collect::<BTreeSet<_>>().len();
        exam.same("pages held and free", &[distinct, engine.free_pages()], &[held, PAGES - held])?;
    }
    Ok(open.into_iter().map(|(_, transcript)| transcript).collect())
}

/// One graph serves steps on both sides of a page's end, and of a larger step.
fn graph_replay(exam: &mut Exam) -> Result<()> {
    const STEPS: [usize; 6] = [1, 1, 1, 3, 1, 1];
    let weights = generated(exam, &small_config());
    let mut engine = load(exam, &weights, ONE_CHUNK)?;
    shuffle_pages(exam, &mut engine)?;
    let (first, second, ids) = (engine.begin()?, engine.begin()?, tokens(exam, &weights.config, 137));
    let (prompt, ending) = ids.split_at(129);
    feed(&mut engine, &[(first, prompt), (second, &prompt[8..])])?;

    let mut runs = Vec::new();
    for uses_graphs in [true, false] {
        engine.set_graphs(uses_graphs);
        let (mut rest, mut bits) = (ending, Vec::new());
        for count in STEPS {
            let (now, later) = rest.split_at(count);
            bits.extend(feed(&mut engine, &[(first, now), (second, now)])?.into_iter().map(f32::to_bits));
            rest = later;
        }
        let replayed = exam.take_log().iter().any(|event| matches!(event, LogEntry::Launch { replayed: true, .. }));
        require(replayed == uses_graphs, Reason::NotLaunched, || {
            format!(
                "graphs were {}",
                if uses_graphs { "on, and none was replayed" } else { "off, and one was replayed" }
            )
        })?;
        [first, second].into_iter().try_for_each(|sequence| engine.roll_back(sequence, ending.len()))?;
        runs.push(bits);
    }
    exam.same("the bits of the logits, with graphs and without", &runs[0], &runs[1])
}
