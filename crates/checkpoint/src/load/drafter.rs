//! The tensors of a DSpark drafter, under `mtp.`.

use super::Loader;
use crate::config::MAX_EXPERTS;
use crate::{Checkpoint, Config, Drafter, Dspark, Linear};

impl Checkpoint {
    /// The older MTP head lies under `mtp.` too, but has none of these.
    pub fn has_dspark_tensors(&self) -> bool {
        let only_dspark = ["mtp.0.main_proj.trellis", "mtp.0.main_proj.weight", "mtp.0.main_norm.weight"];
        only_dspark.into_iter().any(|name| self.contains(name))
    }
}

impl Loader<'_> {
    pub(super) fn drafter(&mut self, trunk: &Config, dspark: &Dspark) -> Option<Drafter> {
        let &Config { hidden_size: hidden, vocab_size, .. } = trunk;
        let last = |part: &str| format!("mtp.{}.{part}", dspark.stages - 1);
        if let Some(stray) = self.get(&format!("mtp.{}.attn_norm.weight", dspark.stages)) {
            return self.refuse(stray, format!("lies past the {} stages that `compress_ratios` gives", dspark.stages));
        }
        let config = dspark.config_of_stages(trunk, self.drafters_experts(trunk)?);
        let main_proj =
            self.linear_that_takes_no_bias("mtp.0.main_proj", dspark.target_layer_ids.len() * hidden, hidden);
        let main_norm = self.floats("mtp.0.main_norm.weight", &[hidden]);
        let stages = self.each(dspark.stages, |loader, stage| loader.layer(&config, "mtp", stage));
        let hc_head = self.mixer(trunk, &last("hc_head"), trunk.hc_mult, 1);
        let norm = self.floats(&last("norm.weight"), &[hidden]);
        let table = self.require(&last("markov_head.markov_w1.weight"));
        let markov_w1 = table.and_then(|table| self.dense(table, dspark.markov_rank, vocab_size));
        let markov_w2 = self.linear(&last("markov_head.markov_w2"), dspark.markov_rank, vocab_size);
        let confidence = self.linear_that_takes_no_bias(&last("confidence_head.proj"), hidden + dspark.markov_rank, 1);
        let confidence = match confidence?.matrix {
            crate::Matrix::Dense(weight) => weight,
            other => return self.refuse(other.weights(), "must be stored as F16, BF16 or F32"),
        };
        Some(Drafter {
            dspark: dspark.clone(),
            config,
            main_proj: main_proj?,
            main_norm: main_norm?,
            stages: stages?,
            hc_head: hc_head?,
            norm: norm?,
            markov_w1: markov_w1?,
            markov_w2: markov_w2?,
            confidence,
        })
    }

    /// A pruned drafter has fewer than the trunk. Its router says how many.
    fn drafters_experts(&mut self, trunk: &Config) -> Option<usize> {
        let Some(router) = self.get("mtp.0.ffn.gate.bias") else { return Some(trunk.n_routed_experts) };
        let fewest = trunk.num_experts_per_tok;
        match *router.shape() {
            [experts] if (fewest..=MAX_EXPERTS).contains(&experts) => Some(experts),
            ref shape => {
                self.refuse(router, format!("has shape {shape:?}, expected {fewest} to {MAX_EXPERTS} experts"))
            }
        }
    }

    fn linear_that_takes_no_bias(&mut self, name: &str, inputs: usize, outputs: usize) -> Option<Linear> {
        match self.part(name, "bias") {
            Some(bias) => self.refuse(bias, "does not belong in a DSpark drafter"),
            None => self.unbiased_linear(name, inputs, outputs),
        }
    }
}
