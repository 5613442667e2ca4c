//! Random blocks and whole models, named as a checkpoint names them.

use super::{Format, Formats, Random};
use crate::{
    Attention, Choice, Compressor, Config, Dtype, Exl3, Expert, Indexer, Layer, Linear, Matrix, Mixer, Mlp, Moe,
    Scales, Tensor, Weights,
};

impl Random {
    pub fn weights(&mut self, config: &Config, formats: &Formats) -> Weights {
        let &Config { hidden_size: hidden, vocab_size, .. } = config;
        Weights {
            config: config.clone(),
            embed: self.matrix("embed.weight", Dtype::Bf16, vocab_size, hidden, 1.0),
            layers: (0..config.num_hidden_layers).map(|layer| self.layer(config, layer, formats)).collect(),
            hc_head: self.head_mixer(config),
            norm: self.norm("norm.weight", hidden),
            head: self.linear("head", hidden, vocab_size, formats.head),
            drafter: config.dspark.as_ref().map(|dspark| self.drafter(config, dspark, formats)),
        }
    }

    pub fn layer(&mut self, config: &Config, layer: usize, formats: &Formats) -> Layer {
        self.layer_of(config, "layers", layer, formats)
    }

    /// `stack` is `layers` in the trunk, and `mtp` in the drafter.
    pub(super) fn layer_of(&mut self, config: &Config, stack: &str, layer: usize, formats: &Formats) -> Layer {
        let name = |part: &str| format!("{stack}.{layer}.{part}");
        Layer {
            hc_attn: self.mixer(&name("hc_attn"), config),
            attn_norm: self.norm(&name("attn_norm.weight"), config.hidden_size),
            attn: self.attention_of(config, stack, layer, formats),
            hc_ffn: self.mixer(&name("hc_ffn"), config),
            ffn_norm: self.norm(&name("ffn_norm.weight"), config.hidden_size),
            ffn: self.moe_of(config, stack, layer, formats),
        }
    }

    /// A norm's weight: BF16, around 1.
    pub fn norm(&mut self, name: &str, width: usize) -> Tensor {
        self.floats(name, Dtype::Bf16, &[width], 1.0, 0.3)
    }

    /// A layer's hyper-connection.
    pub fn mixer(&mut self, name: &str, config: &Config) -> Mixer {
        self.mixer_of(name, config, config.hc_mult * (2 + config.hc_mult), 3)
    }

    /// The hyper-connection before the head.
    pub fn head_mixer(&mut self, config: &Config) -> Mixer {
        self.mixer_of("hc_head", config, config.hc_mult, 1)
    }

    pub(super) fn mixer_of(&mut self, name: &str, config: &Config, rows: usize, scales: usize) -> Mixer {
        let columns = config.hc_mult * config.hidden_size;
        // Well apart, so that using one scale in place of another shows.
        let scale: Vec<f32> = [0.8, 1.3, 0.5][..scales].iter().map(|s| s * self.uniform(0.9, 1.1)).collect();
        Mixer {
            function: self.matrix(&format!("{name}_fn"), Dtype::F32, rows, columns, (columns as f32).powf(-0.5)),
            base: self.floats(&format!("{name}_base"), Dtype::F32, &[rows], 0.0, 1.0),
            scale: Tensor::from_f32(format!("{name}_scale"), Dtype::F32, [scales], &scale),
        }
    }

    /// Attention of the kind that `config.compress_ratios[layer]` gives.
    pub fn attention(&mut self, config: &Config, layer: usize, formats: &Formats) -> Attention {
        self.attention_of(config, "layers", layer, formats)
    }

    fn attention_of(&mut self, config: &Config, stack: &str, layer: usize, formats: &Formats) -> Attention {
        let name = |part: &str| format!("{stack}.{layer}.attn.{part}");
        let &Config { hidden_size: hidden, num_attention_heads: heads, head_dim, q_lora_rank, .. } = config;
        let (groups, rank, ratio) = (config.o_groups, config.o_lora_rank, config.compress_ratios[layer]);
        Attention {
            wq_a: self.linear(&name("wq_a"), hidden, q_lora_rank, formats.other),
            q_norm: self.norm(&name("q_norm.weight"), q_lora_rank),
            wq_b: self.linear(&name("wq_b"), q_lora_rank, heads * head_dim, formats.other),
            wkv: self.linear(&name("wkv"), hidden, head_dim, formats.other),
            kv_norm: self.norm(&name("kv_norm.weight"), head_dim),
            // Large enough to weigh against a full window.
            sink: self.floats(&name("attn_sink"), Dtype::F32, &[heads], 2.0, 1.5),
            wo_a: (0..groups)
                .map(|g| self.linear(&name(&format!("wo_a.slice.{g}")), heads / groups * head_dim, rank, formats.other))
                .collect(),
            wo_b: self.linear(&name("wo_b"), groups * rank, hidden, formats.other),
            compressor: (ratio > 0)
                .then(|| self.compressor(&name("compressor"), hidden, ratio, head_dim, formats.compressors)),
            indexer: (ratio == 4).then(|| self.indexer(&name("indexer"), config, formats)),
        }
    }

