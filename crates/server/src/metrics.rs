//! Prometheus metrics. Those that vLLM has too bear its names, which dashboards and `vllm bench serve` read.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::time::Duration;

use exl3_engine::cache::ROLLBACK_TOKENS;
use exl3_engine::{Engine, Output};

const FIRST_TOKEN_SECONDS: [f64; 10] = [0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1000.0];

#[derive(Default)]
pub struct Metrics {
    running: usize,
    waiting: usize,
    pages: usize,
    free_pages: usize,
    snapshots: usize,
    pub generated_tokens: usize,
    prompt_tokens: usize,
    cached_tokens: usize,
    finished: BTreeMap<&'static str, usize>,
    drafts: usize,
    drafted_tokens: usize,
    accepted_at: [usize; ROLLBACK_TOKENS],
    first_tokens: usize,
    first_token_seconds: f64,
    first_tokens_within: [usize; FIRST_TOKEN_SECONDS.len()],
}

impl Metrics {
    pub fn observe(&mut self, engine: &Engine) {
        let cache = engine.cache();
        (self.running, self.waiting) = (engine.running(), engine.waiting());
        (self.pages, self.free_pages, self.snapshots) = (cache.total_pages(), cache.free_pages(), cache.snapshots());
    }

    pub fn first_token(&mut self, wait: Duration) {
        self.first_tokens += 1;
        self.first_token_seconds += wait.as_secs_f64();
        for (count, bound) in self.first_tokens_within.iter_mut().zip(FIRST_TOKEN_SECONDS) {
            *count += usize::from(wait.as_secs_f64() <= bound);
        }
    }

    pub fn finish(&mut self, prompt_tokens: usize, output: &Output, reason: &'static str) {
        *self.finished.entry(reason).or_default() += 1;
        self.prompt_tokens += prompt_tokens;
        self.cached_tokens += output.cached_tokens;
        for round in output.rounds.iter().filter(|round| round.checked > 0) {
            self.drafts += 1;
            self.drafted_tokens += round.checked;
            self.accepted_at[..round.accepted].iter_mut().for_each(|count| *count += 1);
        }
    }
}

fn heading(f: &mut fmt::Formatter, name: &str, kind: &str, help: &str) -> fmt::Result {
    writeln!(f, "# HELP {name} {help}\n# TYPE {name} {kind}")
}

impl Display for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let plain = [
            ("vllm:num_requests_running", "Requests that hold a sequence.", self.running),
            ("vllm:num_requests_waiting", "Requests in the queue.", self.waiting),
            ("exl3_pages", "Pages in the KV cache.", self.pages),
            ("exl3_free_pages", "Pages that no request holds.", self.free_pages),
            ("exl3_snapshots", "Prefixes that a request can resume from.", self.snapshots),
            ("vllm:prompt_tokens_total", "Prompt tokens of finished requests.", self.prompt_tokens),
            ("vllm:prefix_cache_hits_total", "Those of them that were reused.", self.cached_tokens),
            ("vllm:generation_tokens_total", "Generated tokens.", self.generated_tokens),
            ("vllm:spec_decode_num_drafts_total", "Rounds that checked a draft.", self.drafts),
            ("vllm:spec_decode_num_draft_tokens_total", "Drafted tokens checked.", self.drafted_tokens),
            ("vllm:spec_decode_num_accepted_tokens_total", "Drafted tokens kept.", self.accepted_at.iter().sum()),
        ];
        for (name, help, value) in plain {
            heading(f, name, if name.ends_with("_total") { "counter" } else { "gauge" }, help)?;
            writeln!(f, "{name} {value}")?;
        }

        let name = "vllm:spec_decode_num_accepted_tokens_per_pos_total";
        heading(f, name, "counter", "Drafted tokens kept, by their place in the draft.")?;
        for (position, count) in self.accepted_at.iter().enumerate() {
            writeln!(f, "{name}{{position=\"{position}\"}} {count}")?;
        }
        let name = "vllm:request_success_total";
        heading(f, name, "counter", "Finished requests.")?;
        for (reason, count) in &self.finished {
            writeln!(f, "{name}{{finished_reason=\"{reason}\"}} {count}")?;
        }
        let name = "vllm:time_to_first_token_seconds";
        heading(f, name, "histogram", "From joining the queue to the first token.")?;
        for (bound, count) in FIRST_TOKEN_SECONDS.iter().zip(self.first_tokens_within) {
            writeln!(f, "{name}_bucket{{le=\"{bound}\"}} {count}")?;
        }
        let (count, sum) = (self.first_tokens, self.first_token_seconds);
        writeln!(f, "{name}_bucket{{le=\"+Inf\"}} {count}\n{name}_sum {sum}\n{name}_count {count}")
    }
}
