//! Our engine as the subject of the expert block, with a given routing.

use std::sync::{Arc, Mutex, mpsc};

use exl3_checkpoint::{Mlp, Moe};
use exl3_device::Kernel;
use exl3_engine::observer::{Observation, Stage, Values};
use exl3_engine::ops::experts::Experts;
use exl3_engine::step::ROUND_ROWS;
use exl3_oracle::Rows;
use exl3_record::Reason;

use super::problem::Block;
use super::scenario::{Ranks, Scenario};
use crate::harness::values::{upload_f16, upload_f32};
use crate::harness::{Case, Exam, Expected, Result, require};
use crate::operations::gemm::{SplitK, Tile, compared_rows};
use crate::operations::router::problem::without_experts;
use crate::problem::{Arithmetic, id_rows};

/// The most rows with which an expert takes the fused arm.
pub const FUSED_ROWS: usize = 128;

pub fn against_oracle(scenario: Scenario) -> Case {
    let posed = scenario.clone();
    let case = case(scenario, &[FUSED_ROWS], |exam, loaded| {
        let (actual, expected) = (loaded.run(exam, FUSED_ROWS)?, loaded.expect(exam));
        exam.compare("output", &actual, &expected);
        Ok(())
    });
    case.posing(move |generator| Ok(vec![posed.draw(generator)]))
}

pub fn arm_against_arm(scenario: Scenario) -> Case {
    case(scenario, &[FUSED_ROWS, 0], |exam, loaded| {
        let (fused, per_expert) = (loaded.run(exam, FUSED_ROWS)?, loaded.run(exam, 0)?);
        let expected = loaded.expect(exam);
        exam.compare_pair("output", &fused, &per_expert, &expected);
        Ok(())
    })
}

/// For a block in which every expert overflows fp16 before its clamp. Neither arm may make numbers of that.
pub fn overflowing(scenario: Scenario) -> Case {
    case(scenario, &[FUSED_ROWS, 0], |exam, loaded| {
        [FUSED_ROWS, 0].into_iter().try_for_each(|fused_rows| {
            let finite = loaded.run(exam, fused_rows)?.values().iter().filter(|y| y.is_finite()).count();
            exam.same("outputs that are finite after an overflow", &[finite], &[0])
        })
    })
}

/// `thresholds` holds each value of `Tuning::fused_rows` that `compare` runs with.
fn case(scenario: Scenario, thresholds: &[usize], compare: fn(&mut Exam, &Loaded) -> Result<()>) -> Case {
    let kernels = thresholds.iter().flat_map(|&fused_rows| kernels(&scenario, fused_rows)).collect();
    let is_full_size = scenario.split_k == SplitK::Native;
    let case = Case::new(scenario.name.clone(), move |exam| {
        let loaded = Loaded::new(exam, &scenario)?;
        compare(exam, &loaded)
    });
    if is_full_size { case.gpu_only() } else { case }.launching_exactly(kernels)
}

/// One token needs none, unless it may take the per-expert arm.
fn has_plan(scenario: &Scenario, fused_rows: usize) -> bool {
    scenario.loads.iter().sum::<usize>() > scenario.top_k || scenario.biased || fused_rows == 0
}

/// In a round the fused arm takes any number of rows, unless it is turned off.
fn most_fused_rows(scenario: &Scenario, fused_rows: usize) -> usize {
    let is_round = scenario.loads.iter().sum::<usize>() <= ROUND_ROWS * scenario.top_k;
    if is_round && fused_rows > 0 { usize::MAX } else { fused_rows }
}

fn kernels(scenario: &Scenario, fused_rows: usize) -> Vec<Kernel> {
    let fused_rows = most_fused_rows(scenario, fused_rows);
    let formats: Vec<_> = scenario.formats.into_iter().chain(scenario.shared.map(|(_, format)| format)).collect();
    let mut kernels = vec![Kernel::new("moe_dispatch.cu", "moe_combine")];
    if has_plan(scenario, fused_rows) {
        kernels.push(Kernel::new("moe_dispatch.cu", "moe_plan"));
    }
    if fused_rows > 0 {
        let down = if scenario.tile == Tile::Resident { Tile::Streamed(8) } else { scenario.tile };
        kernels.extend([scenario.tile, down].map(|tile| tile.kernel("moe_fused.cu", "moe_fused_gemm", &formats)));
        kernels.push(Kernel::new("moe_fused.cu", "moe_fused_activate"));
    }
    let has_per_expert_work = scenario.biased || scenario.loads.iter().any(|&rows| rows > fused_rows);
    if has_per_expert_work {
        kernels.push(Tile::Streamed(128).kernel("moe_per_expert.cu", "moe_per_expert_gemm", &formats));
        kernels.push(Kernel::new("moe_per_expert.cu", "moe_per_expert_activate"));
    }
    if has_per_expert_work || scenario.tile != Tile::Resident {
        kernels.push(Kernel::new("moe_dispatch.cu", "moe_gather"));
    }
    kernels
}

