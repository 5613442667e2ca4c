//! cuBLAS: its handles, and its products of real matrices.

use super::gemm::{Element, Gemm, Matrix, Scalar};
use super::work::{Rows, Work};
use super::{Failure, Result, Server, unsupported};
use crate::numbers::Format;
use std::collections::HashMap;

const NOT_INITIALIZED: Failure = Failure::Code(1);
pub const INVALID_VALUE: Failure = Failure::Code(7);
const EXECUTION_FAILED: Failure = Failure::Code(13);

#[derive(Default)]
pub struct Blas {
    handles: HashMap<u64, Handle>,
    /// cuBLASLt's descriptors, as their attributes.
    pub descriptors: HashMap<u64, HashMap<u32, Vec<u8>>>,
}

#[derive(Clone, Copy, Default)]
struct Handle {
    stream: u64,
    /// 1 if alpha and beta lie in device memory.
    pointer_mode: u32,
    math_mode: u32,
}

impl Server {
    pub(super) fn blas_call(&mut self, name: &str, words @ [a, b, c, d, e, f, g, ..]: [u64; 24]) -> Result {
        let Some(name) = name.strip_prefix("cublas") else { return Err(Failure::Unknown) };
        let count = |word: u64| u64::from(word as u32);
        match name {
            "Create" | "LtCreate" => {
                let handle = self.new_handle();
                self.blas.handles.insert(handle, Handle::default());
                self.give(a, handle)
            }
            "Destroy" | "LtDestroy" => {
                self.blas.handles.remove(&a).ok_or(NOT_INITIALIZED)?;
                // It waits for the device, and does not care whether that has failed.
                let _ = self.wait_for_device();
                Ok(())
            }
            "SetStream" => self.handle(a).map(|handle| handle.stream = b),
            "SetPointerMode" => self.handle(a).map(|handle| handle.pointer_mode = b as u32),
            "SetMathMode" => self.handle(a).map(|handle| handle.math_mode = b as u32),
            "GetStream" => self.handle(a).map(|handle| handle.stream).and_then(|stream| self.give(b, stream)),
            "GetPointerMode" => self.handle(a).map(|handle| handle.pointer_mode).and_then(|mode| self.give(b, mode)),
            "GetMathMode" => self.handle(a).map(|handle| handle.math_mode).and_then(|mode| self.give(b, mode)),
            "SetWorkspace" | "SetAtomicsMode" | "SetSmCountTarget" => self.handle(a).map(drop),
            "GetVersion" => self.give(b, 10_000 * self.call.version as u32),
            "GetStatusName" | "GetStatusString" | "LtGetStatusName" | "LtGetStatusString" => {
                let status = match a as u32 {
                    0 => "SUCCESS",
                    1 => "NOT_INITIALIZED",
                    7 => "INVALID_VALUE",
                    _ => "EXECUTION_FAILED",
                };
                self.value = Some(self.lasting_text(&format!("CUBLAS_STATUS_{status}")));
                Ok(())
            }
            "SetVector" | "GetVector" => {
                let rows = |start, step| Rows::flat(start, count(step) * count(b), count(b), count(a));
                self.copy([rows(e, f), rows(c, d)], 4).and_then(|copy| self.submit_and_wait(0, copy))
            }
            "SetMatrix" | "GetMatrix" => {
                let rows = |start, leading| Rows::flat(start, count(leading) * count(c), count(a) * count(c), count(b));
                self.copy([rows(f, g), rows(d, e)], 4).and_then(|copy| self.submit_and_wait(0, copy))
            }
            "Sgemv" => self.matrix_times_vector(Element::F32, words),
            "Dgemv" => self.matrix_times_vector(Element::Float(Format::F64), words),
            "SgemmGroupedBatched" => self.grouped_product(Some(Element::F32), words),
            "DgemmGroupedBatched" => self.grouped_product(Some(Element::Float(Format::F64)), words),
            "GemmGroupedBatchedEx" => self.grouped_product(None, words),
            _ => self.product_call(name, words),
        }
    }

