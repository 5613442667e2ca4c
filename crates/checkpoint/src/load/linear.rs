//! One linear layer, in whichever format it is stored.

use super::{Loader, Values};
use crate::quantization::Unsettled;
use crate::{Dtype, Exl3, Linear, Marker, Matrix, Scales, Tensor};

/// The width of a Hadamard block, and of an FP8 scale block.
pub(super) const BLOCK: usize = 128;
const MXFP4_BLOCK: usize = 32;
const MAX_STORED_WIDTH: usize = 1 << 24;

impl<'a> Loader<'a> {
    /// A layer whose widths no config gives.
    pub fn stored_linear(&mut self, name: &str) -> Option<Linear> {
        let Some(tensor) = self.part(name, "trellis").or(self.part(name, "weight")) else {
            return self.missing(&format!("{name}.trellis"), "is missing: there is no layer of that name");
        };
        self.refuse_row_coded(name)?;
        let is_trellis = tensor.name().ends_with("trellis");
        let (inputs, outputs) = match (is_trellis, tensor.shape()) {
            (true, &[k, n, _]) => (k.saturating_mul(16), n.saturating_mul(16)),
            (false, &[n, k]) if self.is_mxfp4(name, tensor) => (k.saturating_mul(2), n),
            (false, &[n, k]) => (k, n),
            (_, shape) => return self.refuse(tensor, format!("has shape {shape:?}, which is not a layer's")),
        };
        if [inputs, outputs].iter().any(|width| !(1..=MAX_STORED_WIDTH).contains(width)) {
            let cause = format!("has shape {:?}: widths have a limit of 1 to {MAX_STORED_WIDTH}", tensor.shape());
            return self.refuse(tensor, cause);
        }
        self.linear(name, inputs, outputs)
    }

    pub(super) fn linear(&mut self, name: &str, inputs: usize, outputs: usize) -> Option<Linear> {
        let linear = self.unbiased_linear(name, inputs, outputs);
        let bias = match self.part(name, "bias") {
            Some(bias) => {
                let shapes: [&[usize]; 2] = [&[outputs], &[outputs.next_multiple_of(BLOCK)]];
                Some(self.take(bias, &Dtype::FLOATS, &shapes, Values::NotNan)?.rows(0..outputs))
            }
            None => None,
        };
        Some(Linear { bias, ..linear? })
    }

    pub(super) fn unbiased_linear(&mut self, name: &str, inputs: usize, outputs: usize) -> Option<Linear> {
        let matrix = match (self.part(name, "trellis"), self.part(name, "weight")) {
            (Some(trellis), _) => Matrix::Exl3(self.exl3(name, trellis, inputs, outputs)?),
            (None, Some(weight)) if weight.dtype() == Dtype::F8E4M3 => self.fp8(name, weight, inputs, outputs)?,
            (None, Some(weight)) if self.is_mxfp4(name, weight) => self.mxfp4(name, weight, inputs, outputs)?,
            (None, Some(weight)) => Matrix::Dense(self.dense(weight, inputs, outputs)?),
            (None, None) => return self.absent_linear(name),
        };
        Some(Linear { name: name.into(), inputs, outputs, matrix, bias: None })
    }

    pub(super) fn has_linear(&self, name: &str) -> bool {
        ["trellis", "weight", "suh", "su"].iter().any(|suffix| self.part(name, suffix).is_some())
    }

    fn absent_linear<T>(&mut self, name: &str) -> Option<T> {
        if let Some(foreign) = ["qweight", "q_weight", "weight_packed"].iter().find_map(|part| self.part(name, part)) {
            return self.refuse(foreign, "belongs to another quantization than EXL3");
        }
        if self.has_linear(name) || self.checkpoint.lists(&format!("{name}.trellis")) {
            return self.missing(&format!("{name}.trellis"), "is missing");
        }
        self.missing(&format!("{name}.weight"), &format!("is missing, and so is {name}.trellis"))
    }

    pub(super) fn refuse_row_coded(&mut self, name: &str) -> Option<()> {
        match self.part(name, "trellis").filter(|_| self.checkpoint.is_row_coded(name)) {
            Some(table) => self.refuse(table, "is a row-coded token table (`--embed_bits`), which is not supported"),
            None => Some(()),
        }
    }

    /// Rows that pad the outputs to a whole block are dropped.
    pub(super) fn dense(&mut self, weight: &'a Tensor, inputs: usize, outputs: usize) -> Option<Tensor> {
        let shapes: [&[usize]; 2] = [&[outputs, inputs], &[outputs.next_multiple_of(BLOCK), inputs]];
        Some(self.take(weight, &Dtype::FLOATS, &shapes, Values::Any)?.rows(0..outputs))
    }

    fn fp8(&mut self, name: &str, weight: &'a Tensor, inputs: usize, outputs: usize) -> Option<Matrix> {
        let weight = self.take(weight, &[Dtype::F8E4M3], &[&[outputs, inputs]], Values::Any);
        // Despite its name, `weight_scale_inv` multiplies the weights too.
        let scale = match (self.part(name, "scale"), self.part(name, "weight_scale_inv")) {
            (Some(scale), None) | (None, Some(scale)) => scale,
            (Some(one), Some(other)) => {
                return self.refuse(other, format!("the layer has two sets of scales: this and {}", one.name()));
            }
            (None, None) => return self.missing(&format!("{name}.scale"), "is missing"),
        };
        let blocks = [outputs.div_ceil(BLOCK), inputs.div_ceil(BLOCK)];
        let values = if scale.dtype() == Dtype::F8E8M0 { Values::BlockScales } else { Values::FiniteScales };
        let scale = self.take(scale, &[Dtype::F8E8M0, Dtype::F32, Dtype::Bf16, Dtype::F16], &[&blocks], values);
        Some(Matrix::Fp8 { weight: weight?, scale: scale? })
    }

