//! `y = x·W + bias`

use exl3_checkpoint::Linear;
use exl3_oracle::{Rows, linear};

use crate::harness::Result;
use crate::operations::layers::{at_stored_widths, format_name};
use crate::problem::{Arithmetic, Fault, Inputs, OutputSpec, Problem, counted};

pub struct Product {
    pub x: Rows,
    pub layer: Linear,
}

pub fn read(inputs: &Inputs) -> Result<Box<dyn Problem>> {
    Ok(Box::new(Product { x: inputs.rows("x")?, layer: inputs.layer("w")? }))
}

impl Product {
    pub fn y(&self, arithmetic: Arithmetic) -> Rows {
        arithmetic.outputs.rows(linear::apply_wide(&self.layer, &self.x, arithmetic.rounding()))
    }
}

impl Problem for Product {
    fn about(&self) -> String {
        let Linear { inputs, outputs, bias, .. } = &self.layer;
        let (rows, bias) = (counted(self.x.count(), "row"), if bias.is_some() { ", with a bias" } else { "" });
        format!("{rows} through {inputs} inputs and {outputs} outputs of {}{bias}", format_name(&self.layer))
    }

    fn inputs(&self, arithmetic: Arithmetic) -> Inputs {
        let (mut inputs, layer) = (Inputs::default(), at_stored_widths(&self.layer));
        inputs.add_rows("x", &self.x.columns(0..layer.inputs), arithmetic.activations);
        inputs.add_layer("w", &layer);
        inputs
    }

    fn outputs(&self) -> Vec<OutputSpec> {
        vec![OutputSpec::floats("y", self.x.count(), self.layer.outputs)]
    }

    fn answer(&self, arithmetic: Arithmetic, _: &[Rows]) -> Vec<Rows> {
        vec![self.y(arithmetic)]
    }

    fn faults<'a>(&'a self, actual: &'a [Rows]) -> Vec<Fault<'a>> {
        super::faults::of(self, actual)
    }
}
