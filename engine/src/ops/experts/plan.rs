//! Sorts a call's slots into jobs, on the device. The host knows only bounds on how many there will be.

use exl3_device::Ptr;

use super::args::{Arm, PlanArgs, PlanView, RECORD_WORDS, dispatch_kernel};
use super::units::Units;
use crate::Result;
use crate::context::{Context, Scratch, Shape};
use crate::observer::Stage;
use crate::ops::ptr_or_null;
use crate::ops::tile::Tile;
use crate::step::ROUND_ROWS;

/// An arm that may have work.
pub struct Schedule {
    pub arm: Arm,
    pub tile: Tile,
    pub most_jobs: usize,
    pub jobs: Scratch<u32>,
}

pub struct Dispatch {
    pub schedules: Vec<Schedule>,
    pub view: PlanView,
    _slots: Scratch<u32>,
    pub order: Scratch<u32>,
    pub job_counts: Scratch<u32>,
    pub tokens: usize,
    pub slots_per_token: usize,
}

/// A tile that holds the rows of most experts; the others take several.
fn fused_tile(tokens: usize, top_k: usize, experts: usize) -> Tile {
    if tokens <= Tile::RESIDENT_ROWS {
        return Tile::Resident(tokens);
    }
    let mean = (tokens * top_k) as f64 / experts as f64;
    Tile::streamed(((mean + 0.75 * mean.sqrt()) as usize).min(tokens))
}

/// Each unit may leave one tile unfilled.
pub fn most_jobs(tile: Tile, units: usize, slots: usize) -> usize {
    slots.min(units + slots / tile.rows())
}

impl Dispatch {
    pub fn launch(
        context: &Context,
        units: &Units,
        top_k: usize,
        tokens: usize,
        ids: Ptr<u32>,
        weights: Ptr<f32>,
    ) -> Result<Self> {
        let slots_per_token = top_k * units.ranks + usize::from(units.has_shared);
        let (slot_count, mut fused_rows) = (tokens * slots_per_token, context.tuning.fused_rows);
        // In a round, a token's arm does not depend on where the others go.
        if tokens <= ROUND_ROWS && fused_rows > 0 {
            fused_rows = slot_count;
        }
        let mut schedules = Vec::new();
        let mut schedule = |arm: Arm, tile: Tile, most_units: usize| {
            let most_jobs = most_jobs(tile, most_units, slot_count);
            context.scratch(most_jobs, RECORD_WORDS).map(|jobs| schedules.push(Schedule { arm, tile, most_jobs, jobs }))
        };
        if fused_rows > 0 {
            schedule(Arm::Fused, fused_tile(tokens, top_k, units.count / units.ranks), units.count)?;
        }
        // A hash table may send a token to the same expert top-k times.
        if units.has_bias.is_some() {
            schedule(Arm::PerExpert, Tile::LARGEST, units.count)?;
        } else if tokens * top_k > fused_rows {
            schedule(Arm::PerExpert, Tile::LARGEST, units.count.min(slot_count / (fused_rows + 1)))?;
        }

        let (slots, order) = (context.scratch(slot_count, RECORD_WORDS)?, context.scratch(slot_count, 1)?);
        let job_counts = context.scratch(1, 2)?;
        let mut args = PlanArgs {
            ids,
            weights,
            has_bias: ptr_or_null(units.has_bias.as_ref()),
            slots: slots.ptr(),
            order: order.ptr(),
            jobs: [Ptr::null(); 2],
            job_counts: job_counts.ptr(),
            tile_rows: [1; 2],
            rows: tokens as u32,
            top_k: top_k as u32,
            ranks: units.ranks as u32,
            units: units.count as u32,
            slots_per_token: slots_per_token as u32,
            fused_rows: fused_rows as u32,
        };
        for schedule in &schedules {
            args.jobs[schedule.arm as usize] = schedule.jobs.ptr();
            args.tile_rows[schedule.arm as usize] = schedule.tile.rows() as u32;
        }
        let is_needed = tokens > 1 || schedules.iter().any(|schedule| schedule.arm == Arm::PerExpert);
        if is_needed {
            let threads = slot_count.max(units.count).next_multiple_of(32).min(1024);
            context.launch(
                &dispatch_kernel("moe_plan"),
                Shape::new(1, 1, threads).with_shared(8 * units.count),
                &args,
            )?;
            context.show(Stage::Slots, &slots)?;
        }
        let view = PlanView {
            slots: if is_needed { slots.ptr() } else { Ptr::null() },
            ids,
            weights,
            ranks: units.ranks as u32,
            shared_slot: (top_k * units.ranks) as u32,
            shared_unit: units.count as u32 - 1,
            unused: 0,
        };
        Ok(Self { schedules, view, _slots: slots, order, job_counts, tokens, slots_per_token })
    }

    pub fn slot_count(&self) -> usize {
        self.tokens * self.slots_per_token
    }
}
