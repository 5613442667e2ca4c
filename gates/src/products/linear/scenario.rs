//! A case of linear layers, and how it runs.

use exl3_checkpoint::Linear;
use exl3_checkpoint::random::{Format, Random};
use exl3_device::{Buffer, Kernel};
use exl3_engine::context::{Context, View};
use exl3_engine::ops::Activation;
use exl3_engine::ops::linear::Linears;
use exl3_oracle::{Rows, linear};
use exl3_record::Reason;
use half::f16;

use crate::harness::values::{normal, upload_f16};
use crate::harness::{Case, Result, Trial, require};
use crate::products::gemm::{SPLIT, Splitting, Tile, compared_rows};

/// Layers that share a launch, and the calls that they get.
#[derive(Clone)]
pub struct Scenario {
    pub inputs: usize,
    /// Each layer's outputs and format.
    pub layers: Vec<(usize, Format)>,
    pub change: fn(&mut Linear, &mut Random),
    /// Draws the input, given its rows and width.
    pub input: fn(&mut Trial, usize, usize) -> Rows,
    /// Each layer reads its own run of the input.
    pub grouped: bool,
    /// The rows of each call. The calls share a context, and so its scratch memory.
    pub rows: Vec<usize>,
    /// Elements between one row's end and the next one's start.
    pub gap: usize,
    pub half_output: bool,
    pub splitting: Splitting,
}

impl Scenario {
    pub fn new(format: Format, rows: &[usize]) -> Self {
        Self {
            inputs: 256,
            layers: vec![(384, format)],
            change: |_, _| {},
            input: |trial, rows, width| normal(&mut trial.rng, rows, width, 1.0),
            grouped: false,
            rows: rows.to_vec(),
            gap: 0,
            half_output: false,
            splitting: Splitting::Never,
        }
    }

    /// A tile with its first and last number of rows: unsplit with f16 outputs, and split with f32 ones.
    pub fn of_tile(format: Format, tile: &str, rows: &[usize]) -> [Case; 2] {
        let plain = Self::new(format, rows);
        [
            Self { half_output: true, ..plain.clone() }.case(tile),
            Self { layers: vec![(128, format)], inputs: 384, splitting: SPLIT, ..plain }.case(&format!("{tile}-split")),
        ]
    }

    /// V4-Flash's attention projections, with their layers in `format`, and its head.
    pub fn full_size(name: &str, format: Format, head: Format) -> [Case; 5] {
        let base = Self { splitting: Splitting::Native, ..Self::new(format, &[1, 6, 16, 64, 128, 2048]) };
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
            case("head", Self { layers: vec![(129_280, head)], rows: vec![1, 6], ..shaped(4096, &[]) }),
        ]
    }

    pub fn case(self, name: &str) -> Case {
        let kernels = self.kernels();
        let body = move |trial: &mut Trial| {
            let mut random = Random::new(trial.seed);
            let layer = |(index, &(outputs, format)): (usize, &(usize, Format))| {
                let mut layer = random.linear(&format!("layer{index}"), self.inputs, outputs, format);
                (self.change)(&mut layer, &mut random);
                layer
            };
            self.run(trial, &self.layers.iter().enumerate().map(layer).collect::<Vec<_>>())
        };
        Case::new(name, body).launching_exactly(kernels)
    }

    pub fn kernels(&self) -> Vec<Kernel> {
        let formats: Vec<_> = self.layers.iter().map(|&(_, format)| format).collect();
        let of_call = |&rows: &usize| {
            let tile = match rows {
                ..=4 => Tile::Resident,
                _ => Tile::Streamed([8, 16, 64].into_iter().find(|&tile| rows <= tile).unwrap_or(128)),
            };
            let transform = (tile != Tile::Resident).then(|| Kernel::new("linear.cu", "linear_transform"));
            transform.into_iter().chain([tile.kernel("linear.cu", "linear", &formats)])
        };
        self.rows.iter().flat_map(of_call).collect()
    }

    /// Compares each layer's outputs by themselves, so that a large layer cannot hide a small one.
    pub fn run(&self, trial: &mut Trial, layers: &[Linear]) -> Result<()> {
        let (inputs, borrowed) = (layers[0].inputs, layers.iter().collect::<Vec<_>>());
        let load = if self.grouped { Linears::load_grouped } else { Linears::load };
        let (linears, context) = (load(&trial.device, &borrowed)?, self.splitting.context(trial)?);
        let stride = if self.grouped { inputs } else { 0 };
        for (call, &rows) in self.rows.iter().enumerate() {
            let x = (self.input)(trial, rows, inputs + stride * (layers.len() - 1));
            trial.keep(&format!("call {call}.input"), &x);
            let y = self.forward(trial, &context, &linears, &x)?;

            let compared = compared_rows(rows, self.splitting == Splitting::Native);
            require(y.values().iter().all(|y| y.is_finite()) || compared.len() == rows, Reason::Nan, || {
                format!("an output of {rows} rows is not finite")
            })?;
            let (x, y) = (x.select(compared.iter().copied()), y.select(compared));
            let oracle = if self.half_output { linear::apply } else { linear::apply_wide };
            let mut first = 0;
            for (index, layer) in layers.iter().enumerate() {
                let label = format!("call {call} ({rows} rows), {}", layer.name);
                let x = x.columns(index * stride..index * stride + inputs);
                let expected = trial.expect(&label, |rounding| oracle(layer, &x, rounding));
                trial.compare(&label, &y.columns(first..first + layer.outputs), &expected);
                first += layer.outputs;
            }
        }
        Ok(())
    }

    pub fn forward(&self, trial: &mut Trial, context: &Context, linears: &Linears, x: &Rows) -> Result<Rows> {
        let input = self.upload(trial, x)?;
        let view = View::new(input.ptr(), x.width() + self.gap);
        let forward = if self.half_output { Self::forward_as::<f16> } else { Self::forward_as::<f32> };
        forward(self, trial, context, linears, view, x.count())
    }

    fn forward_as<T: Activation + Into<f64>>(
        &self,
        trial: &mut Trial,
        context: &Context,
        linears: &Linears,
        input: View<f16>,
        rows: usize,
    ) -> Result<Rows> {
        // The first output stays alive, or the second would find the right values already in its memory.
        let output = linears.forward::<T>(context, input, rows)?;
        let y = Rows::widen(linears.outputs(), &output.read()?);
        self.splitting.check(trial)?;
        if self.splitting != Splitting::Never {
            trial.repeats(&y, || Ok(Rows::widen(y.width(), &linears.forward::<T>(context, input, rows)?.read()?)))?;
        }
        Ok(y)
    }

    /// The gaps stay unwritten: poisoned, or if they are vast, not even mapped.
    fn upload(&self, trial: &Trial, x: &Rows) -> Result<Buffer<f16>> {
        if self.gap == 0 {
            return upload_f16(&trial.device, x);
        }
        let pitch = x.width() + self.gap;
        let length = x.count() * pitch - self.gap;
        let buffer = if self.gap > 1 << 20 { trial.device.alloc_sparse(length) } else { trial.device.alloc(length) }?;
        for (index, row) in x.iter().enumerate() {
            buffer.write(index * pitch, &row.iter().map(|&value| f16::from_f64(value)).collect::<Vec<_>>())?;
        }
        Ok(buffer)
    }
}
