//! Groups a checkpoint's tensors into layers and checks them.
//!
//! Each step notes its problems and returns `None`. Callers take all their parts before they unwrap any, so that one
//! pass finds every problem.

mod drafter;
mod experts;
mod linear;
mod model;
mod values;

use self::values::Values;
use crate::error::MAX_PROBLEMS;
use crate::{Checkpoint, Dtype, Error, Problem, Result, Tensor};

pub(crate) struct Loader<'a> {
    checkpoint: &'a Checkpoint,
    pub problems: Vec<Problem>,
    /// Every tensor taken, with what the second pass is to demand of it.
    pub taken: Vec<(&'a Tensor, Values)>,
}

impl<'a> Loader<'a> {
    pub fn new(checkpoint: &'a Checkpoint) -> Self {
        Self { checkpoint, problems: Vec::new(), taken: Vec::new() }
    }

    /// Runs `assemble` on the headers, then maps the files and checks the values of what it took.
    pub fn load<T>(checkpoint: &'a Checkpoint, assemble: impl FnOnce(&mut Self) -> Option<T>) -> Result<T> {
        let mut loader = Self::new(checkpoint);
        let assembled = assemble(&mut loader);
        for (tensor, values) in std::mem::take(&mut loader.taken) {
            if let Err(problem) = tensor.map() {
                loader.problems.push(problem);
                break;
            }
            if let Some(cause) = values.fault(tensor) {
                loader.refuse::<()>(tensor, cause);
            }
        }
        assembled.filter(|_| loader.problems.is_empty()).ok_or(Error { problems: loader.problems })
    }

    fn get(&self, name: &str) -> Option<&'a Tensor> {
        self.checkpoint.tensors.get(name)
    }

    fn part(&self, layer: &str, suffix: &str) -> Option<&'a Tensor> {
        self.get(&[layer, ".", suffix].concat())
    }

    fn refuse<T>(&mut self, tensor: &Tensor, cause: impl std::fmt::Display) -> Option<T> {
        if self.problems.len() < MAX_PROBLEMS {
            self.problems.push(tensor.problem(cause));
        }
        None
    }

    fn missing<T>(&mut self, name: &str, cause: &str) -> Option<T> {
        if self.problems.len() < MAX_PROBLEMS {
            self.problems.extend(self.checkpoint.missing(name, cause));
        }
        None
    }

    fn require(&mut self, name: &str) -> Option<&'a Tensor> {
        self.get(name).or_else(|| self.missing(name, "is missing"))
    }

    /// Takes a tensor that has one of `dtypes` and one of `shapes`.
    fn take(&mut self, tensor: &'a Tensor, dtypes: &[Dtype], shapes: &[&[usize]], values: Values) -> Option<Tensor> {
        if !dtypes.contains(&tensor.dtype()) {
            let expected: Vec<String> = dtypes.iter().map(Dtype::to_string).collect();
            return self.refuse(tensor, format!("has type {}, expected {}", tensor.dtype(), expected.join(" or ")));
        }
        if !shapes.contains(&tensor.shape()) {
            return self.refuse(tensor, format!("has shape {:?}, expected {:?}", tensor.shape(), shapes[0]));
        }
        self.taken.push((tensor, values));
        Some(tensor.clone())
    }

    /// A small float tensor.
    fn floats(&mut self, name: &str, shape: &[usize]) -> Option<Tensor> {
        let tensor = self.require(name)?;
        self.take(tensor, &Dtype::FLOATS, &[shape], Values::NotNan)
    }

    /// Assembles `count` things, going on after a failure while there is room for its problems.
    fn each<T>(&mut self, count: usize, mut assemble: impl FnMut(&mut Self, usize) -> Option<T>) -> Option<Vec<T>> {
        let mut all = Vec::new();
        for i in 0..count {
            if self.problems.len() >= MAX_PROBLEMS {
                return None;
            }
            all.extend(assemble(self, i));
        }
        (all.len() == count).then_some(all)
    }

    /// `Some(None)` for a part that the model rightly lacks.
    fn when<T>(&mut self, present: bool, assemble: impl FnOnce(&mut Self) -> Option<T>) -> Option<Option<T>> {
        if present { assemble(self).map(Some) } else { Some(None) }
    }
}