    /// Other quantizations store bytes too, but have no E8M0 scales. Where those are lost, the drafter's name tells.
    fn is_mxfp4(&self, name: &str, weight: &Tensor) -> bool {
        let is_scaled = self.part(name, "scale").is_some_and(|scale| scale.dtype() == Dtype::F8E8M0);
        [Dtype::I8, Dtype::Other(safetensors::Dtype::U8)].contains(&weight.dtype())
            && (is_scaled || name.contains("mtp."))
    }

    fn mxfp4(&mut self, name: &str, weight: &'a Tensor, inputs: usize, outputs: usize) -> Option<Matrix> {
        if !inputs.is_multiple_of(MXFP4_BLOCK) {
            return self.refuse(weight, format!("is MXFP4, whose blocks of {MXFP4_BLOCK} do not fill {inputs} inputs"));
        }
        let weight = self.take(weight, &[weight.dtype()], &[&[outputs, inputs / 2]], Values::Any);
        let scale = self.require(&format!("{name}.scale"))?;
        let scale = self.take(scale, &[Dtype::F8E8M0], &[&[outputs, inputs / MXFP4_BLOCK]], Values::BlockScales);
        Some(Matrix::Mxfp4 { weight: weight?, scale: scale? })
    }

    fn exl3(&mut self, name: &str, trellis: &'a Tensor, inputs: usize, outputs: usize) -> Option<Exl3> {
        let (k, n) = (inputs.next_multiple_of(BLOCK), outputs.next_multiple_of(BLOCK));
        let words = trellis.shape().last().copied().unwrap_or(0);
        let taken = self.take(trellis, &[Dtype::I16], &[&[k / 16, n / 16, words]], Values::Any);
        let (suh, svh) = (self.scales(name, "suh", "su", k), self.scales(name, "svh", "sv", n));
        let marker = self.marker(name, trellis)?;
        let taken = taken?;
        let bits = words as f64 / 16.0;
        match words {
            16..=128 if words.is_multiple_of(16) => {}
            24 | 40 | 56 if marker == Some(Marker::Mul1) => {}
            24 | 40 | 56 => self.refuse(trellis, format!("illegal rate: {bits} bits needs the mul1 codebook"))?,
            _ => self.refuse(trellis, format!("illegal rate: {bits} bits; the rates are 1 to 8, 1.5, 2.5 and 3.5"))?,
        }
        Some(Exl3 { trellis: taken, suh: suh?, svh: svh?, marker })
    }

    fn scales(&mut self, name: &str, values: &str, signs: &str, width: usize) -> Option<Scales> {
        if let Some(values) = self.part(name, values) {
            return self.take(values, &[Dtype::F16], &[&[width]], Values::FiniteScales).map(Scales::Values);
        }
        match self.part(name, signs) {
            Some(signs) => self.take(signs, &[Dtype::I16], &[&[width / 16]], Values::Any).map(Scales::PackedSigns),
            None => self.missing(&format!("{name}.{values}"), "is missing"),
        }
    }

    fn marker(&mut self, name: &str, trellis: &Tensor) -> Option<Option<Marker>> {
        let (marker, tensor) = match (self.part(name, "mcg"), self.part(name, "mul1")) {
            (None, None) => return self.no_marker(name, trellis),
            (Some(mcg), None) => (Marker::Mcg, mcg),
            (None, Some(mul1)) => (Marker::Mul1, mul1),
            (Some(mcg), Some(mul1)) => {
                return self.refuse(mul1, format!("the layer has two codebook markers: this and {}", mcg.name()));
            }
        };
        let dtypes = [Dtype::I32, Dtype::Other(safetensors::Dtype::U32)];
        self.take(tensor, &dtypes, &[&[], &[1]], Values::Marker(marker)).map(|_| Some(marker))
    }

    /// Reading a layer as `3inst` would give noise if its marker is of a kind we do not know, or was lost.
    fn no_marker(&mut self, name: &str, trellis: &Tensor) -> Option<Option<Marker>> {
        if let Some(unknown) = self.checkpoint.unknown_markers.get(name) {
            return self.refuse(unknown, "is an unknown codebook marker; those known are mcg and mul1");
        }
        let markers = Marker::ALL.map(|marker| format!("{name}.{}", marker.name()));
        if let Some(lost) = markers.iter().find(|marker| self.checkpoint.lists(marker)) {
            return self.missing(lost, "is missing, though the index lists it");
        }
        let Unsettled { layers, evidence } = &self.checkpoint.unsettled;
        if layers.contains(name) {
            let advice = r#"if it is meant to be 3inst, set "codebook": "3inst" in config.json's quantization_config"#;
            return self.refuse(
                trellis,
                format!("has no codebook marker, though {evidence}. Restore the marker; or {advice}"),
            );
        }
        Some(None)
    }
}
