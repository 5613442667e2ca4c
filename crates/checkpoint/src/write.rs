//! Turns layers back into named tensors, and tensors into files.

use std::borrow::Cow;
use std::path::Path;

use crate::config::CONFIG_FILE;
use crate::{
    Attention, Choice, Compressor, Drafter, Dtype, Layer, Linear, Matrix, Mixer, Mlp, Moe, Problem, Result, Scales,
    Tensor, Weights,
};

impl safetensors::View for &Tensor {
    fn dtype(&self) -> safetensors::Dtype {
        Tensor::dtype(self).into()
    }

    fn shape(&self) -> &[usize] {
        Tensor::shape(self)
    }

    fn data(&self) -> Cow<'_, [u8]> {
        self.bytes().into()
    }

    fn data_len(&self) -> usize {
        self.byte_len()
    }
}

/// The bytes of a safetensors file.
pub fn to_safetensors(tensors: &[Tensor]) -> Result<Vec<u8>> {
    safetensors::serialize(tensors.iter().map(|tensor| (tensor.name(), tensor)), None)
        .map_err(|error| Problem::in_file("(memory)", format!("cannot be written: {error}")).into())
}

/// Writes through a link, pipe or device, where the `safetensors` crate would rename a new file over it.
pub fn write_safetensors(path: impl AsRef<Path>, tensors: &[Tensor]) -> Result<()> {
    std::fs::write(&path, to_safetensors(tensors)?)
        .map_err(|error| Problem::in_file(path.as_ref(), format!("cannot be written: {error}")).into())
}

impl Weights {
    /// Writes `config.json` and a shard for each layer into `folder`, which is made if need be. Adds no tokenizer.
    pub fn write(&self, folder: impl AsRef<Path>) -> Result<()> {
        let folder = folder.as_ref();
        std::fs::create_dir_all(folder)
            .and_then(|()| std::fs::write(folder.join(CONFIG_FILE), format!("{:#}\n", self.config.to_json())))
            .map_err(|error| Problem::in_file(folder, format!("cannot be written: {error}")))?;
        let total = self.shards().count();
        for (i, tensors) in self.shards().enumerate() {
            write_safetensors(folder.join(format!("model-{:05}-of-{total:05}.safetensors", i + 1)), &tensors)?;
        }
        Ok(())
    }

    pub fn tensors(&self) -> Vec<Tensor> {
        self.shards().flatten().collect()
    }

    fn shards(&self) -> impl Iterator<Item = Vec<Tensor>> {
        let layers = self.layers.iter().map(Layer::tensors);
        std::iter::once(self.ends()).chain(layers).chain(self.drafter.iter().map(Drafter::tensors))
    }

    fn ends(&self) -> Vec<Tensor> {
        [vec![self.embed.clone(), self.norm.clone()], self.hc_head.tensors(), self.head.tensors()].concat()
    }
}

impl Drafter {
    pub fn tensors(&self) -> Vec<Tensor> {
        let plain = [&self.main_norm, &self.norm, &self.markov_w1, &self.confidence].map(Tensor::clone).into();
        let stages = self.stages.iter().flat_map(Layer::tensors).collect();
        [plain, self.main_proj.tensors(), stages, self.hc_head.tensors(), self.markov_w2.tensors()].concat()
    }
}

impl Layer {
    pub fn tensors(&self) -> Vec<Tensor> {
        let norms = vec![self.attn_norm.clone(), self.ffn_norm.clone()];
        [norms, self.hc_attn.tensors(), self.attn.tensors(), self.hc_ffn.tensors(), self.ffn.tensors()].concat()
    }
}

impl Mixer {
    pub fn tensors(&self) -> Vec<Tensor> {
        vec![self.function.clone(), self.base.clone(), self.scale.clone()]
    }
}

impl Attention {
    pub fn tensors(&self) -> Vec<Tensor> {
        let mut tensors = vec![self.q_norm.clone(), self.kv_norm.clone(), self.sink.clone()];
        let linears = [&self.wq_a, &self.wq_b, &self.wkv, &self.wo_b].into_iter().chain(&self.wo_a);
        tensors.extend(linears.flat_map(Linear::tensors));
        tensors.extend(self.compressor.iter().flat_map(Compressor::tensors));
        if let Some(indexer) = &self.indexer {
            tensors.extend(
                [indexer.compressor.tensors(), indexer.wq_b.tensors(), indexer.weights_proj.tensors()].concat(),
            );
        }
        tensors
    }
}

impl Compressor {
    pub fn tensors(&self) -> Vec<Tensor> {
        [vec![self.ape.clone(), self.norm.clone()], self.wkv.tensors(), self.wgate.tensors()].concat()
    }
}

impl Moe {
    pub fn tensors(&self) -> Vec<Tensor> {
        let (Choice::Hash(choice) | Choice::Bias(choice)) = &self.choice;
        let mlps = self.experts.iter().flat_map(|expert| &expert.ranks).chain(&self.shared);
        self.gate.tensors().into_iter().chain([choice.clone()]).chain(mlps.flat_map(Mlp::tensors)).collect()
    }
}

impl Mlp {
    pub fn tensors(&self) -> Vec<Tensor> {
        [self.w1.tensors(), self.w2.tensors(), self.w3.tensors()].concat()
    }
}

impl Linear {
    /// Its tensors, marker included, named after the layer.
    pub fn tensors(&self) -> Vec<Tensor> {
        let name = |suffix: &str| format!("{}.{suffix}", self.name);
        let scales = |scales: &Scales, values: &str, signs: &str| match scales {
            Scales::Values(tensor) => tensor.renamed(name(values)),
            Scales::PackedSigns(tensor) => tensor.renamed(name(signs)),
        };
        let mut tensors = match &self.matrix {
            Matrix::Exl3(exl3) => {
                let marker =
                    exl3.marker.map(|m| Tensor::new(name(m.name()), Dtype::I32, [], m.value().to_le_bytes().into()));
                let trellis = exl3.trellis.renamed(name("trellis"));
                [trellis, scales(&exl3.suh, "suh", "su"), scales(&exl3.svh, "svh", "sv")]
                    .into_iter()
                    .chain(marker)
                    .collect()
            }
            Matrix::Dense(weight) => vec![weight.renamed(name("weight"))],
            Matrix::Fp8 { weight, scale } | Matrix::Mxfp4 { weight, scale } => {
                vec![weight.renamed(name("weight")), scale.renamed(name("scale"))]
            }
        };
        tensors.extend(self.bias.as_ref().map(|bias| bias.renamed(name("bias"))));
        tensors
    }
}
