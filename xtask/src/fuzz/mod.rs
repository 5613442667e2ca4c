//! A seeded mutation fuzzer. Input number N of a parser depends only on the seed, so a panic can be made again.

mod checkpoints;
mod mutate;
mod parsers;

use std::hint::black_box;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use anyhow::{bail, ensure};
use exl3_checkpoint::random::Random;
use exl3_runner::protocol::processor_seconds;
use xshell::Shell;

/// Accepted inputs are mutated further, which leads deeper than one step from a sample does.
const MAX_CORPUS: usize = 200;

/// Feed damaged files to each of our parsers; a panic is a failure
#[derive(clap::Args)]
pub struct Args {
    /// Of processor time, for each parser
    #[arg(long, default_value_t = 10)]
    seconds: u64,
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Only these parsers
    names: Vec<String>,
}

/// To fuzz another parser, add one of these to `parsers::all`.
struct Parser {
    name: &'static str,
    /// Inputs that it accepts.
    samples: Vec<Vec<u8>>,
    /// Parses the input and uses the result. True if the input was accepted.
    accepts: Box<Accepts>,
}

type Accepts = dyn Fn(&[u8]) -> bool + Sync;

/// An error's message is part of what must not panic.
fn shown<T>(result: Result<T, impl ToString>) -> bool {
    black_box(result.map_err(|error| error.to_string())).is_ok()
}

pub fn run(sh: &Shell, args: Args) -> anyhow::Result<()> {
    let parsers = parsers::all();
    let known: Vec<&str> = parsers.iter().map(|parser| parser.name).collect();
    for name in &args.names {
        ensure!(known.contains(&name.as_str()), "no parser {name}; there are {}", known.join(", "));
    }
    let is_chosen = |parser: &&Parser| args.names.is_empty() || args.names.iter().any(|name| name == parser.name);
    let (chosen, folder) = (Vec::from_iter(parsers.iter().filter(is_chosen)), sh.current_dir().join("target/fuzz"));
    let failure = |parser: &&Parser| fuzz(&folder, parser, &args).err().map(|error| format!("{error:#}"));
    let failures: Vec<String> = chosen.iter().filter_map(failure).collect();
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}

fn fuzz(folder: &Path, Parser { name, samples, accepts }: &Parser, args: &Args) -> anyhow::Result<()> {
    ensure!(samples.iter().all(|sample| accepts(sample)), "{name} refuses one of its own samples");
    let (mut random, mut corpus) = (Random::new(args.seed), samples.clone());
    let (started, mut tried, mut accepted, mut slowest) = (processor_seconds(), 0u64, 0u64, 0f64);
    while processor_seconds() - started < args.seconds as f64 {
        let parents = if random.below(2) == 0 { samples } else { &corpus };
        let input = mutate::mutate(&parents[random.below(parents.len())], &mut random);
        let before = processor_seconds();
        let Ok(was_accepted) = catch_unwind(AssertUnwindSafe(|| accepts(&input))) else {
            let file = folder.join(format!("{name}-{}-{tried}", args.seed));
            std::fs::create_dir_all(folder).and_then(|()| std::fs::write(&file, &input))?;
            bail!("{name} panicked on the input saved as {}", file.display());
        };
        slowest = slowest.max(processor_seconds() - before);
        tried += 1;
        accepted += u64::from(was_accepted);
        if was_accepted && input.len() < 1 << 20 {
            if corpus.len() == MAX_CORPUS {
                corpus.swap_remove(random.below(MAX_CORPUS));
            }
            corpus.push(input);
        }
    }
    println!("{name}: no panic in {tried} inputs, of which {accepted} were accepted; the slowest took {slowest:.2} s");
    Ok(())
}
