//! Whether a model fits a device. Shapes decide it, so no tensor is read.

use exl3_checkpoint::Weights;
use exl3_device::Device;
use exl3_engine::Settings;
use exl3_engine::limits::Footprint;

use super::CheckPlan;
use crate::harness::Result;

/// In bytes.
pub struct Fit {
    /// To generate with the whole model.
    pub to_run: usize,
    /// To check its largest part.
    pub to_check: usize,
    pub free: usize,
}

impl Fit {
    pub fn of(device: &Device, outline: Weights, context: usize, plan: &CheckPlan) -> Result<Self> {
        let with_context = |tokens| {
            let mut settings = Settings::default();
            settings.context = tokens;
            settings
        };
        let to_run = Footprint::of(device, &outline, &with_context(context))?.total();

        let (mut part, settings) = (outline, with_context(plan.tokens.len()));
        let mut layers = std::mem::take(&mut part.layers);
        layers.extend(part.drafter.take().into_iter().flat_map(|drafter| drafter.stages));
        let ends = Footprint::of(device, &part, &settings)?;
        let mut to_check = ends.total();
        for layer in layers {
            part.layers = vec![layer];
            to_check = to_check.max(Footprint::of(device, &part, &settings)?.total() - ends.weights);
        }
        Ok(Self { to_run, to_check, free: device.memory()?.free })
    }
}
