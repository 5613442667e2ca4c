//! The routed and shared experts: `moe_dispatch.cu`, `moe_fused.cu` and `moe_per_expert.cu`.
//!
//! Nothing returns to the host. Both arms are launched whenever they could have work, and find their jobs on the device.

pub(crate) mod args;
mod plan;
mod units;

use exl3_checkpoint::Moe;
use exl3_device::{Device, Ptr};
use half::f16;

use self::args::{ActivateArgs, CombineArgs, GatherArgs, GemmArgs, dispatch_kernel};
use self::plan::{Dispatch, most_jobs};
use self::units::Units;
use super::tile::Tile;
use crate::Result;
use crate::context::{ARRIVAL_COUNTERS, Context, Scratch, Shape, View};
use crate::matrix::GROUP;
use crate::observer::Stage;
use crate::step::ROUND_ROWS;

const COMBINE_WARPS: usize = 8;

pub struct Experts {
    units: Units,
    top_k: usize,
    limit: f32,
}

/// What one projection left for each slot: [split][slot][columns].
struct Products {
    values: Scratch<f32>,
    splits: usize,
    split_stride: u64,
}

/// What a projection reads.
#[derive(Clone, Copy)]
enum Input {
    /// Gate and up: the tokens' own rows, and each slot's transformed rows unless every tile is resident.
    Tokens { raw: View<f16>, gathered: Option<View<f16>> },
    /// Down.
    Intermediate(View<f16>),
}

impl Experts {
    pub fn load(device: &Device, moe: &Moe) -> Result<Self> {
        let limit = if moe.swiglu_limit > 0.0 { moe.swiglu_limit as f32 } else { f32::INFINITY };
        Ok(Self { units: Units::load(device, moe)?, top_k: moe.top_k, limit })
    }

    /// The packed bytes of the shared expert and of this many routed ones of average size.
    pub fn weight_bytes(&self, experts: usize) -> usize {
        let (routed, shared) = self.units.bytes.split_at(self.units.count - usize::from(self.units.has_shared));
        routed.iter().sum::<usize>() * experts * self.units.ranks / routed.len() + shared.iter().sum::<usize>()
    }

    /// The shared expert plus the weighted sum of the chosen ones.
    ///
    /// `input` is (tokens, hidden); `ids` and `weights` are (tokens, top-k).
    pub fn forward(
        &self,
        context: &Context,
        input: Ptr<f16>,
        tokens: usize,
        ids: Ptr<u32>,
        weights: Ptr<f32>,
    ) -> Result<Scratch<f32>> {
        let plan = Dispatch::launch(context, &self.units, self.top_k, tokens, ids, weights)?;

        let is_streamed = plan.schedules.iter().any(|schedule| matches!(schedule.tile, Tile::Streamed(_)));
        let gathered = is_streamed.then(|| self.gather(context, &plan, input)).transpose()?;
        let raw = View::new(input, self.units.hidden);
        let gate_up =
            self.project(context, &plan, Input::Tokens { raw, gathered: gathered.as_ref().map(Scratch::view) })?;
        drop(gathered);
        let intermediate = self.activate(context, &plan, gate_up)?;
        let down = self.project(context, &plan, Input::Intermediate(intermediate.view()))?;
        let output = self.combine(context, &plan, down)?;
        context.show(Stage::ExpertsOut, &output)?;
        Ok(output)
    }

    fn hidden_groups(&self) -> usize {
        self.units.hidden.div_ceil(GROUP)
    }

    fn gather(&self, context: &Context, plan: &Dispatch, input: Ptr<f16>) -> Result<Scratch<f16>> {
        let transformed = context.scratch(plan.slot_count(), 2 * self.hidden_groups() * GROUP)?;
        let args = GatherArgs {
            units: self.units.descriptors.ptr(),
            slots: plan.view.slots,
            input,
            transformed: transformed.ptr(),
            hidden: self.units.hidden as u32,
            slots_per_token: plan.slots_per_token as u32,
        };
        context.launch(
            &dispatch_kernel("moe_gather"),
            Shape::of_warps(plan.slot_count(), self.hidden_groups()),
            &args,
        )?;
        Ok(transformed)
    }

