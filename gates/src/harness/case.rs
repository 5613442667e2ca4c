//! Gates and their cases, as data.

use std::path::PathBuf;

use exl3_device::{Kernel, Kind, Source};
use exl3_engine::limits::Limit;

use super::{Exam, Result};
use crate::problem::{Generator, Problem};

#[derive(Clone, Copy)]
pub struct Gate {
    pub name: &'static str,
    pub about: &'static str,
    /// The `.cu` files that it runs.
    pub files: &'static [&'static str],
    /// What its cases must launch between them, as patterns like those of [`Case::launching`].
    pub launches: fn(&Source) -> Vec<String>,
    /// Whether it runs a whole model, and not one operation.
    pub whole_model: bool,
    /// Whether the cpu device looks for races, overruns and unwritten memory: too slow for a whole model.
    pub checks: bool,
    /// Cheapest first. Listing them must be cheap too, since a mutant's run stops at the first red.
    pub cases: fn(&Setup) -> Result<Vec<Case>>,
}

/// What the user chose for a run.
#[derive(Clone, Debug, Default)]
pub struct Setup {
    pub seed: u64,
    /// Real weights to take in place of the embedded ones.
    pub checkpoint: Option<PathBuf>,
    /// Adds the cases at V4-Flash's shapes, which need a GPU.
    pub full_size: bool,
    /// A folder in which runs with the same setup share the oracle's results.
    pub oracle_cache: Option<PathBuf>,
    /// A folder in which a red case saves its inputs and outputs.
    pub save_red: Option<PathBuf>,
}

type Body = dyn Fn(&mut Exam) -> Result<()>;
type Pose = dyn Fn(&mut Generator) -> Result<Vec<Box<dyn Problem>>>;

pub struct Case {
    pub name: String,
    pub(super) body: Box<Body>,
    pub(crate) pose: Option<Box<Pose>>,
    pub(super) launches: Vec<String>,
    pub(super) kernels: Vec<Kernel>,
    pub(super) only_on: Option<Kind>,
    limits: Vec<Limit>,
}

impl Case {
    /// The name is unique in its gate, and seeds the case.
    pub fn new(name: impl Into<String>, body: impl Fn(&mut Exam) -> Result<()> + 'static) -> Self {
        let (name, body) = (name.into(), Box::new(body));
        Self { name, body, pose: None, launches: Vec::new(), kernels: Vec::new(), only_on: None, limits: Vec::new() }
    }

    /// A case whose problems the engine and any other subject both take.
    pub(crate) fn of_problems<P: Problem + 'static>(
        name: &str,
        draw: impl Fn(&mut Generator) -> Vec<P> + Clone + 'static,
        examine: impl Fn(&mut Exam, &[P]) -> Result<()> + 'static,
    ) -> Self {
        let posed = draw.clone();
        Self::new(name, move |exam| examine(exam, &draw(&mut exam.generator()))).posing(move |it| Ok(posed(it)))
    }

    /// A case at some of the engine's limits, which `build` is given. Other subjects have other limits, and do not get it.
    pub(crate) fn at_limits<const N: usize>(limits: [Limit; N], build: impl FnOnce(&str, [usize; N]) -> Self) -> Self {
        let name = format!("most-{}", limits.map(|limit| limit.name.replace('_', "-")).join("-and-"));
        Self { limits: limits.into(), pose: None, ..build(&name, limits.map(|limit| limit.most)) }
    }

    /// Keeps from other subjects a case that is about the engine's own arms or its f32 range.
    pub(crate) fn engine_only(self) -> Self {
        Self { pose: None, ..self }
    }

    /// The limits that it tests on every machine.
    pub fn limits(&self) -> &[Limit] {
        if self.only_on == Some(Kind::Cuda) { &[] } else { &self.limits }
    }

    /// Opens the case to other subjects than the engine. `draw` gives the problems that the case's body runs.
    pub(crate) fn posing<P: Problem + 'static>(
        self,
        draw: impl Fn(&mut Generator) -> Result<Vec<P>> + 'static,
    ) -> Self {
        let boxed = |problem: P| Box::new(problem) as Box<dyn Problem>;
        Self { pose: Some(Box::new(move |generator| Ok(draw(generator)?.into_iter().map(boxed).collect()))), ..self }
    }

    /// Makes the case red unless it launches these. Each is a function's name, or an instantiation in which `*` stands
    /// for any text.
    pub fn launching<S: Into<String>>(mut self, patterns: impl IntoIterator<Item = S>) -> Self {
        self.launches.extend(patterns.into_iter().map(Into::into));
        self
    }

    /// As [`Self::launching`]. Whole names also let the kernels be compiled ahead, in parallel.
    pub fn launching_exactly(mut self, kernels: Vec<Kernel>) -> Self {
        self.launches.extend(kernels.iter().map(|kernel| kernel.name.clone()));
        self.kernels.extend(kernels);
        self
    }

    pub fn required_launches(&self) -> &[String] {
        &self.launches
    }

    /// Leaves the case out on the cpu device.
    pub fn gpu_only(self) -> Self {
        Self { only_on: Some(Kind::Cuda), ..self }
    }

    pub fn cpu_only(self) -> Self {
        Self { only_on: Some(Kind::Cpu), ..self }
    }
}

pub(super) fn matches(pattern: &str, kernel: &Kernel) -> bool {
    fn glob(pattern: &str, text: &str) -> bool {
        let Some((head, tail)) = pattern.split_once('*') else { return pattern == text };
        let Some(rest) = text.strip_prefix(head) else { return false };
        (0..=rest.len()).filter_map(|skipped| rest.get(skipped..)).any(|rest| glob(tail, rest))
    }
    pattern == kernel.function() || glob(pattern, &kernel.name)
}