/// A block on the device.
struct Loaded {
    block: Block,
    experts: Experts,
    units_per_expert: usize,
    scenario: Scenario,
}

impl Loaded {
    fn new(exam: &mut Exam, scenario: &Scenario) -> Result<Self> {
        let block = scenario.draw(&mut exam.generator());
        exam.keep("input", &block.x);
        exam.keep("weights", &block.weights);
        exam.keep("ids", &id_rows(&block.chosen, scenario.top_k));
        let moe = Moe {
            experts: block.experts.clone(),
            shared: block.shared.clone(),
            swiglu_limit: block.limit,
            ..without_experts(block.x.width(), block.experts.len(), scenario.top_k)
        };
        let units_per_expert = if let Ranks::Apart(ranks) = scenario.ranks { ranks } else { 1 };
        Ok(Self { experts: Experts::load(&exam.device, &moe)?, block, units_per_expert, scenario: scenario.clone() })
    }

    fn compared(&self) -> Vec<usize> {
        compared_rows(self.block.x.count(), self.scenario.split_k == SplitK::Native)
    }

    fn expect(&self, exam: &Exam) -> Expected {
        let block = self.block.select(&self.compared());
        exam.expect_in("output", Arithmetic::ENGINE, |arithmetic| block.y(arithmetic))
    }

    /// The engine's output, once each slot is known to have taken the arm that it should.
    fn run(&self, exam: &mut Exam, fused_rows: usize) -> Result<Rows> {
        let (sender, slots) = mpsc::channel();
        let observer = move |seen: Observation| {
            if let (Stage::Slots, Values::Integers(words)) = (seen.stage, seen.values) {
                sender.send(words.chunks(seen.width).map(|slot| (slot[0] as usize, slot[1] == 0)).collect()).ok();
            }
        };
        let mut context = self.scenario.split_k.context(exam)?.observed_by(Some(Arc::new(Mutex::new(observer))));
        // The default is left alone, since it is part of what is tested.
        if fused_rows != FUSED_ROWS {
            context.tuning.fused_rows = fused_rows;
        }
        let ids: Vec<u32> = self.block.chosen.iter().flatten().map(|&id| id as u32).collect();
        let (ids, weights) = (exam.device.upload(&ids)?, upload_f32(&exam.device, &self.block.weights)?);
        let x = upload_f16(&exam.device, &self.block.x)?;
        let forward =
            |context: &_| self.experts.forward(context, x.ptr(), self.block.x.count(), ids.ptr(), weights.ptr());

        // The first output stays alive, or the second would find the right values already in its memory.
        let output = forward(&context)?;
        let y = Rows::widen(self.block.x.width(), &output.read()?);
        self.scenario.split_k.check(exam)?;
        let slots: Vec<_> = slots.try_recv().unwrap_or_default();
        let planned = if has_plan(&self.scenario, fused_rows) { self.slots(fused_rows) } else { Vec::new() };
        exam.same("each slot's unit, and whether it is fused", &slots, &planned)?;
        if self.scenario.split_k != SplitK::Never {
            // With no observer the host never waits, so each launch overlaps the one before.
            let context = context.observed_by(None);
            exam.repeats(&y, || Ok(Rows::widen(y.width(), &forward(&context)?.read()?)))?;
            if (2..=ROUND_ROWS).contains(&y.count()) {
                let alone = self.experts.forward(&context, x.ptr(), 1, ids.ptr(), weights.ptr())?;
                exam.same_alone(y.row(0), &Rows::widen(y.width(), &alone.read()?))?;
                exam.take_log();
            }
        }
        let compared = self.compared();
        let is_sound = compared.len() == y.count() || y.values().iter().all(|y| y.is_finite());
        require(is_sound, Reason::Nan, || "the output is not finite".to_owned())?;
        Ok(y.select(compared))
    }

    fn slots(&self, fused_rows: usize) -> Vec<(usize, bool)> {
        let fused_rows = most_fused_rows(&self.scenario, fused_rows);
        let has_bias = |mlp: &Mlp| [&mlp.w1, &mlp.w2, &mlp.w3].iter().any(|layer| layer.bias.is_some());
        let mut loads = vec![0; self.block.experts.len()];
        self.block.chosen.iter().flatten().for_each(|&id| loads[id] += 1);
        let units = self.units_per_expert;
        let of_choice = |&id: &usize| {
            let is_fused = loads[id] <= fused_rows && !has_bias(&self.block.experts[id].ranks[0]);
            (id * units..(id + 1) * units).map(move |unit| (unit, is_fused))
        };
        let is_fused = |shared: &Mlp| self.block.chosen.len() <= fused_rows && !has_bias(shared);
        let shared = self.block.shared.as_ref().map(|shared| (loads.len() * units, is_fused(shared)));
        self.block.chosen.iter().flat_map(|ids| ids.iter().flat_map(of_choice).chain(shared)).collect()
    }
}