    fn project(&self, context: &Context, plan: &Dispatch, input: Input) -> Result<Products> {
        let (panels, groups) = match input {
            Input::Tokens { .. } => (2 * self.units.most_panels, self.hidden_groups()),
            Input::Intermediate(_) => (self.hidden_groups(), self.units.fewest_panels),
        };
        let splits = self.split_k(context, plan, panels, groups);
        let values = context.scratch(splits * plan.slot_count(), panels * GROUP)?;
        let split_stride = (plan.slot_count() * panels * GROUP) as u64;

        for schedule in &plan.schedules {
            let (tile, rows, input_stride, rows_per_input) = match (input, schedule.tile) {
                (Input::Intermediate(rows), tile) => (Tile::streamed(tile.rows()), rows, 0, 1),
                (Input::Tokens { gathered: Some(rows), .. }, tile @ Tile::Streamed(_)) => {
                    (tile, rows, rows.pitch / 2, 1)
                }
                (Input::Tokens { raw, .. }, tile) => (tile, raw, 0, plan.slots_per_token),
            };
            let counts_arrivals = schedule.arm == args::Arm::PerExpert && splits > 1;
            let args = GemmArgs {
                units: self.units.descriptors.ptr(),
                plan: plan.view,
                jobs: schedule.jobs.ptr(),
                job_count: plan.job_counts.ptr().add(schedule.arm as usize),
                order: plan.order.ptr(),
                input: rows.start,
                products: values.ptr(),
                arrivals: context.arrivals(if counts_arrivals { panels * schedule.most_jobs } else { 0 }),
                split_stride,
                input_pitch: rows.pitch as u32,
                input_stride: input_stride as u32,
                rows_per_input: rows_per_input as u32,
                is_down: matches!(input, Input::Intermediate(_)).into(),
            };
            let shape = tile.shape(panels, schedule.most_jobs, splits, groups);
            context.launch(&schedule.arm.gemm_kernel(tile, &self.units.formats), shape, &args)?;
        }
        Ok(Products { values, splits, split_stride })
    }

    /// Both arms write one buffer, so they split alike. Only the per-expert arm counts arrivals.
    fn split_k(&self, context: &Context, plan: &Dispatch, panels: usize, groups: usize) -> usize {
        let (first, last) = (&plan.schedules[0], &plan.schedules[plan.schedules.len() - 1]);
        let is_round = plan.tokens <= ROUND_ROWS;
        // Of the longest round, so that every round decides alike.
        let most_jobs = if is_round {
            most_jobs(last.tile, self.units.count, ROUND_ROWS * plan.slots_per_token)
        } else {
            last.most_jobs
        };
        if last.arm == args::Arm::PerExpert && panels * most_jobs > ARRIVAL_COUNTERS {
            1
        } else if is_round {
            Tile::round_split_k(panels * plan.slots_per_token, groups, &context.tuning)
        } else {
            first.tile.split_k(panels * first.most_jobs, groups, &context.tuning)
        }
    }

    fn activate(&self, context: &Context, plan: &Dispatch, gate_up: Products) -> Result<Scratch<f16>> {
        let panels = self.units.most_panels;
        let intermediate = context.scratch(plan.slot_count(), panels * GROUP)?;
        let args = ActivateArgs {
            units: self.units.descriptors.ptr(),
            plan: plan.view,
            products: gate_up.values.ptr(),
            intermediate: intermediate.ptr(),
            split_stride: gate_up.split_stride,
            splits: gate_up.splits as u32,
            panels: panels as u32,
            limit: self.limit,
            unused: 0,
        };
        for schedule in &plan.schedules {
            context.launch(&schedule.arm.activate_kernel(), Shape::of_warps(plan.slot_count(), panels), &args)?;
        }
        Ok(intermediate)
    }

    fn combine(&self, context: &Context, plan: &Dispatch, down: Products) -> Result<Scratch<f32>> {
        let output = context.scratch(plan.tokens, self.units.hidden)?;
        let args = CombineArgs {
            units: self.units.descriptors.ptr(),
            plan: plan.view,
            products: down.values.ptr(),
            output: output.ptr(),
            split_stride: down.split_stride,
            splits: down.splits as u32,
            hidden: self.units.hidden as u32,
            slots_per_token: plan.slots_per_token as u32,
            unused: 0,
        };
        let shape = Shape::new(plan.tokens, self.hidden_groups(), 32 * plan.slots_per_token.min(COMBINE_WARPS));
        context.launch(&dispatch_kernel("moe_combine"), shape, &args)?;
        Ok(output)
    }
}
