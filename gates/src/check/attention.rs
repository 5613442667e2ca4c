//! One layer's attention: projections, compressors, the indexer's choice, the heads and the output.

use exl3_checkpoint::{Attention, Compressor, Linear};
use exl3_device::Buffer;
use exl3_engine::cache::{Capacity, LayerCache, PAGE_TOKENS};
use exl3_engine::context::View;
use exl3_engine::model;
use exl3_engine::observer::Stage;
use exl3_oracle::attention::{self, Keys};
use exl3_oracle::{Rotary, Rounding, Rows, Selection, compressor, indexer, linear, norm};
use half::f16;

use super::findings::{Findings, unbounded, wide};
use super::pass::{Observed, Pass};
use crate::harness::Result;
use crate::harness::values::upload_f16;

/// Returns the engine's output.
pub fn check(
    pass: &Pass,
    findings: &mut Findings,
    layer: usize,
    weights: &Attention,
    x: &Observed,
) -> Result<Observed> {
    let (Pass { device, config, plan, .. }, name) = (pass, format!("layers.{layer}.attn"));
    findings.begin(&name);
    let pages = plan.tokens.len().div_ceil(PAGE_TOKENS);
    let cache = LayerCache::new(device, weights, config.sliding_window, Capacity { pages, sequences: 1 })?;
    let (block, input) = (model::Attention::load(device, weights, config)?, upload_f16(device, &x.all())?);
    // With pages in order, a KV cache holds the entries in order.
    let table = device.upload(&Vec::from_iter(0..pages as u32))?;
    let (output, mut shown) = pass.run(&[], |context, step, first| {
        let input = View::new(input.ptr(), config.hidden_size).from_row(first);
        block.forward(context, step, input, &cache, View::new(table.ptr(), pages))
    })?;

    let mut stages = Stages {
        pass,
        findings,
        weights,
        name,
        rotary: Rotary::for_layer(config, layer),
        x: x.at(&plan.positions),
        projected: shown.take(Stage::Projected),
        next_column: 0,
    };
    // In the order of the engine's columns.
    let (latent, projected_keys) = (stages.projection(&weights.wq_a)?, stages.projection(&weights.wkv)?);
    let (keys, queries) = (shown.take(Stage::Keys), shown.take(Stage::Queries));
    stages.keys(&keys, &projected_keys)?;
    let compressors = weights.compressor.iter().chain(weights.indexer.iter().map(|indexer| &indexer.compressor));
    let entries = compressors.zip(cache.entries()).map(|(compressor, cached)| stages.entries(compressor, cached));
    let entries = entries.collect::<Result<Vec<Rows>>>()?;
    let latent = norm::weighted(latent.at(&plan.positions), &weights.q_norm, config.rms_norm_eps);
    let head_queries = stages.queries(&queries, &latent)?;
    let chosen = stages.chosen(&shown.take(Stage::Chosen), &queries, &latent, entries.get(1))?;
    let heads = shown.take(Stage::Heads);
    stages.heads(&heads, &head_queries, &keys.all(), entries.first(), &chosen)?;
    stages.output(&output, &heads.at(&plan.positions))?;
    Ok(output)
}

struct Stages<'a> {
    pass: &'a Pass<'a>,
    findings: &'a mut Findings,
    weights: &'a Attention,
    name: String,
    rotary: Rotary,
    /// The input, at the plan's positions.
    x: Rows,
    /// Every projection of the input, side by side.
    projected: Observed,
    next_column: usize,
}

/// Stacks what `row` makes of each position and its index.
fn by_position(positions: &[usize], row: impl Fn(usize, usize) -> Rows) -> Rows {
    let rows: Vec<Rows> = positions.iter().enumerate().map(|(index, &position)| row(index, position)).collect();
    Rows::new(rows[0].width(), rows.iter().flat_map(Rows::values).copied().collect())
}