    fn handle(&mut self, handle: u64) -> Result<&mut Handle> {
        self.blas.handles.get_mut(&handle).ok_or(NOT_INITIALIZED)
    }

    /// The forms differ only in which arguments follow each matrix.
    fn product_call(&mut self, name: &str, words: [u64; 24]) -> Result {
        let (name, wide) = name.strip_suffix("_64").map_or((name, false), |name| (name.trim_end_matches("_v2"), true));
        let (name, typed) = name.strip_suffix("Ex").map_or((name, false), |name| (name, true));
        let (format, form) = match name.split_once("emm").ok_or(Failure::Unknown)? {
            ("Sg", form) => (Some(Format::F32), form),
            ("Dg", form) => (Some(Format::F64), form),
            ("Hg", form) => (Some(Format::F16), form),
            ("G", form) => (None, form),
            _ => return Err(Failure::Unknown),
        };
        if !matches!(form, "" | "Batched" | "StridedBatched") {
            return Err(Failure::Unknown);
        }
        let [handle, transpose_a, transpose_b, m, n, k, alpha, rest @ ..] = words;
        let (Handle { stream, pointer_mode, .. }, mut rest) = (*self.handle(handle)?, rest.into_iter());
        let size = |word: u64| {
            usize::try_from(if wide { word as i64 } else { (word as i32).into() }).map_err(|_| INVALID_VALUE)
        };
        let matrix = |rest: &mut dyn Iterator<Item = u64>, transpose: u64| {
            let mut next = || rest.next().unwrap_or(0);
            let (start, element) =
                (next(), if typed { element(next())? } else { Element::Float(format.ok_or(Failure::Unknown)?) });
            let (leading, batch_stride) = (
                size(next())? as u64,
                if form == "StridedBatched" { Some(next() as i64) } else { form.is_empty().then_some(0) },
            );
            Ok(Matrix { start, element, row_major: transpose as u32 != 0, leading, batch_stride })
        };
        let (a, b, beta) = (matrix(&mut rest, transpose_a)?, matrix(&mut rest, transpose_b)?, rest.next().unwrap_or(0));
        let c = matrix(&mut rest, 0)?;
        let batch = if form.is_empty() { 1 } else { size(rest.next().unwrap_or(0))? as u64 };
        let scalars =
            format.map_or_else(|| scalar_type(rest.next().unwrap_or(0)), |format| Ok(Element::Float(format)))?;
        let factors = [
            vec![self.scalar(alpha, scalars, pointer_mode == 1)],
            vec![self.scalar(beta, scalars, pointer_mode == 1)],
            Vec::new(),
        ];
        let shape = [size(m)?, size(n)?, size(k)?];
        self.multiply(stream, Gemm { shape, batch, matrices: [a, b, c, c], factors, epilogue: Default::default() })
    }

    /// Each group is a batch of one shape. With no `element`, each matrix's type follows it among the arguments.
    fn grouped_product(&mut self, element: Option<Element>, words: [u64; 24]) -> Result {
        let [handle, transposes_a, transposes_b, m, n, k, alphas, rest @ ..] = words;
        let (Handle { stream, pointer_mode, .. }, mut rest) = (*self.handle(handle)?, rest.into_iter());
        let mut next = || rest.next().unwrap_or(0);
        let operand = |next: &mut dyn FnMut() -> u64| -> Result<_> {
            Ok((next(), element.map_or_else(|| self::element(next()), Ok)?, next()))
        };
        let (a, b, betas, c) = (operand(&mut next)?, operand(&mut next)?, next(), operand(&mut next)?);
        let (groups, batches, scalars) = (next() as i32, next(), element.map_or_else(|| scalar_type(next()), Ok)?);
        let mut done = 0;
        for group in 0..u64::try_from(groups).map_err(|_| INVALID_VALUE)? {
            let mut of_group =
                |list: u64| u64::try_from(self.program.read::<i32>(list + 4 * group)).map_err(|_| INVALID_VALUE);
            let (shape, batch) =
                ([of_group(m)?, of_group(n)?, of_group(k)?].map(|size| size as usize), of_group(batches)?);
            let transposed = [of_group(transposes_a)? != 0, of_group(transposes_b)? != 0];
            let mut matrix = |(pointers, element, leading): (u64, Element, u64), row_major| -> Result<_> {
                Ok(Matrix {
                    start: pointers + 8 * done,
                    element,
                    row_major,
                    leading: of_group(leading)?,
                    batch_stride: None,
                })
            };
            let matrices = [matrix(a, transposed[0])?, matrix(b, transposed[1])?, matrix(c, false)?, matrix(c, false)?];
            let [alpha, beta] = [alphas, betas]
                .map(|list| vec![self.scalar(list + group * scalars.bytes() as u64, scalars, pointer_mode == 1)]);
            let factors = [alpha, beta, Vec::new()];
            self.multiply(stream, Gemm { shape, batch, matrices, factors, epilogue: Default::default() })?;
            done += batch;
        }
        Ok(())
    }

