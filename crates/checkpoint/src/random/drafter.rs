//! A random DSpark drafter.

use super::{Format, Formats, Random};
use crate::{Config, Drafter, Dspark, Dtype};

impl Random {
    /// With as many experts as the trunk. Beside rank-sliced experts its own are MXFP4, as they are published.
    pub fn drafter(&mut self, trunk: &Config, dspark: &Dspark, formats: &Formats) -> Drafter {
        let &Config { hidden_size: hidden, vocab_size, .. } = trunk;
        let (config, rank) = (dspark.config_of_stages(trunk, trunk.n_routed_experts), dspark.markov_rank);
        let experts = if formats.ranks.is_some() { Format::Mxfp4 } else { formats.experts };
        let formats = Formats { experts, ranks: None, ..*formats };
        let last = |part: &str| format!("mtp.{}.{part}", dspark.stages - 1);
        let gain = ((hidden + rank) as f32).powf(-0.5);
        Drafter {
            dspark: dspark.clone(),
            main_proj: self.linear("mtp.0.main_proj", dspark.target_layer_ids.len() * hidden, hidden, formats.other),
            main_norm: self.norm("mtp.0.main_norm.weight", hidden),
            stages: (0..dspark.stages).map(|stage| self.layer_of(&config, "mtp", stage, &formats)).collect(),
            hc_head: self.mixer_of(&last("hc_head"), trunk, trunk.hc_mult, 1),
            norm: self.norm(&last("norm.weight"), hidden),
            markov_w1: self.matrix(&last("markov_head.markov_w1.weight"), Dtype::Bf16, vocab_size, rank, 1.0),
            markov_w2: self.linear(&last("markov_head.markov_w2"), rank, vocab_size, formats.router),
            confidence: self.floats(&last("confidence_head.proj.weight"), Dtype::F16, &[1, hidden + rank], 0.0, gain),
            config,
        }
    }
}
