//! cuBLAS's products: `d = activation(alpha × a × b + beta × c + bias)`, summed in f64 and rounded once.

use super::work::Rows;
use crate::machine::{Device, Stop};
use crate::numbers::{Format, Rounding};
use exl3_checker::concurrent::{Content, Site};

type Result<T> = std::result::Result<T, Stop>;

#[derive(Clone, Copy, PartialEq)]
pub enum Element {
    Float(Format),
    I8,
    I32,
}

impl Element {
    pub const F32: Self = Self::Float(Format::F32);

    /// From a `cudaDataType`.
    pub fn numbered(number: u64) -> Option<Self> {
        Some(match number as u32 {
            0 => Self::F32,
            1 => Self::Float(Format::F64),
            2 => Self::Float(Format::F16),
            3 => Self::I8,
            10 => Self::I32,
            14 => Self::Float(Format::BF16),
            28 => Self::Float(Format::E4M3),
            29 => Self::Float(Format::E5M2),
            _ => return None,
        })
    }

    pub fn bytes(self) -> usize {
        match self {
            Self::Float(format) => format.bits() as usize / 8,
            Self::I8 => 1,
            Self::I32 => 4,
        }
    }

    pub fn decode(self, bytes: &[u8]) -> f64 {
        let bits = bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
        match self {
            Self::Float(format) => format.decode(bits),
            Self::I8 => (bits as i8).into(),
            Self::I32 => (bits as i32).into(),
        }
    }

