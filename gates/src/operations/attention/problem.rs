//! One sequence's queries attend to a sliding window and to chosen entries, beside a sink, and are turned back.

use exl3_checkpoint::{Config, Tensor};
use exl3_oracle::{Rows, attention};
use serde::{Deserialize, Serialize};

use crate::harness::Result;
use crate::problem::{Arithmetic, Fault, Inputs, OutputSpec, Problem, RotaryTable, counted};

#[derive(Clone)]
pub struct Attention {
    pub parameters: Parameters,
    pub sinks: Tensor,
    pub queries: Rows,
    /// The keys of consecutive positions, up to the last query's. They begin before the first query's window.
    pub window: Rows,
    pub entries: Rows,
    /// For each query, its rows of `entries`.
    pub chosen: Vec<Vec<usize>>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Parameters {
    pub first_position: usize,
    pub sliding_window: usize,
    #[serde(flatten)]
    pub table: RotaryTable,
}

pub fn read(inputs: &Inputs) -> Result<Box<dyn Problem>> {
    let (queries, window) = (inputs.rows("q")?, inputs.rows("window")?);
    let (entries, chosen) = match inputs.has("entries") {
        true => (inputs.rows("entries")?, inputs.id_lists("chosen")?),
        false => (Rows::zeros(0, window.width()), vec![Vec::new(); queries.count()]),
    };
    let (parameters, sinks) = (inputs.parameters()?, inputs.tensor("attn_sink")?);
    Ok(Box::new(Attention { parameters, sinks, queries, window, entries, chosen }))
}

impl Attention {
    pub fn y(&self, arithmetic: Arithmetic) -> Rows {
        let Parameters { first_position, sliding_window, table } = self.parameters;
        let config = Config { sliding_window, head_dim: self.window.width(), ..Config::v4_flash() };
        let keys = attention::Keys { window: &self.window, entries: &self.entries, chosen: &self.chosen };
        attention::heads(
            &config,
            &table.rotary(),
            &self.sinks,
            &self.queries,
            &keys,
            first_position,
            arithmetic.rounding(),
        )
    }
}

impl Problem for Attention {
    fn about(&self) -> String {
        let Parameters { first_position, sliding_window, .. } = self.parameters;
        let (rows, heads) = (counted(self.queries.count(), "row"), counted(self.sinks.shape()[0], "head"));
        let cached = self.entries.count();
        format!(
            "{rows} of {heads} from position {first_position}, with a window of {sliding_window} and a KV cache of {cached}"
        )
    }

    fn inputs(&self, arithmetic: Arithmetic) -> Inputs {
        let mut inputs = Inputs::new(self.parameters);
        inputs.add_widened("attn_sink", &self.sinks);
        inputs.add_rows("q", &self.queries, arithmetic.activations);
        inputs.add_rows("window", &self.window, arithmetic.activations);
        if self.entries.count() > 0 {
            inputs.add_rows("entries", &self.entries, arithmetic.activations);
            inputs.add_id_lists("chosen", &self.chosen);
        }
        inputs
    }

    fn outputs(&self) -> Vec<OutputSpec> {
        vec![OutputSpec::floats("y", self.queries.count(), self.queries.width())]
    }

    fn answer(&self, arithmetic: Arithmetic, _: &[Rows]) -> Vec<Rows> {
        vec![self.y(arithmetic)]
    }

    fn faults<'a>(&'a self, actual: &'a [Rows]) -> Vec<Fault<'a>> {
        super::faults::of(self, actual)
    }
}
