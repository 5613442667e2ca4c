//! Runs passes in one arena. A short pass whose shape recurs, as in decoding, is captured as a graph and replayed.

use exl3_device::{Buffer, Device, Graph, Ptr};

use crate::Result;
use crate::context::{Context, Kept};

/// Longer passes keep the card busy without a graph.
pub const GRAPH_ROWS: usize = 64;
const KEPT_PASSES: usize = 64;

/// Passes that agree in these make the same launches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pass {
    pub name: &'static str,
    pub rows: usize,
    pub wanted: usize,
    pub horizon: usize,
}

/// A pass that has run, with its graph once it has recurred.
struct Known {
    pass: Pass,
    graph: Option<Graph>,
    outputs: Vec<Kept>,
}

pub struct Stepper {
    /// The most recently used is last.
    known: Vec<Known>,
    pub(crate) context: Context,
    pub(crate) uses_graphs: bool,
    /// Whether the last pass neither compiled nor was captured, so that its time is typical.
    pub(crate) was_steady: bool,
    inputs: Buffer<u32>,
}

impl Stepper {
    pub fn new(device: &Device) -> Result<Self> {
        let (context, inputs) = (Context::new(device)?, device.alloc(1)?);
        Ok(Self { known: Vec::new(), context, uses_graphs: true, was_steady: false, inputs })
    }

    /// Drops every graph, so that new settings take effect.
    pub(crate) fn forget_passes(&mut self) {
        self.known.clear();
    }

    /// Compiles a pass's kernels, and makes room for its `words` of input and its scratch memory. Nothing runs.
    pub fn prepare(&mut self, words: usize, launch: impl Fn(&Context, Ptr<u32>) -> Result<Vec<Kept>>) -> Result<()> {
        if words > self.inputs.len() {
            self.forget_passes();
            self.inputs = self.context.device.alloc(words.next_power_of_two())?;
        }
        let needed = self.context.measure(|| launch(&self.context, self.inputs.ptr()).map(drop))?;
        if needed > self.context.arena_bytes() {
            self.forget_passes();
            self.context.reserve(needed)?;
        }
        Ok(())
    }

    /// Uploads `words`, and makes the launches of `launch`, which is given their address. What that keeps can be read
    /// until the next pass.
    pub fn run(
        &mut self,
        pass: Pass,
        words: &[u32],
        launch: impl Fn(&Context, Ptr<u32>) -> Result<Vec<Kept>>,
    ) -> Result<&[Kept]> {
        let found = self.known.iter().position(|known| known.pass == pass).map(|index| self.known.remove(index));
        let has_run = found.is_some();
        if !has_run {
            self.prepare(words.len(), &launch)?;
        }
        let mut known = found.unwrap_or(Known { pass, graph: None, outputs: Vec::new() });
        self.inputs.write(0, words)?;

        let may_capture = self.uses_graphs && self.context.observer.is_none() && pass.rows <= GRAPH_ROWS;
        self.was_steady = known.graph.is_some() || has_run && !may_capture;
        if known.graph.is_none() {
            let mut work = || launch(&self.context, self.inputs.ptr()).map(|outputs| known.outputs = outputs);
            if may_capture && has_run {
                known.graph = Some(self.context.device.capture(work)?);
            } else {
                work()?;
            }
        }
        known.graph.as_ref().map_or(Ok(()), Graph::replay)?;

        self.known.drain(..self.known.len().saturating_sub(KEPT_PASSES - 1));
        self.known.push(known);
        Ok(&self.known[self.known.len() - 1].outputs)
    }
}
