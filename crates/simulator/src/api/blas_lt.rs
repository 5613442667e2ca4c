//! cuBLASLt: descriptors, and `cublasLtMatmul` with a bias, ReLU or GELU, and scales for each tensor, row or column.

use super::blas::{INVALID_VALUE, element};
use super::gemm::{Element, Epilogue, Gemm, Matrix, Scalar};
use super::{Failure, Result, Server, unsupported};
use crate::numbers::Format;
use std::collections::HashMap;

/// The attributes of a matrix's layout.
mod layout {
    pub const TYPE: u32 = 0;
    pub const ORDER: u32 = 1;
    pub const ROWS: u32 = 2;
    pub const COLUMNS: u32 = 3;
    pub const LEADING: u32 = 4;
    pub const BATCH: u32 = 5;
    pub const BATCH_STRIDE: u32 = 6;
}

/// The attributes of a product.
mod product {
    pub const COMPUTE_TYPE: u32 = 0;
    pub const SCALE_TYPE: u32 = 1;
    pub const POINTER_MODE: u32 = 2;
    pub const TRANSPOSES: [u32; 2] = [3, 4];
    pub const EPILOGUE: u32 = 7;
    pub const BIAS: u32 = 8;
    pub const BIAS_BATCH_STRIDE: u32 = 10;
    pub const SCALES: [u32; 4] = [17, 18, 19, 20];
    pub const LARGEST: u32 = 21;
    pub const SCALE_MODES: [u32; 2] = [31, 32];
    pub const BIAS_TYPE: u32 = 26;
    /// The count of multiprocessors, and fast accumulation.
    pub const HINTS: [u32; 2] = [15, 25];
}

/// The mode of a scale that has a value for each row or column of the result.
const OUTER_VECTOR: u64 = 3;
const HEURISTIC_BYTES: usize = 96;

/// A descriptor's attributes, which are taken as they are understood.
struct Attributes(HashMap<u32, Vec<u8>>);

impl Attributes {
    fn take(&mut self, attribute: u32) -> Option<u64> {
        Some(self.0.remove(&attribute)?.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)))
    }

    fn or_zero(&mut self, attribute: u32) -> u64 {
        self.take(attribute).unwrap_or(0)
    }

    /// Of f32, unless the pointer is null.
    fn vector(&mut self, attribute: u32) -> Option<Matrix> {
        self.take(attribute).filter(|&start| start != 0).map(|start| Matrix::vector(start, Element::F32))
    }

    fn finish(self, of: &str) -> Result {
        let set = self
            .0
            .iter()
            .filter(|(_, value)| value.iter().any(|&byte| byte != 0))
            .map(|(attribute, _)| attribute)
            .min();
        set.map_or(Ok(()), |attribute| unsupported(format!("cublasLtMatmul with attribute {attribute} of {of}")))
    }
}

impl Server {
    pub(super) fn blas_lt_call(&mut self, name: &str, words @ [a, b, c, d, ..]: [u64; 24]) -> Result {
        let Some(name) = name.strip_prefix("cublasLt") else { return Err(Failure::Unknown) };
        let (narrow, wide) =
            (|word: u64| (word as u32).to_le_bytes().to_vec(), |word: u64| word.to_le_bytes().to_vec());
        // A descriptor in the program's own memory is known by its address, which its size follows.
        let is_programs = name.ends_with("Init_internal");
        let given = &words[1 + usize::from(is_programs)..];
        let created = match name {
            "MatmulDescCreate" | "MatmulDescInit_internal" => {
                vec![(product::COMPUTE_TYPE, narrow(given[0])), (product::SCALE_TYPE, narrow(given[1]))]
            }
            "MatrixLayoutCreate" | "MatrixLayoutInit_internal" => vec![
                (layout::TYPE, narrow(given[0])),
                (layout::ROWS, wide(given[1])),
                (layout::COLUMNS, wide(given[2])),
                (layout::LEADING, wide(given[3])),
            ],
            "MatmulPreferenceCreate" | "MatmulPreferenceInit_internal" => Vec::new(),
            "MatmulDescDestroy" | "MatrixLayoutDestroy" | "MatmulPreferenceDestroy" => {
                self.blas.descriptors.remove(&a);
                return Ok(());
            }
            "MatmulDescSetAttribute" | "MatrixLayoutSetAttribute" | "MatmulPreferenceSetAttribute" => {
                let descriptor = self.blas.descriptors.get_mut(&a).filter(|_| c != 0 && d <= 8).ok_or(INVALID_VALUE)?;
                descriptor.insert(b as u32, self.program.read_bytes(c, d as usize));
                return Ok(());
            }
            // One algorithm, which needs no workspace.
            "MatmulAlgoGetHeuristic" => {
                return self.give(words[8], [0u8; HEURISTIC_BYTES]).and_then(|()| self.give(words[9], 1));
            }
            "GetVersion" => {
                self.value = Some(10_000 * self.call.version);
                return Ok(());
            }
            "Matmul" => return self.matmul(words),
            _ => return Err(Failure::Unknown),
        };
        let handle = if is_programs { a } else { self.new_handle() };
        self.blas.descriptors.insert(handle, created.into_iter().collect());
        if is_programs { Ok(()) } else { self.give(a, handle) }
    }

