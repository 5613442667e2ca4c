//! One layer's expert block: the router and its experts.

use exl3_checkpoint::Moe;
use exl3_device::Device;
use half::f16;

use crate::Result;
use crate::context::{Context, Scratch, View};
use crate::ops::experts::Experts;
use crate::ops::router::Router;
use crate::step::Step;

pub struct ExpertBlock {
    pub router: Router,
    pub experts: Experts,
}

impl ExpertBlock {
    pub fn load(device: &Device, weights: &Moe) -> Result<Self> {
        Ok(Self { router: Router::load(device, weights)?, experts: Experts::load(device, weights)? })
    }

    /// `input` is (rows, hidden), with no gap between rows.
    pub fn forward(&self, context: &Context, step: &Step, input: View<f16>) -> Result<Scratch<f32>> {
        let routing = self.router.forward(context, step, input)?;
        self.experts.forward(context, input.start, step.count, routing.ids.ptr(), routing.weights.ptr())
    }
}
