//! Runs steps. A shape of step that recurs, as decoding does, is captured as a graph and replayed.

use exl3_device::{Buffer, Device, Graph};

use crate::Result;
use crate::context::{Context, Scratch, Tuning, View};
use crate::model::Model;
use crate::observer::Observer;
use crate::ops::sample::{Draw, sample};
use crate::step::{Row, Step};

/// Longer steps keep the card busy without a graph.
const GRAPH_ROWS: usize = 64;
const KEPT_GRAPHS: usize = 4;

/// One step's rows, and which of them predict a token.
#[derive(Default)]
pub struct Batch {
    pub rows: Vec<Row>,
    pub wanted: Vec<u32>,
    pub draws: Vec<Draw>,
}

pub struct Outputs {
    pub logits: Scratch<f32>,
    pub tokens: Scratch<u32>,
}

/// Rows, wanted rows and horizon: steps that agree in these make the same launches.
type Key = (usize, usize, usize);

/// The memory of one shape of step, and its graph once the shape has recurred.
struct Slot {
    key: Key,
    graph: Option<Graph>,
    outputs: Option<Outputs>,
    has_run: bool,
    /// The batch, as one upload.
    inputs: Buffer<u32>,
    context: Context,
}

pub struct Stepper {
    device: Device,
    pub tuning: Tuning,
    pub observer: Option<Observer>,
    pub uses_graphs: bool,
    /// The most recently used is last.
    slots: Vec<Slot>,
}

impl Slot {
    fn launch(&self, model: &Model, tables: View<u32>) -> Result<Option<Outputs>> {
        let (count, wanted_count, horizon) = self.key;
        let step = Step { rows: self.inputs.ptr().cast(), count, horizon };
        let wanted = self.inputs.ptr().add(count * Row::WORDS);
        let Some(logits) = model.forward(&self.context, &step, tables, (wanted, wanted_count))? else {
            return Ok(None);
        };
        let tokens = sample(&self.context, logits.view(), wanted_count, wanted.add(wanted_count).cast())?;
        Ok(Some(Outputs { logits, tokens }))
    }
}

impl Stepper {
    pub fn new(device: &Device) -> Self {
        Self {
            device: device.clone(),
            tuning: Tuning::for_device(device),
            observer: None,
            uses_graphs: true,
            slots: Vec::new(),
        }
    }

    /// Drops every graph and all scratch memory, so that new settings take effect.
    pub fn reset(&mut self) {
        self.slots.clear();
    }

    /// The outputs stay valid until the next step.
    pub fn run(&mut self, model: &Model, tables: View<u32>, batch: &Batch) -> Result<Option<&Outputs>> {
        let words = [bytemuck::cast_slice(&batch.rows), &batch.wanted[..], bytemuck::cast_slice(&batch.draws)].concat();
        let key = (batch.rows.len(), batch.wanted.len(), Step::horizon(&batch.rows));
        let may_capture = self.uses_graphs && self.observer.is_none() && batch.rows.len() <= GRAPH_ROWS;
        let slot = self.slot(key, words.len())?;
        slot.inputs.write(0, &words)?;
        slot.context.show_rows(&batch.rows);

        if slot.graph.is_none() {
            slot.outputs = None;
            if may_capture && slot.has_run {
                let mut outputs = None;
                let graph = slot.context.device.capture(|| slot.launch(model, tables).map(|made| outputs = made))?;
                (slot.outputs, slot.graph) = (outputs, Some(graph));
            } else {
                if !slot.has_run {
                    slot.context.rehearse(|| slot.launch(model, tables).map(drop))?;
                }
                slot.outputs = slot.launch(model, tables)?;
                slot.has_run = true;
            }
        }
        if let Some(graph) = &slot.graph {
            graph.replay()?;
        }
        Ok(slot.outputs.as_ref())
    }

    fn slot(&mut self, key: Key, input_words: usize) -> Result<&mut Slot> {
        let found = self.slots.iter().position(|slot| slot.key == key).map(|index| self.slots.remove(index));
        // A prefill's scratch memory is large, so it goes as soon as another shape runs.
        self.slots.retain(|slot| slot.key.0 <= GRAPH_ROWS);
        self.slots.drain(..self.slots.len().saturating_sub(KEPT_GRAPHS - 1));
        let slot = match found {
            Some(slot) => slot,
            None => {
                let mut context = Context::new(&self.device)?.observed_by(self.observer.clone());
                context.tuning = self.tuning;
                Slot {
                    key,
                    graph: None,
                    outputs: None,
                    has_run: false,
                    inputs: self.device.alloc(input_words)?,
                    context,
                }
            }
        };
        self.slots.push(slot);
        Ok(self.slots.last_mut().expect("a slot was just pushed"))
    }
}
