//! A seeded mutation fuzzer. Input number N of a parser depends only on the seed, so a panic can be made again.

mod mutate;
mod parsers;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use anyhow::{bail, ensure};
use exl3_checkpoint::random::Random;
use xshell::Shell;

/// Accepted inputs are mutated further, which leads deeper than one step from a sample does.
const MAX_CORPUS: usize = 200;

/// Feed damaged files to each of our parsers; a panic is a failure
#[derive(clap::Args)]
pub struct Args {
    /// For each parser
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

type Accepts = dyn Fn(&[u8]) -> bool;

pub fn run(sh: &Shell, args: Args) -> anyhow::Result<()> {
    let parsers = parsers::all();
    let known: Vec<&str> = parsers.iter().map(|parser| parser.name).collect();
    for name in &args.names {
        ensure!(known.contains(&name.as_str()), "no parser {name}; there are {}", known.join(", "));
    }
    let mut chosen =
        parsers.iter().filter(|parser| args.names.is_empty() || args.names.iter().any(|n| n == parser.name));
    chosen.try_for_each(|parser| fuzz(sh, parser, &args))
}

fn fuzz(sh: &Shell, Parser { name, samples, accepts }: &Parser, args: &Args) -> anyhow::Result<()> {
    ensure!(samples.iter().all(|sample| accepts(sample)), "{name} refuses one of its own samples");
    let (mut random, mut corpus) = (Random::new(args.seed), samples.clone());
    let (started, mut tried, mut accepted, mut slowest) = (Instant::now(), 0u64, 0u64, Duration::ZERO);
    while started.elapsed().as_secs() < args.seconds {
        let parents = if random.below(2) == 0 { samples } else { &corpus };
        let input = mutate::mutate(&parents[random.below(parents.len())], &mut random);
        let before = Instant::now();
        let Ok(was_accepted) = catch_unwind(AssertUnwindSafe(|| accepts(&input))) else {
            let file = format!("target/fuzz/{name}-{}-{tried}", args.seed);
            sh.write_file(&file, &input)?;
            bail!("{name} panicked on the input saved as {file}");
        };
        slowest = slowest.max(before.elapsed());
        tried += 1;
        accepted += u64::from(was_accepted);
        if was_accepted && input.len() < 1 << 20 {
            if corpus.len() == MAX_CORPUS {
                corpus.swap_remove(random.below(MAX_CORPUS));
            }
            corpus.push(input);
        }
    }
    println!("{name}: no panic in {tried} inputs, of which {accepted} were accepted; the slowest took {slowest:.0?}");
    Ok(())
}