    fn matrix_times_vector(&mut self, element: Element, words: [u64; 24]) -> Result {
        let [handle, transpose, m, n, alpha, a, leading, x, x_step, beta, y, y_step, ..] = words;
        let Handle { stream, pointer_mode, .. } = *self.handle(handle)?;
        let [m, n, leading, x_step, y_step] = [m, n, leading, x_step, y_step].map(|word| usize::try_from(word as i32));
        let (Ok(m), Ok(n), Ok(leading)) = (m, n, leading) else { return Err(INVALID_VALUE) };
        let (Ok(x_step), Ok(y_step)) = (x_step, y_step) else {
            return unsupported("a cuBLAS vector that runs backwards");
        };
        let matrix = |start, row_major, leading: usize| Matrix {
            start,
            element,
            row_major,
            leading: leading as u64,
            batch_stride: Some(0),
        };
        let (a, x, y) = (matrix(a, transpose as u32 != 0, leading), matrix(x, true, x_step), matrix(y, true, y_step));
        let [alpha, beta] = [alpha, beta].map(|factor| vec![self.scalar(factor, element, pointer_mode == 1)]);
        let (shape, factors) = (if a.row_major { [n, 1, m] } else { [m, 1, n] }, [alpha, beta, Vec::new()]);
        self.multiply(stream, Gemm { shape, batch: 1, matrices: [a, x, y, y], factors, epilogue: Default::default() })
    }

    pub(super) fn scalar(&mut self, address: u64, element: Element, on_device: bool) -> Scalar {
        if on_device {
            Scalar::At(address, element)
        } else {
            Scalar::Value(element.decode(&self.program.read_bytes(address, element.bytes())))
        }
    }

    pub(super) fn multiply(&mut self, stream: u64, gemm: Gemm) -> Result {
        let ([m, n, k], [a, b, _, d]) = (gemm.shape, gemm.matrices);
        if !(a.fits(m, k) && b.fits(k, n) && d.fits(m, n)) {
            return Err(INVALID_VALUE);
        } else if self.lasting_error.is_some() {
            return Err(EXECUTION_FAILED);
        } else if self.device.reaches_host_memory
            && [a, b, d].iter().any(|matrix| matrix.start != 0 && !self.device.memory.contains(matrix.start))
        {
            return unsupported(format!("{} on the host's ordinary memory", self.call.name));
        }
        self.submit(stream, Work::Gemm(Box::new(gemm)))
            .map_err(|failure| if let Failure::Code(_) = failure { EXECUTION_FAILED } else { failure })
    }
}

pub fn element(number: u64) -> Result<Element> {
    Element::numbered(number)
        .map_or_else(|| unsupported(format!("a cuBLAS product of data type {}", number as u32)), Ok)
}

/// The type of alpha and beta, from a `cublasComputeType_t`.
fn scalar_type(compute: u64) -> Result<Element> {
    Ok(match compute as u32 {
        64 | 65 => Element::Float(Format::F16),
        68 | 69 | 74..=78 => Element::F32,
        70 | 71 => Element::Float(Format::F64),
        72 | 73 => Element::I32,
        // C programs may still give a data type.
        _ => element(compute)?,
    })
}
