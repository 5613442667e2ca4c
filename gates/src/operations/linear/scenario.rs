//! Linear layers that share a launch, and the calls that they get.

use exl3_checkpoint::Linear;
use exl3_checkpoint::random::{Format, Random};
use exl3_oracle::Rows;

use super::engine;
use super::problem::Product;
use crate::harness::values::normal;
use crate::harness::{Case, Result};
use crate::operations::gemm::{SPLIT_K, SplitK};
use crate::problem::Generator;

#[derive(Clone)]
pub struct Scenario {
    pub inputs: usize,
    /// Each layer's outputs and format.
    pub layers: Vec<(usize, Format)>,
    /// The formats are what the case is about, so no others stand in for those that a subject lacks.
    pub keeps_formats: bool,
    pub change: fn(&mut Linear, &mut Random),
    /// Draws the input, given its rows and width.
    pub input: fn(&mut Generator, usize, usize) -> Rows,
    /// Each layer reads its own run of the input.
    pub grouped: bool,
    /// The rows of each call. The engine's calls share a context, and so its scratch memory.
    pub rows: Vec<usize>,

    // The rest concerns the engine alone.
    /// Elements between one row's end and the next one's start.
    pub gap: usize,
    pub half_output: bool,
    pub split_k: SplitK,
    /// Every partial sum is exact in f32, so the result must be too.
    pub is_exact: bool,
    pub expansion: Expansion,
}

/// Whether the weights are expanded for a library's GEMM.
#[derive(Clone, Copy, PartialEq)]
pub enum Expansion {
    /// Only where [`SplitK::Native`] leaves that to the device.
    Unasked,
    /// This many bytes of them at a time, however few the rows.
    InSlices(usize),
    /// It is asked for, and these layers must do without.
    Declined,
}

pub const WHOLE_EXPANSION: Expansion = Expansion::InSlices(usize::MAX);

/// What a scenario draws.
pub struct Calls {
    pub layers: Vec<Linear>,
    /// One for each call.
    pub inputs: Vec<Rows>,
    /// How much further along the input each layer reads than the one before.
    stride: usize,
}

impl Calls {
    /// Each layer's problem for the input `x`.
    pub fn products(&self, x: &Rows) -> impl Iterator<Item = Product> {
        self.layers.iter().enumerate().map(|(index, layer)| {
            let first = index * self.stride;
            Product { x: x.columns(first..first + layer.inputs), layer: layer.clone() }
        })
    }

    pub fn problems(&self) -> Vec<Product> {
        self.inputs.iter().flat_map(|x| self.products(x)).collect()
    }
}

impl Scenario {
    pub fn new(format: Format, rows: &[usize]) -> Self {
        Self {
            inputs: 256,
            layers: vec![(384, format)],
            keeps_formats: false,
            change: |_, _| {},
            input: |generator, rows, width| normal(&mut generator.rng, rows, width, 1.0),
            grouped: false,
            rows: rows.to_vec(),
            gap: 0,
            half_output: false,
            split_k: SplitK::Never,
            is_exact: false,
            expansion: Expansion::Unasked,
        }
    }

    /// A tile with its first and last number of rows: unsplit with f16 outputs, and split with f32 ones.
    pub fn of_tile(format: Format, tile: &str, rows: &[usize]) -> [Case; 2] {
        let plain = Self::new(format, rows);
        [
            Self { half_output: true, ..plain.clone() }.case(tile),
            Self { layers: vec![(128, format)], inputs: 384, split_k: SPLIT_K, ..plain }.case(&format!("{tile}-split")),
        ]
    }

    /// V4-Flash's attention projections, with their layers in `format`, and its head.
    pub fn full_size(name: &str, format: Format, head: Format) -> [Case; 5] {
        let base = Self { split_k: SplitK::Native, ..Self::new(format, &[1, 6, 16, 64, 128, 500, 2048]) };
        let case = |part: &str, scenario: Self| scenario.case(&format!("v4-flash-{name}-{part}")).gpu_only();
        let shaped = |inputs, outputs: &[usize]| Self {
            inputs,
            layers: outputs.iter().map(|&outputs| (outputs, format)).collect(),
            ..base.clone()
        };
        [
            case("wq_a-wkv", shaped(4096, &[1024, 512])),
            case("wq_b", Self { half_output: true, ..shaped(1024, &[32768]) }),
            case("wo_a", Self { grouped: true, half_output: true, ..shaped(4096, &[1024; 8]) }),
            case("wo_b", shaped(8192, &[4096])),
            case("head", Self { layers: vec![(129_280, head)], rows: vec![1, 6, 65, 512], ..shaped(4096, &[]) }),
        ]
    }

    pub fn case(self, name: &str) -> Case {
        self.case_of_layers(name, |scenario, generator| Ok(scenario.draw_layers(generator)))
    }

    /// With layers from elsewhere, whose formats must be the scenario's.
    pub fn case_of_layers(self, name: &str, layers: fn(&Self, &Generator) -> Result<Vec<Linear>>) -> Case {
        let (kernels, posed) = (engine::kernels(&self), self.clone());
        let draw = move |scenario: &Self, generator: &mut Generator| -> Result<Calls> {
            Ok(scenario.calls(layers(scenario, generator)?, generator))
        };
        Case::new(name, move |exam| engine::examine(exam, &self, &draw(&self, &mut exam.generator())?))
            .posing(move |generator| Ok(draw(&posed, generator)?.problems()))
            .launching_exactly(kernels)
    }

    fn draw_layers(&self, generator: &Generator) -> Vec<Linear> {
        let mut random = Random::new(generator.seed);
        let layer = |(index, &(outputs, format)): (usize, &(usize, Format))| {
            let format = if self.keeps_formats { format } else { generator.format(format) };
            let mut layer = random.linear(&format!("layer{index}"), self.inputs, outputs, format);
            (self.change)(&mut layer, &mut random);
            layer
        };
        self.layers.iter().enumerate().map(layer).collect()
    }

    pub fn calls(&self, layers: Vec<Linear>, generator: &mut Generator) -> Calls {
        let stride = if self.grouped { layers[0].inputs } else { 0 };
        let width = layers[0].inputs + stride * (layers.len() - 1);
        let inputs = self.rows.iter().map(|&rows| (self.input)(generator, rows, width)).collect();
        Calls { layers, inputs, stride }
    }
}
