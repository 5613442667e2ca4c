//! The residual streams: the token table, the hyper-connections and the head.

use exl3_checkpoint::{Linear, Mixer, Tensor, Weights};
use exl3_device::Buffer;
use exl3_engine::context::{Context, View};
use exl3_engine::draft::context_rows::tap;
use exl3_engine::ops::embed::Embedding;
use exl3_engine::ops::hyper::{HyperConnection, MIXING, Residual, STREAMS};
use exl3_engine::ops::linear::Linears;
use exl3_oracle::{Precision, Rows, drafter, hyper, model, norm};

use super::findings::{Findings, wide};
use super::pass::{Observed, Pass};
use crate::harness::Result;
use crate::harness::values::{upload_f16, upload_f32};

/// They stay on the device from layer to layer.
pub struct Streams<'a> {
    pass: &'a Pass<'a>,
    values: Buffer<f32>,
    mixing: Buffer<f32>,
    /// The last sub-layer's output, which the next hyper-connection merges.
    update: Option<Buffer<f32>>,
}

impl<'a> Streams<'a> {
    pub fn new(pass: &'a Pass) -> Result<Self> {
        let tokens = pass.plan.tokens.len();
        let values = pass.device.alloc(tokens * STREAMS * pass.config.hidden_size)?;
        Ok(Self { pass, values, mixing: pass.device.zeros(tokens * MIXING)?, update: None })
    }

    pub fn embed(&mut self, findings: &mut Findings, weights: &Weights) -> Result<()> {
        let (table, plan) = (Embedding::load(self.pass.device, &weights.embed)?, self.pass.plan);
        let (output, _) = self.pass.run(&[], |context, step, _| table.forward(context, step))?;
        self.values.write(0, &output.all().to_f32())?;
        let tokens: Vec<u32> = plan.positions.iter().map(|&position| plan.tokens[position]).collect();
        findings.compare("embed", &output, &plan.positions, |_| model::embed(weights, &tokens))
    }

    pub fn add(&mut self, update: Observed) -> Result<()> {
        self.update = Some(upload_f32(self.pass.device, &update.all())?);
        Ok(())
    }

    /// The next sub-layer's input.
    pub fn collapse(
        &mut self,
        findings: &mut Findings,
        name: &str,
        mixer: &Mixer,
        weight: &Tensor,
    ) -> Result<Observed> {
        let (config, positions) = (self.pass.config, &self.pass.plan.positions);
        let (output, streams) = self.merge_and_collapse(findings, name, mixer, weight)?;
        let split = hyper::split(config, mixer, &streams, Precision::F64);
        let mixing = Observed::new(positions.iter().copied(), &self.at_positions(&self.mixing)?);
        let expected = Rows::join(&[split.post, split.comb]);
        findings.compare(&format!("{name}.mixing"), &mixing, positions, |_| expected.clone())?;
        findings.compare(name_of(weight), &output, positions, |rounding| {
            rounding.rows(norm::weighted(split.collapsed.clone(), weight, config.rms_norm_eps))
        })?;
        Ok(output)
    }

    /// What the drafter reads of the streams as they leave a layer.
    pub fn tap(&self, findings: &mut Findings, name: &str) -> Result<Observed> {
        findings.begin(name);
        let (Pass { config, plan, .. }, update) = (self.pass, self.update.as_ref().expect("a layer leaves an update"));
        let (output, _) = self.pass.run(&[], |context, step, first| {
            let taps = context.scratch::<f32>(step.count, config.hidden_size)?;
            tap(context, self.residual(step.count, first, Some(update)), config.hidden_size, taps.view()).map(|()| taps)
        })?;
        let expected = drafter::tap(config, &self.merged(update)?);
        findings.compare(name, &output, &plan.positions, |_| expected.clone())?;
        Ok(output)
    }

    /// Returns z, and the engine's logits, at the plan's positions.
    pub fn head(
        &mut self,
        findings: &mut Findings,
        mixer: &Mixer,
        weight: &Tensor,
        layer: &Linear,
    ) -> Result<(Rows, Rows)> {
        let Pass { device, config, plan, .. } = self.pass;
        let name = mixer.function.name().trim_end_matches("_fn");
        let (output, streams) = self.merge_and_collapse(findings, name, mixer, weight)?;
        let collapsed = hyper::collapse_for_head(config, mixer, &streams, Precision::F64);
        findings.compare(name_of(weight), &output, &plan.positions, |rounding| {
            rounding.rows(norm::weighted(collapsed.clone(), weight, config.rms_norm_eps))
        })?;

        findings.begin("head");
        let (x, head) = (output.at(&plan.positions), Linears::load(device, &[layer])?);
        let (input, context) = (upload_f16(device, &x)?, Context::new(device)?);
        // A row at a time, as in generation.
        let mut logits = Vec::new();
        for row in 0..x.count() {
            logits.extend(head.forward::<f32>(&context, View::new(input.ptr(), x.width()).from_row(row), 1)?.read()?);
        }
        let logits = Observed::new(plan.positions.iter().copied(), &Rows::widen(config.vocab_size, &logits));
        findings.compare("head", &logits, &plan.positions, |rounding| wide(layer, &x, rounding))?;
        Ok((collapsed, logits.all()))
    }

    fn residual(&self, rows: usize, first: usize, update: Option<&Buffer<f32>>) -> Residual {
        let hidden = self.pass.config.hidden_size;
        Residual {
            rows,
            streams: self.values.ptr().add(first * STREAMS * hidden),
            mixing: self.mixing.ptr().add(first * MIXING),
            update: update.map(|update| update.ptr().add(first * hidden)),
        }
    }

    /// Checks the merge. Returns the collapsed and normalised output, and the merged streams at the plan's positions.
    fn merge_and_collapse(
        &mut self,
        findings: &mut Findings,
        name: &str,
        mixer: &Mixer,
        weight: &Tensor,
    ) -> Result<(Observed, Rows)> {
        findings.begin(name);
        let (Pass { device, config, plan, .. }, update) = (self.pass, self.update.take());
        let expected = update.as_ref().map(|update| self.merged(update)).transpose()?;
        let connection = HyperConnection::load(device, mixer, weight, config)?;
        let (output, _) = self.pass.run(&[&self.values, &self.mixing], |context, step, first| {
            connection.forward(context, self.residual(step.count, first, update.as_ref()), None)
        })?;
        let streams = self.at_positions(&self.values)?;
        if let Some(expected) = expected {
            let actual = Observed::new(plan.positions.iter().copied(), &streams);
            findings.compare(&format!("{name}.merge"), &actual, &plan.positions, |_| expected.clone())?;
        }
        Ok((output, streams))
    }

    fn merged(&self, update: &Buffer<f32>) -> Result<Rows> {
        let mixing = self.at_positions(&self.mixing)?;
        let (post, comb) = (mixing.columns(0..STREAMS), mixing.columns(STREAMS..MIXING));
        Ok(hyper::merge(&post, &comb, &self.at_positions(&self.values)?, &self.at_positions(update)?, Precision::F64))
    }

    /// Of a buffer with a row for each token.
    fn at_positions(&self, buffer: &Buffer<f32>) -> Result<Rows> {
        let (width, mut values) = (buffer.len() / self.pass.plan.tokens.len(), Vec::new());
        for position in &self.pass.plan.positions {
            values.extend(buffer.read_range(position * width..(position + 1) * width)?);
        }
        Ok(Rows::widen(width, &values))
    }
}

fn name_of(norm: &Tensor) -> &str {
    norm.name().trim_end_matches(".weight")
}