    fn encode(self, value: f64) -> u64 {
        match self {
            Self::Float(format) if format.bits() == 8 => format.encode_finite(value, Rounding::Nearest),
            Self::Float(format) => format.encode(value, Rounding::Nearest),
            Self::I8 => value.round_ties_even() as i8 as u64,
            Self::I32 => value.round_ties_even() as i64 as u64,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Matrix {
    pub start: u64,
    pub element: Element,
    /// Whether a row's elements are neighbours, or a column's.
    pub row_major: bool,
    /// Elements from one such line to the next.
    pub leading: u64,
    /// Elements from one matrix of the batch to the next. With none, `start` holds a pointer to each.
    pub batch_stride: Option<i64>,
}

impl Matrix {
    pub fn vector(start: u64, element: Element) -> Self {
        Self { start, element, row_major: false, leading: 0, batch_stride: Some(0) }
    }

    pub fn fits(&self, rows: usize, columns: usize) -> bool {
        (if self.row_major { columns } else { rows }).max(1) as u64 <= self.leading && self.leading < 1 << 40
    }
}

/// A number that the call gave, or one in device memory.
#[derive(Clone, Copy)]
pub enum Scalar {
    Value(f64),
    At(u64, Element),
}

#[derive(Clone)]
pub struct Gemm {
    /// The rows of a, the columns of b, and the depth.
    pub shape: [usize; 3],
    pub batch: u64,
    /// a, b, c and d.
    pub matrices: [Matrix; 4],
    /// Factors of the product, of c, and of the result.
    pub factors: [Vec<Scalar>; 3],
    pub epilogue: Epilogue,
}

/// What only cuBLASLt has.
#[derive(Clone, Default)]
pub struct Epilogue {
    /// Factors of the product: one for each row, and one for each column.
    pub scales: [Option<Matrix>; 2],
    /// One for each row.
    pub bias: Option<Matrix>,
    pub activation: Option<fn(f64) -> f64>,
    /// Takes the largest magnitude of the result, before that is scaled.
    pub largest: Option<Matrix>,
}

/// In row-major order, with the origin of each element that is suspect or unwritten.
#[derive(Default)]
struct Values {
    numbers: Vec<f64>,
    doubts: Vec<(usize, Site)>,
}

struct Operands<'a> {
    device: &'a mut Device,
    site: Site,
    /// In the batch.
    index: u64,
}

/// A row or column of a matrix: its address, and the index and step of its elements in row-major order.
type Line = (u64, usize, usize);

impl Operands<'_> {
    /// The length of a matrix's lines, and each of them.
    fn lines(&mut self, matrix: Matrix, rows: usize, columns: usize) -> Result<(usize, Vec<Line>)> {
        let bytes = matrix.element.bytes() as u64;
        let start = match matrix.batch_stride {
            Some(stride) => matrix.start.wrapping_add((stride as u64).wrapping_mul(self.index * bytes)),
            None => {
                let pointer = matrix.start.wrapping_add(8 * self.index);
                self.device.read_run(pointer, 8, self.site, true, false)?;
                bytemuck::pod_read_unaligned(self.device.memory.bytes(pointer, 8))
            }
        };
        let (count, length, first, step) =
            if matrix.row_major { (rows, columns, columns, 1) } else { (columns, rows, 1, columns) };
        let starts = Rows::flat(start, matrix.leading * bytes, length as u64 * bytes, count as u64).starts();
        Ok((length, starts.enumerate().map(|(line, start)| (start, line * first, step)).collect()))
    }

    fn read(&mut self, matrix: Matrix, rows: usize, columns: usize) -> Result<Values> {
        let ((length, lines), bytes) = (self.lines(matrix, rows, columns)?, matrix.element.bytes());
        let mut values = Values { numbers: vec![0.0; rows * columns], doubts: Vec::new() };
        for (start, first, step) in lines {
            for (run, content) in self.device.read_run(start, (length * bytes) as u64, self.site, true, true)? {
                let origin = if let Content::Suspect(origin) = content { origin } else { self.site };
                values
                    .doubts
                    .extend((run.start / bytes..run.end.div_ceil(bytes)).map(|index| (first + index * step, origin)));
            }
            for (index, element) in self.device.memory.bytes(start, (length * bytes) as u64).chunks(bytes).enumerate() {
                values.numbers[first + index * step] = matrix.element.decode(element);
            }
        }
        Ok(values)
    }

    fn write(&mut self, matrix: Matrix, rows: usize, columns: usize, results: &[(f64, Option<Site>)]) -> Result<()> {
        let ((length, lines), bytes) = (self.lines(matrix, rows, columns)?, matrix.element.bytes());
        for (start, first, step) in lines {
            let mut doubts = Vec::new();
            for (index, element) in
                self.device.write_run(start, (length * bytes) as u64, self.site)?.chunks_mut(bytes).enumerate()
            {
                let (value, origin) = results[first + index * step];
                element.copy_from_slice(&matrix.element.encode(value).to_le_bytes()[..bytes]);
                doubts.extend(origin.map(|origin| (index * bytes..(index + 1) * bytes, Content::Suspect(origin))));
            }
            self.device.pass_on(start, doubts, self.site);
        }
        Ok(())
    }

    fn product(&mut self, factors: &[Scalar]) -> Result<f64> {
        factors.iter().try_fold(1.0, |product, factor| match *factor {
            Scalar::Value(value) => Ok(product * value),
            Scalar::At(address, element) => Ok(product * self.read(Matrix::vector(address, element), 1, 1)?.numbers[0]),
        })
    }
}

impl Gemm {
    pub fn perform(&self, device: &mut Device, site: Site) -> Result<()> {
        let ([m, n, k], [a, b, c, d]) = (self.shape, self.matrices);
        let (Epilogue { scales, bias, activation, largest }, mut top) = (self.epilogue.clone(), 0f64);
        for index in 0..if m * n == 0 { 0 } else { self.batch } {
            let mut operands = Operands { device, site, index };
            let [alpha, beta, scale] = [
                operands.product(&self.factors[0])?,
                operands.product(&self.factors[1])?,
                operands.product(&self.factors[2])?,
            ];
            // A zero factor leaves its matrices unread.
            let k = if alpha == 0.0 { 0 } else { k };
            let (mut a, mut b) = (operands.read(a, m, k)?, operands.read(b, k, n)?);
            let mut vector = |vector: Option<Matrix>, length| {
                vector.map(|vector| operands.read(vector, length, 1)).transpose().map(Option::unwrap_or_default)
            };
            let (bias, row_scales, column_scales) = (vector(bias, m)?, vector(scales[0], m)?, vector(scales[1], n)?);
            for (row, scale) in a.numbers.chunks_mut(k.max(1)).zip(&row_scales.numbers) {
                row.iter_mut().for_each(|value| *value *= scale);
            }
            b.numbers.iter_mut().zip(column_scales.numbers.iter().cycle()).for_each(|(value, scale)| *value *= scale);
            let mut sums = if beta == 0.0 {
                Values { numbers: vec![0.0; m * n], doubts: Vec::new() }
            } else {
                operands.read(c, m, n)?
            };
            let (left, right, result) = (a.numbers.as_ptr(), b.numbers.as_ptr(), sums.numbers.as_mut_ptr());
            // SAFETY: the three are dense and row-major, of these sizes.
            unsafe {
                matrixmultiply::dgemm(
                    m, k, n, alpha, left, k as isize, 1, right, n as isize, 1, beta, result, n as isize, 1,
                )
            };
            let (mut of_rows, mut of_columns) = (vec![None; m], vec![None; n]);
            a.doubts.iter().for_each(|&(at, origin)| of_rows[at / k] = Some(origin));
            bias.doubts.iter().chain(&row_scales.doubts).for_each(|&(at, origin)| of_rows[at] = Some(origin));
            b.doubts.iter().chain(&column_scales.doubts).for_each(|&(at, origin)| of_columns[at % n] = Some(origin));
            let mut results = Vec::from_iter(sums.numbers.iter().enumerate().map(|(at, sum)| {
                let biased = bias.numbers.get(at / n).map_or(*sum, |bias| sum + bias);
                let result = activation.map_or(biased, |activation| activation(biased));
                top = top.max(result.abs());
                (scale * result, of_rows[at / n].or(of_columns[at % n]))
            }));
            sums.doubts.iter().for_each(|&(at, origin)| results[at].1 = Some(origin));
            operands.write(d, m, n, &results)?;
            largest.map(|largest| operands.write(largest, 1, 1, &[(top, None)])).transpose()?;
        }
        Ok(())
    }
}
