//! A matrix as the checkpoint stores it: whole, or as rank slices that join into one.

use exl3_checkpoint::{Exl3, Linear, Matrix, Scales, Tensor};
use half::f16;

use super::{Format, GROUP};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Axis {
    Inputs,
    Outputs,
}

#[derive(Clone)]
pub struct Stored<'a> {
    slices: Vec<&'a Linear>,
    along: Axis,
}

fn exl3(layer: &Linear) -> Option<&Exl3> {
    match &layer.matrix {
        Matrix::Exl3(exl3) => Some(exl3),
        _ => None,
    }
}

fn width(layer: &Linear, axis: Axis) -> usize {
    if axis == Axis::Inputs { layer.inputs } else { layer.outputs }
}

fn scales(layer: &Exl3, axis: Axis) -> Vec<f16> {
    match if axis == Axis::Inputs { &layer.suh } else { &layer.svh } {
        Scales::Values(values) => values.to_vec(),
        Scales::PackedSigns(signs) => {
            let unpack = |word: u16| (0..16).map(move |bit| if word >> bit & 1 == 1 { f16::NEG_ONE } else { f16::ONE });
            signs.to_vec().into_iter().flat_map(unpack).collect()
        }
    }
}

impl<'a> Stored<'a> {
    pub fn whole(layer: &'a Linear) -> Self {
        Self { slices: vec![layer], along: Axis::Outputs }
    }

    /// Slices are one matrix only if they agree in everything that was not sliced.
    pub fn join(slices: Vec<&'a Linear>, along: Axis) -> Option<Self> {
        let across = if along == Axis::Inputs { Axis::Outputs } else { Axis::Inputs };
        let unsliced = |slice: &Linear| {
            let fits = slice.bias.is_none() && width(slice, along).is_multiple_of(GROUP);
            let exl3 = exl3(slice).filter(|_| fits)?;
            Some((Format::of(slice), slice.inputs, slice.outputs, scales(exl3, across)))
        };
        let joins = || {
            let first = unsliced(slices[0]);
            first.is_some() && slices[1..].iter().all(|slice| unsliced(slice) == first)
        };
        (slices.len() == 1 || joins()).then_some(Self { slices, along })
    }

    pub fn first(&self) -> &'a Linear {
        self.slices[0]
    }

    pub fn format(&self) -> Format {
        Format::of(self.first())
    }

    pub fn width(&self, axis: Axis) -> usize {
        width(self.first(), axis) * if axis == self.along { self.slices.len() } else { 1 }
    }

    pub fn groups(&self) -> usize {
        self.width(Axis::Inputs).div_ceil(GROUP)
    }

    pub fn panels(&self) -> usize {
        self.width(Axis::Outputs).div_ceil(GROUP)
    }

    pub fn panel_words(&self) -> usize {
        self.groups() * GROUP * GROUP / 64 * self.format().lane_words()
    }

    pub fn words(&self) -> usize {
        self.panels() * self.panel_words()
    }

    /// `suh` or `svh`; empty unless the matrix is EXL3.
    pub fn scales(&self, axis: Axis) -> Vec<f16> {
        let slices = if axis == self.along { &self.slices[..] } else { &self.slices[..1] };
        slices.iter().filter_map(|slice| exl3(slice)).flat_map(|slice| scales(slice, axis)).collect()
    }

    /// The bytes of the eight trellis tiles of one panel, in one row of tiles.
    pub fn tiles(&self, row: usize, panel: usize) -> &'a [u8] {
        let trellis = |slice: usize| &exl3(self.slices[slice]).expect("only a trellis has tiles").trellis;
        let &[rows, columns, length] = trellis(0).shape() else { unreachable!("a trellis has three axes") };
        let column = 8 * panel;
        let slice = if self.along == Axis::Inputs { row / rows } else { column / columns };
        &trellis(slice).bytes()[2 * length * (row % rows * columns + column % columns)..][..16 * length]
    }

    /// Where the weights are, without their scales.
    pub fn tensors(&self) -> impl Iterator<Item = &'a Tensor> {
        self.slices.iter().map(|slice| slice.matrix.weights())
    }
}