    pub fn compressor(&mut self, name: &str, hidden: usize, ratio: usize, width: usize, format: Format) -> Compressor {
        let channels = if ratio == 4 { 2 * width } else { width };
        Compressor {
            ratio,
            width,
            wkv: self.linear(&format!("{name}.wkv"), hidden, channels, format),
            wgate: self.linear(&format!("{name}.wgate"), hidden, channels, format),
            ape: self.floats(&format!("{name}.ape"), Dtype::F32, &[ratio, channels], 0.0, 1.0),
            norm: self.norm(&format!("{name}.norm.weight"), width),
        }
    }

    pub fn indexer(&mut self, name: &str, config: &Config, formats: &Formats) -> Indexer {
        let &Config { hidden_size: hidden, index_n_heads: heads, index_head_dim: width, .. } = config;
        Indexer {
            compressor: self.compressor(&format!("{name}.compressor"), hidden, 4, width, formats.compressors),
            wq_b: self.linear(&format!("{name}.wq_b"), config.q_lora_rank, heads * width, formats.other),
            weights_proj: self.linear(&format!("{name}.weights_proj"), hidden, heads, formats.router),
        }
    }

    /// An expert block, routed by hash if `layer` is below `config.num_hash_layers`.
    pub fn moe(&mut self, config: &Config, layer: usize, formats: &Formats) -> Moe {
        self.moe_of(config, "layers", layer, formats)
    }

    fn moe_of(&mut self, config: &Config, stack: &str, layer: usize, formats: &Formats) -> Moe {
        let name = |part: &str| format!("{stack}.{layer}.ffn.{part}");
        let &Config { hidden_size: hidden, moe_intermediate_size: width, n_routed_experts: count, .. } = config;
        let shared_width = config.n_shared_experts * width;
        Moe {
            gate: self.linear(&name("gate"), hidden, count, formats.router),
            choice: if layer < config.num_hash_layers {
                Choice::Hash(self.hash_table(&name("gate.tid2eid"), config))
            } else {
                Choice::Bias(self.floats(&name("gate.bias"), Dtype::F32, &[count], 0.0, 0.05))
            },
            experts: (0..count).map(|e| self.expert(&name(&format!("experts.{e}")), hidden, width, formats)).collect(),
            shared: (shared_width > 0).then(|| self.mlp(&name("shared_experts"), hidden, shared_width, formats.other)),
            top_k: config.num_experts_per_tok,
            routed_scale: config.routed_scaling_factor,
            swiglu_limit: config.swiglu_limit,
        }
    }

    fn expert(&mut self, name: &str, hidden: usize, width: usize, formats: &Formats) -> Expert {
        let Some(count) = formats.ranks else {
            return Expert { ranks: vec![self.mlp(name, hidden, width, formats.experts)] };
        };
        let (mut ranks, shifts) = (Vec::<Mlp>::new(), [(); 3].map(|()| self.shift()));
        for rank in 0..count {
            let mut slice = |part: &str, inputs, outputs, shift| {
                self.shifted_linear(&format!("{name}.{part}.rank{rank}"), inputs, outputs, formats.experts, Some(shift))
            };
            let mut mlp = Mlp {
                w1: slice("w1", hidden, width / count, shifts[0]),
                w2: slice("w2", width / count, hidden, shifts[1]),
                w3: slice("w3", hidden, width / count, shifts[2]),
            };
            if let Some(first) = ranks.first().filter(|_| self.ranks_share_scales) {
                share(&mut mlp.w1, &first.w1, |layer| &mut layer.suh);
                share(&mut mlp.w3, &first.w3, |layer| &mut layer.suh);
                share(&mut mlp.w2, &first.w2, |layer| &mut layer.svh);
            }
            ranks.push(mlp);
        }
        Expert { ranks }
    }

    /// No row names an expert twice.
    fn hash_table(&mut self, name: &str, config: &Config) -> Tensor {
        let top_k = config.num_experts_per_tok;
        let mut experts: Vec<i64> = (0..config.n_routed_experts as i64).collect();
        let mut bytes = Vec::with_capacity(8 * config.vocab_size * top_k);
        for slot in (0..config.vocab_size).flat_map(|_| 0..top_k) {
            let other = slot + self.below(experts.len() - slot);
            experts.swap(slot, other);
            bytes.extend(experts[slot].to_le_bytes());
        }
        Tensor::new(name, Dtype::I64, [config.vocab_size, top_k], bytes)
    }
}

/// Gives a rank the first rank's scales on the side that is not sliced.
fn share(layer: &mut Linear, first: &Linear, side: fn(&mut Exl3) -> &mut Scales) {
    if let (Matrix::Exl3(own), Matrix::Exl3(mut first)) = (&mut layer.matrix, first.matrix.clone()) {
        std::mem::swap(side(own), side(&mut first));
    }
}
