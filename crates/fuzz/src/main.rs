//! Feeds damaged files to each of our parsers; a panic is a failure. An input's first byte chooses the parser.
#![no_main]

mod checkpoints;
mod parsers;

use std::hint::black_box;
use std::path::Path;
use std::sync::LazyLock;

/// To fuzz another parser, add one of these to `parsers::all`.
struct Parser {
    name: &'static str,
    /// Inputs that it accepts.
    samples: Vec<Vec<u8>>,
    /// Parses the input and uses the result. True if the input was accepted.
    accepts: Box<Accepts>,
}

type Accepts = dyn Fn(&[u8]) -> bool + Send + Sync;

static PARSERS: LazyLock<Vec<Parser>> = LazyLock::new(parsers::all);

/// An error's message is part of what must not panic.
fn shown<T>(result: Result<T, impl ToString>) -> bool {
    black_box(result.map_err(|error| error.to_string())).is_ok()
}

/// Puts the samples in the corpus, if the command names one.
fn seed_corpus() {
    let Some(corpus) = std::env::args().skip(1).find(|word| Path::new(word).is_dir()) else { return };
    for (choice, Parser { name, samples, accepts }) in (0u8..).zip(PARSERS.iter()) {
        for (index, sample) in samples.iter().enumerate() {
            assert!(accepts(sample), "{name} refuses one of its own samples");
            std::fs::write(format!("{corpus}/{name}-{index}"), [&[choice], &sample[..]].concat())
                .expect("the corpus is writable");
        }
    }
}

libfuzzer_sys::fuzz_target!(init: seed_corpus(), |input: &[u8]| {
    if let Some((choice, input)) = input.split_first() {
        (PARSERS[usize::from(*choice) % PARSERS.len()].accepts)(input);
    }
});
