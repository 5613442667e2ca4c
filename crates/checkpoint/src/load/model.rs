//! The tensors that a DeepSeek-V4 needs, and their shapes.

use super::linear::BLOCK;
use super::{Loader, Values};
use crate::{
    Attention, Choice, Compressor, Config, Dtype, Indexer, Layer, Linear, Matrix, Mixer, Moe, Tensor, Weights,
};

impl Loader<'_> {
    pub fn model(&mut self, config: &Config) -> Option<Weights> {
        let embed = self.embedding(config);
        let hc_head = self.mixer(config, "hc_head", config.hc_mult, 1);
        let norm = self.floats("norm.weight", &[config.hidden_size]);
        let head = self.linear("head", config.hidden_size, config.vocab_size);
        let layers = self.each(config.num_hidden_layers, |loader, layer| loader.layer(config, "layers", layer));
        if let Some(stray) = self.get(&format!("layers.{}.attn_norm.weight", config.num_hidden_layers)) {
            self.refuse::<()>(
                stray,
                format!("lies past the {} layers of `num_hidden_layers`", config.num_hidden_layers),
            );
        }
        let drafter = config.dspark.as_ref().map(|dspark| self.drafter(config, dspark));
        Some(Weights {
            config: config.clone(),
            embed: embed?,
            layers: layers?,
            hc_head: hc_head?,
            norm: norm?,
            head: head?,
            drafter: drafter.map_or(Some(None), |drafter| drafter.map(Some))?,
        })
    }

    fn embedding(&mut self, config: &Config) -> Option<Tensor> {
        self.refuse_row_coded("embed")?;
        let table = self.require("embed.weight")?;
        self.dense(table, config.hidden_size, config.vocab_size)
    }

    /// `stack` is `layers` in the trunk, and `mtp` in the drafter.
    pub(super) fn layer(&mut self, config: &Config, stack: &str, layer: usize) -> Option<Layer> {
        let name = |part: &str| format!("{stack}.{layer}.{part}");
        let mixes = config.hc_mult * (2 + config.hc_mult);
        let hc_attn = self.mixer(config, &name("hc_attn"), mixes, 3);
        let attn_norm = self.floats(&name("attn_norm.weight"), &[config.hidden_size]);
        let attn = self.attention(config, stack, layer);
        let hc_ffn = self.mixer(config, &name("hc_ffn"), mixes, 3);
        let ffn_norm = self.floats(&name("ffn_norm.weight"), &[config.hidden_size]);
        // With the layer's other parts all at fault, listing each expert would only bury that fact.
        if hc_attn.is_none() && attn_norm.is_none() && attn.is_none() && hc_ffn.is_none() && ffn_norm.is_none() {
            return None;
        }
        let ffn = self.moe(config, stack, layer);
        Some(Layer {
            hc_attn: hc_attn?,
            attn_norm: attn_norm?,
            attn: attn?,
            hc_ffn: hc_ffn?,
            ffn_norm: ffn_norm?,
            ffn: ffn?,
        })
    }

    pub(super) fn mixer(&mut self, config: &Config, name: &str, rows: usize, scales: usize) -> Option<Mixer> {
        let function = self.floats(&format!("{name}_fn"), &[rows, config.hc_mult * config.hidden_size]);
        let base = self.floats(&format!("{name}_base"), &[rows]);
        let scale = self.floats(&format!("{name}_scale"), &[scales]);
        Some(Mixer { function: function?, base: base?, scale: scale? })
    }

    fn attention(&mut self, config: &Config, stack: &str, layer: usize) -> Option<Attention> {
        let name = |part: &str| format!("{stack}.{layer}.attn.{part}");
        let &Config { hidden_size: hidden, num_attention_heads: heads, head_dim, q_lora_rank, .. } = config;
        let ratio = config.compress_ratios[layer];
        let wq_a = self.linear(&name("wq_a"), hidden, q_lora_rank);
        let q_norm = self.floats(&name("q_norm.weight"), &[q_lora_rank]);
        let wq_b = self.linear(&name("wq_b"), q_lora_rank, heads * head_dim);
        let wkv = self.linear(&name("wkv"), hidden, head_dim);
        let kv_norm = self.floats(&name("kv_norm.weight"), &[head_dim]);
        let sink = self.floats(&name("attn_sink"), &[heads]);
        let wo_a = self.output_groups(config, &name("wo_a"));
        let wo_b = self.linear(&name("wo_b"), config.o_groups * config.o_lora_rank, hidden);
        let compressor = self.when(ratio > 0, |loader| loader.compressor(&name("compressor"), hidden, ratio, head_dim));
        let indexer = self.when(ratio == 4, |loader| loader.indexer(config, &name("indexer")));
        for (part, expected) in [("compressor.ape", ratio > 0), ("indexer.compressor.ape", ratio == 4)] {
            if let Some(stray) = self.get(&name(part)).filter(|_| !expected) {
                self.refuse::<()>(
                    stray,
                    format!("does not belong in a layer whose `compress_ratios` entry is {ratio}"),
                );
            }
        }
        Some(Attention {
            wq_a: wq_a?,
            q_norm: q_norm?,
            wq_b: wq_b?,
            wkv: wkv?,
            kv_norm: kv_norm?,
            sink: sink?,
            wo_a: wo_a?,
            wo_b: wo_b?,
            compressor: compressor?,
            indexer: indexer?,
        })
    }

    /// `wo_a` is stored as a layer for each group, or as one matrix whose runs of rows are the groups.
    fn output_groups(&mut self, config: &Config, name: &str) -> Option<Vec<Linear>> {
        let (groups, outputs) = (config.o_groups, config.o_lora_rank);
        let inputs = config.num_attention_heads / groups * config.head_dim;
        let slice = |group: usize| format!("{name}.slice.{group}");
        if (0..groups).any(|group| self.has_linear(&slice(group))) {
            return self.each(groups, |loader, group| loader.linear(&slice(group), inputs, outputs));
        }
        let whole = self.linear(name, inputs, groups * outputs)?;
        let group = |group: usize| {
            let rows = group * outputs..(group + 1) * outputs;
            let matrix = match &whole.matrix {
                Matrix::Dense(weight) => Matrix::Dense(weight.rows(rows.clone())),
                Matrix::Fp8 { weight, scale } if outputs.is_multiple_of(BLOCK) => Matrix::Fp8 {
                    weight: weight.rows(rows.clone()),
                    scale: scale.rows(rows.start / BLOCK..rows.end / BLOCK),
                },
                Matrix::Fp8 { weight, .. } => return Err((weight, "its groups do not end on scale blocks")),
                Matrix::Mxfp4 { weight, scale } => {
                    Matrix::Mxfp4 { weight: weight.rows(rows.clone()), scale: scale.rows(rows.clone()) }
                }
                Matrix::Exl3(exl3) => return Err((&exl3.trellis, "must be stored as one `.slice.N` for each group")),
            };
            let bias = whole.bias.as_ref().map(|bias| bias.rows(rows));
            Ok(Linear { name: slice(group), inputs, outputs, matrix, bias })
        };
        (0..groups).map(group).collect::<Result<_, _>>().map_or_else(|(tensor, cause)| self.refuse(tensor, cause), Some)
    }

    fn compressor(&mut self, name: &str, hidden: usize, ratio: usize, width: usize) -> Option<Compressor> {
        let channels = if ratio == 4 { 2 * width } else { width };
        let wkv = self.linear(&format!("{name}.wkv"), hidden, channels);
        let wgate = self.linear(&format!("{name}.wgate"), hidden, channels);
        let ape = self.floats(&format!("{name}.ape"), &[ratio, channels]);
        let norm = self.floats(&format!("{name}.norm.weight"), &[width]);
        Some(Compressor { ratio, width, wkv: wkv?, wgate: wgate?, ape: ape?, norm: norm? })
    }

    fn indexer(&mut self, config: &Config, name: &str) -> Option<Indexer> {
        let &Config { hidden_size: hidden, index_n_heads: heads, index_head_dim: width, .. } = config;
        let compressor = self.compressor(&format!("{name}.compressor"), hidden, 4, width);
        let wq_b = self.linear(&format!("{name}.wq_b"), config.q_lora_rank, heads * width);
        let weights_proj = self.linear(&format!("{name}.weights_proj"), hidden, heads);
        Some(Indexer { compressor: compressor?, wq_b: wq_b?, weights_proj: weights_proj? })
    }

    pub fn moe(&mut self, config: &Config, stack: &str, layer: usize) -> Option<Moe> {
        let name = |part: &str| format!("{stack}.{layer}.ffn.{part}");
        let &Config { hidden_size: hidden, moe_intermediate_size: width, n_routed_experts: count, .. } = config;
        // `gate.bias` steers the choice, and is no part of the layer.
        let gate = self.unbiased_linear(&name("gate"), hidden, count);
        let choice = if layer < config.num_hash_layers {
            let shape = [config.vocab_size, config.num_experts_per_tok];
            let table = self.require(&name("gate.tid2eid"));
            table.and_then(|t| self.take(t, &[Dtype::I64], &[&shape], Values::ExpertsBelow(count))).map(Choice::Hash)
        } else {
            self.floats(&name("gate.bias"), &[count]).map(Choice::Bias)
        };
        let shared_width = config.n_shared_experts * width;
        let shared =
            self.when(shared_width > 0, |loader| loader.shared_expert(&name("shared_experts"), hidden, shared_width));
        if let Some(stray) =
            self.get(&name("shared_experts.w1.trellis")).or(self.get(&name("shared_experts.w1.weight")))
            && shared_width == 0
        {
            self.refuse::<()>(stray, "does not belong in a model whose `n_shared_experts` is 0");
        }
        let experts = self.routed_experts(&format!("{stack}.{layer}"), count, hidden, width);
        Some(Moe {
            gate: gate?,
            choice: choice?,
            experts: experts?,
            shared: shared?,
            top_k: config.num_experts_per_tok,
            routed_scale: config.routed_scaling_factor,
            swiglu_limit: config.swiglu_limit,
        })
    }
}
