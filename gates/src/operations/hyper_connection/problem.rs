//! A sub-layer's output is merged into the streams, which then give the next sub-layer's input and its mixing.

use exl3_checkpoint::{Config, Mixer, Tensor};
use exl3_oracle::{Precision, Rows, hyper, norm};
use exl3_record::Measurement;
use serde::{Deserialize, Serialize};

use crate::harness::{Expected, Result};
use crate::problem::{Arithmetic, Fault, Inputs, OutputSpec, Problem, counted};

pub const STREAMS: usize = 4;
/// `post`, then `C` by rows.
pub const MIXING: usize = STREAMS + STREAMS * STREAMS;

#[derive(Clone)]
pub struct Mix {
    pub parameters: Parameters,
    pub mixer: Mixer,
    pub norm: Tensor,
    pub streams: Rows,
    /// None before the first sub-layer.
    pub update: Option<Update>,
}

#[derive(Clone)]
pub struct Update {
    pub y: Rows,
    pub mixing: Rows,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Parameters {
    pub hc_sinkhorn_iters: usize,
    pub hc_eps: f64,
    pub norm_eps: f64,
}

pub fn read(inputs: &Inputs) -> Result<Box<dyn Problem>> {
    let update = || -> Result<_> { Ok(Update { y: inputs.rows("y")?, mixing: inputs.rows("mixing")? }) };
    let (function, base, scale) = (inputs.tensor("hc_fn")?, inputs.tensor("hc_base")?, inputs.tensor("hc_scale")?);
    Ok(Box::new(Mix {
        parameters: inputs.parameters()?,
        mixer: Mixer { function, base, scale },
        norm: inputs.tensor("norm.weight")?,
        streams: inputs.rows("streams")?,
        update: inputs.has("y").then(update).transpose()?,
    }))
}

impl Mix {
    pub fn config(&self) -> Config {
        let Parameters { hc_sinkhorn_iters, hc_eps, norm_eps } = self.parameters;
        let hidden_size = self.streams.width() / STREAMS;
        Config { hidden_size, hc_sinkhorn_iters, hc_eps, rms_norm_eps: norm_eps, ..Config::v4_flash() }
    }

    /// Whether it is the mix before the head, which no sub-layer follows.
    pub fn is_head(&self) -> bool {
        self.mixer.base.shape() == [STREAMS]
    }
}

impl Problem for Mix {
    fn about(&self) -> String {
        let next = if self.is_head() { "the head" } else { "a sub-layer" };
        let (rows, hidden) = (counted(self.streams.count(), "row"), self.streams.width() / STREAMS);
        format!("{rows} of four streams of {hidden}, before {next}")
    }

    fn inputs(&self, arithmetic: Arithmetic) -> Inputs {
        let (mut inputs, Mixer { function, base, scale }) = (Inputs::new(self.parameters), &self.mixer);
        for (name, tensor) in [("hc_fn", function), ("hc_base", base), ("hc_scale", scale), ("norm.weight", &self.norm)]
        {
            inputs.add_widened(name, tensor);
        }
        inputs.add_rows("streams", &self.streams, arithmetic.wide());
        if let Some(Update { y, mixing }) = &self.update {
            inputs.add_rows("y", y, arithmetic.wide());
            inputs.add_rows("mixing", mixing, Precision::F32);
        }
        inputs
    }

    fn outputs(&self) -> Vec<OutputSpec> {
        let (rows, width) = (self.streams.count(), self.streams.width());
        let merged = self.update.is_some().then(|| OutputSpec::floats("merged", rows, width));
        let mixing = (!self.is_head()).then(|| OutputSpec::floats("next_mixing", rows, MIXING));
        merged.into_iter().chain(mixing).chain([OutputSpec::floats("x", rows, width / STREAMS)]).collect()
    }

    fn answer(&self, arithmetic: Arithmetic, _: &[Rows]) -> Vec<Rows> {
        let (config, single, wide) = (self.config(), arithmetic.single(), arithmetic.wide());
        let merged = self.update.as_ref().map(|Update { y, mixing }| {
            let (post, comb) = (mixing.columns(0..STREAMS), mixing.columns(STREAMS..MIXING));
            wide.rows(hyper::merge(&post, &comb, &self.streams, y, single))
        });
        let streams = merged.as_ref().unwrap_or(&self.streams);
        let (collapsed, mixing) = if self.is_head() {
            (hyper::collapse_for_head(&config, &self.mixer, streams, single), None)
        } else {
            let split = hyper::split(&config, &self.mixer, streams, single);
            (split.collapsed, Some(wide.rows(Rows::join(&[split.post, split.comb]))))
        };
        let x = arithmetic.activations.rows(norm::weighted(collapsed, &self.norm, config.rms_norm_eps));
        merged.into_iter().chain(mixing).chain([x]).collect()
    }

    fn compare(&self, actual: &[Rows], expected: &[Expected]) -> Vec<Measurement> {
        let compare = |((output, actual), expected): ((OutputSpec, &Rows), &Expected)| match output.name {
            "x" => expected.compare(output.name, actual),
            _ => expected.compare_finely(output.name, actual),
        };
        self.outputs().into_iter().zip(actual).zip(expected).map(compare).collect()
    }

    fn faults<'a>(&'a self, actual: &'a [Rows]) -> Vec<Fault<'a>> {
        super::faults::of(self, actual)
    }
}
