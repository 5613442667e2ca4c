//! One compressor pools each block of one sequence's projected tokens into an entry.

use exl3_checkpoint::{Compressor, Config};
use exl3_oracle::{Precision, Rows, compressor};
use serde::{Deserialize, Serialize};

use crate::harness::Result;
use crate::operations::layers::unused_layer;
use crate::problem::{Arithmetic, Fault, Inputs, OutputSpec, Problem, RotaryTable, counted};

#[derive(Clone)]
pub struct Tokens {
    pub parameters: Parameters,
    /// Its projections are not used.
    pub weights: Compressor,
    pub values: Rows,
    pub gates: Rows,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Parameters {
    /// A multiple of the ratio. Past zero, the first block is only there for the second to overlap.
    pub first_position: usize,
    pub ratio: usize,
    pub norm_eps: f64,
    #[serde(flatten)]
    pub table: RotaryTable,
}

pub fn read(inputs: &Inputs) -> Result<Box<dyn Problem>> {
    let (parameters, values): (Parameters, _) = (inputs.parameters()?, inputs.rows("kv")?);
    let (ape, norm, unused) = (inputs.tensor("ape")?, inputs.tensor("norm.weight")?, unused_layer(1, values.width()));
    let (ratio, width) = (parameters.ratio, norm.shape()[0]);
    let weights = Compressor { ratio, width, wkv: unused.clone(), wgate: unused, ape, norm };
    Ok(Box::new(Tokens { parameters, weights, values, gates: inputs.rows("gate")? }))
}

impl Tokens {
    /// The numbers that its entries have in their sequence.
    pub fn entry_numbers(&self) -> std::ops::Range<usize> {
        let Parameters { first_position, ratio, .. } = self.parameters;
        first_position / ratio + usize::from(first_position > 0)..(first_position + self.values.count()) / ratio
    }

    pub fn entries(&self, arithmetic: Arithmetic) -> Rows {
        let (Parameters { first_position, norm_eps, table, .. }, numbers) = (self.parameters, self.entry_numbers());
        let gates = compressor::add_position_bias(&self.weights, self.gates.clone(), first_position);
        let pooled = compressor::pool(&self.weights, &self.values, &arithmetic.single().rows(gates));
        let pooled = pooled.select(pooled.count() - numbers.len()..pooled.count());
        let config = Config { rms_norm_eps: norm_eps, ..table.config() };
        compressor::entries(&config, &self.weights, pooled, numbers.start, arithmetic.rounding())
    }
}

impl Problem for Tokens {
    fn about(&self) -> String {
        let Parameters { first_position, ratio, .. } = self.parameters;
        let (tokens, width) = (counted(self.values.count(), "token"), self.weights.width);
        format!("{tokens} from position {first_position}, pooled by {ratio} into entries of {width}")
    }

    fn inputs(&self, _: Arithmetic) -> Inputs {
        let mut inputs = Inputs::new(self.parameters);
        inputs.add_rows("kv", &self.values, Precision::F32);
        inputs.add_rows("gate", &self.gates, Precision::F32);
        inputs.add_widened("ape", &self.weights.ape);
        inputs.add_widened("norm.weight", &self.weights.norm);
        inputs
    }

    fn outputs(&self) -> Vec<OutputSpec> {
        vec![OutputSpec::floats("entries", self.entry_numbers().len(), self.weights.width)]
    }

    fn answer(&self, arithmetic: Arithmetic, _: &[Rows]) -> Vec<Rows> {
        vec![self.entries(arithmetic)]
    }

    fn faults<'a>(&'a self, actual: &'a [Rows]) -> Vec<Fault<'a>> {
        super::faults::of(self, actual)
    }
}