impl Stages<'_> {
    fn projection(&mut self, layer: &Linear) -> Result<Observed> {
        let actual = self.projected.columns(self.next_column..self.next_column + layer.outputs);
        self.next_column += layer.outputs;
        let positions = &self.pass.plan.positions;
        self.findings.compare(&layer.name, &actual, positions, |rounding| wide(layer, &self.x, rounding))?;
        Ok(actual)
    }

    fn keys(&mut self, actual: &Observed, projected: &Observed) -> Result<()> {
        let (config, weight, all) = (self.pass.config, &self.weights.kv_norm, self.every_position());
        self.findings.compare(&format!("{}.keys", self.name), actual, &all, |rounding| {
            attention::window_keys(config, &self.rotary, weight, projected.all(), 0, rounding)
        })
    }

    /// Returns the engine's entries.
    fn entries(&mut self, weights: &Compressor, cached: &Buffer<f16>) -> Result<Rows> {
        let (values, gates) = (self.projection(&weights.wkv)?.all(), self.projection(&weights.wgate)?.all());
        let closing: Vec<usize> =
            self.every_position().chunks_exact(weights.ratio).map(|it| it[it.len() - 1]).collect();
        if closing.is_empty() {
            return Ok(Rows::zeros(0, weights.width));
        }
        let entries = Rows::widen(weights.width, &cached.read_range(0..closing.len() * weights.width)?);
        let pooled = compressor::pool(weights, &values, &compressor::add_position_bias(weights, gates, 0));
        let (name, actual) = (weights.ape.name().trim_end_matches(".ape"), Observed::new(closing.clone(), &entries));
        self.findings.compare(name, &actual, &closing, |rounding| {
            compressor::entries(self.pass.config, weights, pooled.clone(), 0, rounding)
        })?;
        Ok(entries)
    }

    /// Returns the engine's queries at the plan's positions.
    fn queries(&mut self, shown: &Observed, latent: &Rows) -> Result<Rows> {
        let (config, positions, layer) = (self.pass.config, &self.pass.plan.positions, &self.weights.wq_b);
        let actual = shown.columns(0..layer.outputs);
        self.findings.compare(&layer.name, &actual, positions, |rounding| {
            let projected = linear::apply(layer, latent, rounding);
            by_position(positions, |index, position| {
                attention::queries(config, &self.rotary, projected.select([index]), position, rounding)
            })
        })?;
        Ok(actual.at(positions))
    }

    /// The entries that the engine attended to, at the plan's positions.
    fn chosen(
        &mut self,
        shown: &Observed,
        queries: &Observed,
        latent: &Rows,
        keys: Option<&Rows>,
    ) -> Result<Vec<Vec<usize>>> {
        let (config, positions) = (self.pass.config, &self.pass.plan.positions);
        let seen = |position: usize| self.weights.compressor.as_ref().map_or(0, |it| (position + 1) / it.ratio);
        let every = |position: usize| Vec::from_iter(0..seen(position));
        let Some((weights, keys)) = self.weights.indexer.as_ref().zip(keys) else {
            return Ok(positions.iter().copied().map(every).collect());
        };
        // A step that shows no choice has taken every entry.
        let taken = |&position: &usize| shown.ids(position, seen(position)).unwrap_or_else(|| every(position));
        let chosen: Vec<_> = positions.iter().map(taken).collect();

        let (first, layer) = (self.weights.wq_b.outputs, &weights.wq_b);
        let queries = queries.columns(first..first + layer.outputs);
        self.findings.compare(&layer.name, &queries, positions, |rounding| {
            linear::apply(layer, latent, rounding).map_rows(|index, heads| {
                self.rotary.rotate(heads, config.index_head_dim, positions[index] as i64);
                rounding.apply(heads);
            })
        })?;

        let (queries, head_weights) = (queries.at(positions), self.projection(&weights.weights_proj)?.at(positions));
        let keys: Vec<&[f64]> = keys.iter().collect();
        self.findings.choices(&format!("{}.indexer", self.name), &chosen, |rounding| {
            let head_weights = unbounded(head_weights.clone(), rounding);
            let scores = |(index, position): (usize, &usize)| {
                let keys = &keys[..(position + 1) / weights.compressor.ratio];
                indexer::scores(queries.row(index), head_weights.row(index), keys, Rounding::EXACT)
            };
            Selection::top(positions.iter().enumerate().map(scores).collect(), config.index_topk)
        })?;
        Ok(chosen)
    }

    fn heads(
        &mut self,
        actual: &Observed,
        queries: &Rows,
        keys: &Rows,
        entries: Option<&Rows>,
        chosen: &[Vec<usize>],
    ) -> Result<()> {
        let (config, positions, none) = (self.pass.config, &self.pass.plan.positions, Rows::zeros(0, keys.width()));
        self.findings.compare(&format!("{}.heads", self.name), actual, positions, |rounding| {
            by_position(positions, |index, position| {
                let window = keys.select((position + 1).saturating_sub(config.sliding_window)..=position);
                let keys = Keys { window: &window, entries: entries.unwrap_or(&none), chosen: &chosen[index..=index] };
                let query = queries.select([index]);
                attention::heads(config, &self.rotary, &self.weights.sink, &query, &keys, position, rounding)
            })
        })
    }

    fn output(&mut self, actual: &Observed, heads: &Rows) -> Result<()> {
        let Attention { wo_a, wo_b, .. } = self.weights;
        self.findings.compare(&format!("{}.wo", self.name), actual, &self.pass.plan.positions, |rounding| {
            let group = |(index, layer): (usize, &Linear)| {
                linear::apply(layer, &heads.columns(index * layer.inputs..(index + 1) * layer.inputs), rounding)
            };
            wide(wo_b, &Rows::join(&wo_a.iter().enumerate().map(group).collect::<Vec<_>>()), rounding)
        })
    }

    fn every_position(&self) -> Vec<usize> {
        (0..self.pass.plan.tokens.len()).collect()
    }
}