    fn attributes_of(&self, descriptor: u64) -> Result<Attributes> {
        self.blas.descriptors.get(&descriptor).cloned().map(Attributes).ok_or(INVALID_VALUE)
    }

    /// Gives the matrix, its rows and columns, and its batch.
    fn laid_out(&self, start: u64, descriptor: u64, transposed: bool) -> Result<(Matrix, [usize; 2], u64)> {
        let mut attributes = self.attributes_of(descriptor)?;
        let (element, order) = (element(attributes.or_zero(layout::TYPE))?, attributes.or_zero(layout::ORDER));
        if order > 1 {
            return unsupported("cublasLtMatmul with a tiled layout");
        }
        let [rows, columns, leading, stride] =
            [layout::ROWS, layout::COLUMNS, layout::LEADING, layout::BATCH_STRIDE].map(|key| attributes.or_zero(key));
        let matrix = Matrix {
            start,
            element,
            row_major: (order == 1) != transposed,
            leading,
            batch_stride: Some(stride as i64),
        };
        let (size, batch) =
            (if transposed { [columns, rows] } else { [rows, columns] }, attributes.take(layout::BATCH).unwrap_or(1));
        attributes.finish("a matrix layout").map(|()| (matrix, size.map(|count| count as usize), batch))
    }

    fn matmul(&mut self, words: [u64; 24]) -> Result {
        let [_, descriptor, alpha, a, a_layout, b, b_layout, beta, c, c_layout, d, d_layout, _, _, _, stream, ..] =
            words;
        let mut attributes = self.attributes_of(descriptor)?;
        let [transpose_a, transpose_b] = product::TRANSPOSES.map(|key| attributes.or_zero(key) != 0);
        let ((a, [m, k], _), (b, [depth, n], _)) =
            (self.laid_out(a, a_layout, transpose_a)?, self.laid_out(b, b_layout, transpose_b)?);
        let ((c, ..), (d, size, batch)) = (
            self.laid_out(c, if c_layout == 0 { d_layout } else { c_layout }, false)?,
            self.laid_out(d, d_layout, false)?,
        );
        if depth != k || size != [m, n] {
            return Err(INVALID_VALUE);
        }
        let (scalars, mode) =
            (element(attributes.or_zero(product::SCALE_TYPE))?, attributes.or_zero(product::POINTER_MODE));
        let epilogue = attributes.take(product::EPILOGUE).unwrap_or(1);
        let activation: fn(f64) -> f64 = match (epilogue & !4, mode) {
            (0 | 1, 0 | 1) => |sum| sum,
            (2, 0 | 1) => |sum| sum.max(0.0),
            (32, 0 | 1) => {
                |x| 0.5 * x * (1.0 + (std::f64::consts::FRAC_2_PI.sqrt() * (x + 0.044715 * x * x * x)).tanh())
            }
            _ => return unsupported(format!("cublasLtMatmul with epilogue {epilogue} and pointer mode {mode}")),
        };
        let bias_element = match attributes.take(product::BIAS_TYPE).filter(|&number| number as i32 >= 0) {
            Some(number) => element(number)?,
            None if d.element == Element::I8 => scalars,
            None if a.element.bytes() == 1
                && d.element != Element::Float(Format::F16)
                && c.element != Element::Float(Format::F16) =>
            {
                Element::Float(Format::BF16)
            }
            None => c.element,
        };
        let bias = Matrix::vector(attributes.or_zero(product::BIAS), bias_element);
        let bias = Matrix { batch_stride: Some(attributes.or_zero(product::BIAS_BATCH_STRIDE) as i64), ..bias };
        let mut factors =
            [vec![self.scalar(alpha, scalars, mode == 1)], vec![self.scalar(beta, scalars, mode == 1)], Vec::new()];
        let mut scales = [None; 2];
        for ((scale, key), mode) in scales.iter_mut().zip(product::SCALES).zip(product::SCALE_MODES) {
            match attributes.or_zero(mode) {
                0 => {}
                OUTER_VECTOR => *scale = attributes.vector(key),
                mode => return unsupported(format!("cublasLtMatmul with scales of mode {mode}")),
            }
        }
        let largest = attributes.vector(product::LARGEST);
        for (key, scaled) in product::SCALES.into_iter().zip([0, 0, 1, 2]) {
            factors[scaled].extend(
                attributes.take(key).filter(|&address| address != 0).map(|address| Scalar::At(address, Element::F32)),
            );
        }
        product::HINTS.into_iter().chain([product::COMPUTE_TYPE]).for_each(|key| _ = attributes.take(key));
        attributes.finish("its descriptor")?;
        let epilogue =
            Epilogue { scales, bias: (epilogue & 4 != 0).then_some(bias), activation: Some(activation), largest };
        self.multiply(stream, Gemm { shape: [m, n, k], batch, matrices: [a, b, c, d], factors, epilogue })
    }
}
