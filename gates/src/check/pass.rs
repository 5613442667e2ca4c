//! Runs one block of the engine over all the tokens, and keeps what it shows.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::{Arc, Mutex, mpsc};

use bytemuck::Pod;
use exl3_checkpoint::Config;
use exl3_device::{Buffer, Device};
use exl3_engine::context::{Context, Scratch};
use exl3_engine::observer::{Observation, Stage, Values};
use exl3_engine::step::{Row, Step};
use exl3_oracle::Rows;
use exl3_record::Reason;

use super::plan::{CheckPlan, steps};
use crate::harness::{Result, require};

/// An operation's output, by position.
#[derive(Default)]
pub struct Observed(BTreeMap<usize, Vec<f64>>);

impl Observed {
    pub fn new(positions: impl IntoIterator<Item = usize>, rows: &Rows) -> Self {
        Self(positions.into_iter().zip(rows.iter().map(<[f64]>::to_vec)).collect())
    }

    pub fn row(&self, position: usize) -> Option<&[f64]> {
        self.0.get(&position).map(Vec::as_slice)
    }

    /// The first `count` values of a row, as ids.
    pub fn ids(&self, position: usize, count: usize) -> Option<Vec<usize>> {
        self.row(position).map(|ids| ids.iter().take(count).map(|&id| id as usize).collect())
    }

    pub fn at(&self, positions: &[usize]) -> Rows {
        self.rows(positions.iter().filter_map(|position| self.0.get(position)))
    }

    pub fn all(&self) -> Rows {
        self.rows(self.0.values())
    }

    pub fn columns(&self, columns: Range<usize>) -> Self {
        Self(self.0.iter().map(|(&position, row)| (position, row[columns.clone()].to_vec())).collect())
    }

    pub fn first_not_finite(&self) -> Option<usize> {
        self.0.iter().find(|(_, row)| !row.iter().all(|value| value.is_finite())).map(|(&position, _)| position)
    }

    fn rows<'a>(&self, rows: impl Iterator<Item = &'a Vec<f64>>) -> Rows {
        Rows::new(self.0.values().next().map_or(1, Vec::len), rows.flatten().copied().collect())
    }

    fn add<T: Copy + Into<f64>>(&mut self, first: usize, width: usize, values: &[T], keeps: impl Fn(usize) -> bool) {
        let mut is_sound = true;
        for (position, row) in (first..).zip(values.chunks(width)) {
            let is_first_unsound = is_sound && !row.iter().all(|&value| value.into().is_finite());
            is_sound &= !is_first_unsound;
            if keeps(position) || is_first_unsound {
                self.0.insert(position, row.iter().map(|&value| value.into()).collect());
            }
        }
    }
}

/// The stages within a block.
#[derive(Default)]
pub struct Shown(HashMap<Stage, Observed>);

impl Shown {
    pub fn take(&mut self, stage: Stage) -> Observed {
        self.0.remove(&stage).unwrap_or_default()
    }
}

pub struct Pass<'a> {
    pub device: &'a Device,
    pub config: &'a Config,
    pub plan: &'a CheckPlan,
    /// Each with its first position.
    steps: Vec<(usize, Step)>,
    _rows: Buffer<Row>,
}

impl<'a> Pass<'a> {
    pub fn new(device: &'a Device, config: &'a Config, plan: &'a CheckPlan) -> Result<Self> {
        let spans = || steps(plan.tokens.len());
        let rows: Vec<Row> = spans().flat_map(|span| Row::run(0, span.start, &plan.tokens[span])).collect();
        let on_device = device.upload(&rows)?;
        let step = |span: Range<usize>| (span.start, Step::new(&rows[span.clone()], on_device.ptr().add(span.start)));
        Ok(Self { device, config, plan, steps: spans().map(step).collect(), _rows: on_device })
    }

    /// One step of all the plan's tokens, from `position` on. Findings give their row in place of their position.
    pub fn of_block(device: &'a Device, config: &'a Config, plan: &'a CheckPlan, position: usize) -> Result<Self> {
        let rows: Vec<Row> = Row::run(0, position, &plan.tokens).collect();
        let on_device = device.upload(&rows)?;
        Ok(Self { device, config, plan, steps: vec![(0, Step::new(&rows, on_device.ptr()))], _rows: on_device })
    }

    /// Calls `block` with each step and its first position. Of stages that no other position reads, only the plan's
    /// positions are kept, and the first that is not finite. Each step is run twice, so `in_place` must name whatever
    /// the block both reads and overwrites.
    pub fn run<T: Pod + Into<f64>>(
        &self,
        in_place: &[&Buffer<f32>],
        block: impl Fn(&Context, &Step, usize) -> exl3_engine::Result<Scratch<T>>,
    ) -> Result<(Observed, Shown)> {
        let in_production = self.run_as_production(in_place, &block)?;
        let context = Context::new(self.device)?;
        let (sender, observations) = mpsc::channel();
        let context = context.observed_by(Some(Arc::new(Mutex::new(move |seen| drop(sender.send(seen))))));
        let (mut output, mut shown) = (Observed::default(), Shown::default());
        for (&(first, step), in_production) in self.steps.iter().zip(in_production) {
            let values = block(&context, &step, first)?.read()?;
            require(blake3::hash(bytemuck::cast_slice(&values)) == in_production, Reason::Numeric, || {
                format!("the step at position {first} gives other bits with no observer, in the arena and a graph")
            })?;
            output.add(first, values.len() / step.count, &values, |_| true);
            for Observation { stage, width, values, .. } in observations.try_iter() {
                let keeps = |position| match stage {
                    Stage::Projected | Stage::Keys | Stage::ExpertIds => true,
                    _ => self.plan.positions.contains(&position),
                };
                match values {
                    Values::Floats(values) => shown.0.entry(stage).or_default().add(first, width, &values, keeps),
                    Values::Integers(values) => shown.0.entry(stage).or_default().add(first, width, &values, keeps),
                }
            }
        }
        Ok((output, shown))
    }

    /// The hash of each step's output, from an arena and a graph, which an observer turns off.
    fn run_as_production<T: Pod>(
        &self,
        in_place: &[&Buffer<f32>],
        block: impl Fn(&Context, &Step, usize) -> exl3_engine::Result<Scratch<T>>,
    ) -> Result<Vec<blake3::Hash>> {
        let before = in_place.iter().map(|buffer| buffer.read()).collect::<Result<Vec<_>, _>>()?;
        let mut hashes = Vec::new();
        for (first, step) in &self.steps {
            let (context, mut output) = (Context::new(self.device)?, Vec::new());
            context.rehearse(|| block(&context, step, *first).map(drop))?;
            self.device.capture(|| block(&context, step, *first).map(|made| output.push(made)))?.replay()?;
            hashes.push(blake3::hash(bytemuck::cast_slice(&output[0].read()?)));
        }
        in_place.iter().zip(before).try_for_each(|(buffer, values)| buffer.write(0, &values))?;
        Ok(hashes)
    }
}
