//! One call of the experts with a given routing, on the engine and on the oracle.

use std::sync::{Arc, Mutex, mpsc};

use exl3_checkpoint::{Mlp, Moe};
use exl3_engine::observer::{Observation, Stage, Values};
use exl3_engine::ops::experts::Experts;
use exl3_oracle::{Rounding, Rows, moe};
use exl3_record::Reason;

use crate::harness::values::{upload_f16, upload_f32};
use crate::harness::{Expected, Result, Trial, require};
use crate::products::gemm::{Splitting, compared_rows};

/// The most rows with which an expert takes the fused arm.
pub const FUSED_ROWS: usize = 128;

pub struct Call {
    pub moe: Moe,
    pub experts: Experts,
    pub units_per_expert: usize,
    pub x: Rows,
    pub chosen: Vec<Vec<usize>>,
    pub weights: Rows,
    pub splitting: Splitting,
}

/// The oracle's block, for a given routing.
pub fn oracle(moe: &Moe, x: &Rows, chosen: &[Vec<usize>], weights: &Rows, rounding: Rounding) -> Rows {
    let routed = moe::routed_sum(moe, x, chosen, weights, rounding);
    moe.shared.iter().fold(routed, |sum, shared| sum.plus(&moe::mlp(shared, moe.swiglu_limit, x, rounding)))
}

impl Call {
    fn compared(&self) -> Vec<usize> {
        compared_rows(self.x.count(), self.splitting == Splitting::Native)
    }

    pub fn expect(&self, trial: &Trial) -> Expected {
        let (x, weights) = (self.x.select(self.compared()), self.weights.select(self.compared()));
        let chosen: Vec<_> = self.compared().into_iter().map(|token| self.chosen[token].clone()).collect();
        trial.expect("output", |rounding| oracle(&self.moe, &x, &chosen, &weights, rounding))
    }

    /// The engine's output, once each slot is known to have taken the arm that it should.
    pub fn run(&self, trial: &mut Trial, fused_rows: usize) -> Result<Rows> {
        let (sender, slots) = mpsc::channel();
        let observer = move |seen: Observation| {
            if let (Stage::Slots, Values::Integers(words)) = (seen.stage, seen.values) {
                sender.send(words.chunks(seen.width).map(|slot| (slot[0] as usize, slot[1] == 0)).collect()).ok();
            }
        };
        let mut context = self.splitting.context(trial)?.observed_by(Some(Arc::new(Mutex::new(observer))));
        // The default is left alone, since it is part of what is tested.
        if fused_rows != FUSED_ROWS {
            context.tuning.fused_rows = fused_rows;
        }
        let ids: Vec<u32> = self.chosen.iter().flatten().map(|&id| id as u32).collect();
        let (ids, weights) = (trial.device.upload(&ids)?, upload_f32(&trial.device, &self.weights)?);
        let x = upload_f16(&trial.device, &self.x)?;
        let forward = |context: &_| self.experts.forward(context, x.ptr(), self.x.count(), ids.ptr(), weights.ptr());

        // The first output stays alive, or the second would find the right values already in its memory.
        let output = forward(&context)?;
        let y = Rows::widen(self.x.width(), &output.read()?);
        self.splitting.check(trial)?;
        let slots: Vec<_> = slots.try_recv().unwrap_or_default();
        trial.same("each slot's unit, and whether it is fused", &slots, &self.slots(fused_rows))?;
        if self.splitting != Splitting::Never {
            // With no observer the host never waits, so each launch overlaps the one before.
            let context = context.observed_by(None);
            trial.repeats(&y, || Ok(Rows::widen(y.width(), &forward(&context)?.read()?)))?;
        }
        let compared = self.compared();
        let is_sound = compared.len() == y.count() || y.values().iter().all(|y| y.is_finite());
        require(is_sound, Reason::Nan, || "the output is not finite".to_owned())?;
        Ok(y.select(compared))
    }

    fn slots(&self, fused_rows: usize) -> Vec<(usize, bool)> {
        let has_bias = |mlp: &Mlp| [&mlp.w1, &mlp.w2, &mlp.w3].iter().any(|layer| layer.bias.is_some());
        let mut loads = vec![0; self.moe.experts.len()];
        self.chosen.iter().flatten().for_each(|&id| loads[id] += 1);
        let units = self.units_per_expert;
        let of_choice = |&id: &usize| {
            let is_fused = loads[id] <= fused_rows && !has_bias(&self.moe.experts[id].ranks[0]);
            (id * units..(id + 1) * units).map(move |unit| (unit, is_fused))
        };
        let shared = self.moe.shared.as_ref().map(|_| (loads.len() * units, self.chosen.len() <= fused_rows));
        self.chosen.iter().flat_map(|ids| ids.iter().flat_map(of_choice).chain(shared)).collect()
    }
}
