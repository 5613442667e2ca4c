//! What a case of stream mixing chooses.

use exl3_checkpoint::random::Random;
use exl3_checkpoint::{Config, Dtype, Mixer, Tensor};
use exl3_oracle::Rows;

use super::engine;
use super::problem::{MIXING, Mix, Parameters, Update};
use crate::harness::Case;
use crate::harness::values::normal_f32;
use crate::problem::Generator;

#[derive(Clone, Copy)]
pub struct Scenario {
    pub hidden: usize,
    pub rows: usize,
    /// Whether a sub-layer's output waits to be merged.
    pub has_update: bool,
    /// Before the head, the rows that the engine collapses. `None` before a sub-layer.
    pub wanted: Option<&'static [u32]>,
    pub magnitude: f64,
    pub is_saturated: bool,
    pub sinkhorn_rounds: usize,
    pub mix_epsilon: f64,

    // The rest concerns the engine alone.
    pub multiprocessors: usize,
}

impl Scenario {
    pub fn case(self, name: &str) -> Case {
        let draw = move |generator: &mut Generator| vec![self.draw(generator)];
        Case::of_problems(name, draw, move |exam, mixes| engine::examine(exam, self, &mixes[0]))
    }

    fn draw(self, generator: &mut Generator) -> Mix {
        let Self { hidden, rows, magnitude, .. } = self;
        let (config, mut random) = (Config { hidden_size: hidden, ..Config::v4_flash() }, Random::new(generator.seed));
        let mut mixer = if self.wanted.is_some() { random.head_mixer(&config) } else { random.mixer("hc", &config) };
        if self.is_saturated {
            saturate(&mut mixer);
        }
        let mut values = |width, deviation| normal_f32(&mut generator.rng, rows, width, deviation);
        Mix {
            parameters: Parameters {
                hc_sinkhorn_iters: self.sinkhorn_rounds,
                hc_eps: self.mix_epsilon,
                norm_eps: config.rms_norm_eps,
            },
            mixer,
            norm: random.norm("norm", hidden),
            streams: Rows::join(&[1.0, 4.0, 0.25, 2.0].map(|size| values(hidden, size * magnitude))),
            update: self.has_update.then(|| Update { y: values(hidden, 2.0 * magnitude), mixing: values(MIXING, 0.5) }),
        }
    }
}

/// Takes one of pre, post and C to each end of its activation, where a plain exponential overflows.
fn saturate(mixer: &mut Mixer) {
    let mut base = mixer.base.to_f32();
    for (mix, logit) in [(0, -100.0), (3, 100.0), (5, 100.0), (6, -100.0), (9, 100.0), (14, 1e5), (19, -100.0)] {
        base[mix] = logit;
    }
    mixer.base = Tensor::from_f32("base", Dtype::F32, [base.len()], &base);
}
