//! `y = R_position N(x; weight)` for each head, where the norm, its weight and the rotation may each be absent.

use exl3_checkpoint::Tensor;
use exl3_oracle::{Rows, norm};
use serde::{Deserialize, Serialize};

use crate::harness::Result;
use crate::problem::{Arithmetic, Fault, Inputs, OutputSpec, Problem, RotaryTable, counted};

#[derive(Clone)]
pub struct Heads {
    pub parameters: Parameters,
    pub x: Rows,
    /// Whether `x` needs more range than fp16 has.
    pub is_wide: bool,
    pub positions: Vec<usize>,
    pub weight: Option<Tensor>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Parameters {
    pub head_dim: usize,
    /// None where there is no norm.
    pub norm_eps: Option<f64>,
    #[serde(flatten)]
    pub table: RotaryTable,
}

pub fn read(inputs: &Inputs) -> Result<Box<dyn Problem>> {
    Ok(Box::new(Heads {
        parameters: inputs.parameters()?,
        x: inputs.rows("x")?,
        is_wide: true,
        positions: inputs.ids("positions")?,
        weight: inputs.tensor("norm.weight").ok(),
    }))
}

impl Heads {
    /// `N(x; weight)`
    pub fn normed(&self) -> Rows {
        let Some(eps) = self.parameters.norm_eps else { return self.x.clone() };
        let heads = Rows::new(self.parameters.head_dim, self.x.values().to_vec());
        let normed = match &self.weight {
            Some(weight) => norm::weighted(heads, weight, eps),
            None => heads.map_rows(|_, head| norm::normalise(head, eps)),
        };
        Rows::new(self.x.width(), normed.values().to_vec())
    }
}

impl Problem for Heads {
    fn about(&self) -> String {
        let Parameters { head_dim, norm_eps, table } = self.parameters;
        let steps = match (norm_eps, table.rope_dim) {
            (None, _) => "rotated",
            (_, 0) => "normalised",
            _ => "normalised and rotated",
        };
        let (rows, heads) = (counted(self.x.count(), "row"), counted(self.x.width() / head_dim, "head"));
        format!("{rows} of {heads} of {head_dim}, {steps}")
    }

    fn inputs(&self, arithmetic: Arithmetic) -> Inputs {
        let mut inputs = Inputs::new(self.parameters);
        inputs.add_rows("x", &self.x, if self.is_wide { arithmetic.wide() } else { arithmetic.activations });
        inputs.add_ids("positions", &[self.positions.len()], self.positions.iter().map(|&position| position as i32));
        self.weight.iter().for_each(|weight| inputs.add_widened("norm.weight", weight));
        inputs
    }

    fn outputs(&self) -> Vec<OutputSpec> {
        vec![OutputSpec::floats("y", self.x.count(), self.x.width())]
    }

    fn answer(&self, arithmetic: Arithmetic, _: &[Rows]) -> Vec<Rows> {
        let (rotary, head_dim) = (self.parameters.table.rotary(), self.parameters.head_dim);
        let turned = self.normed().map_rows(|row, heads| rotary.rotate(heads, head_dim, self.positions[row] as i64));
        vec![arithmetic.activations.rows(turned)]
    }

    fn faults<'a>(&'a self, actual: &'a [Rows]) -> Vec<Fault<'a>> {
        super::faults::of(self, actual)
    }
}
