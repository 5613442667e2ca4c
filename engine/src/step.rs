//! The rows of one forward pass.

use bytemuck::{Pod, Zeroable};
use exl3_device::Ptr;

/// A pass of up to this many rows cuts every sum as it would for one row, so a row's bits do not depend on the others.
/// That is what makes drafting lossless.
pub const ROUND_ROWS: usize = 64;

/// `Row` of `rows.cuh`.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Row {
    pub token: u32,
    pub position: u32,
    pub sequence: u32,
    pub before: u32,
    pub after: u32,
}

impl Row {
    pub const WORDS: usize = size_of::<Self>() / size_of::<u32>();

    /// Fills a pass up, after its real rows. At position 0 it reads no state, and with so many after it, leaves none.
    pub const PADDING: Self = Self { token: 0, position: 0, sequence: 0, before: 0, after: 1 << 30 };

    /// The rows for `tokens`, which continue a sequence of `start` tokens.
    pub fn run(sequence: usize, start: usize, tokens: &[u32]) -> impl Iterator<Item = Row> {
        let count = tokens.len() as u32;
        tokens.iter().zip(0..).map(move |(&token, before)| Row {
            token,
            position: start as u32 + before,
            sequence: sequence as u32,
            before,
            after: count - 1 - before,
        })
    }
}

/// All that launches depend on. Positions stay on the device, so one graph serves many steps.
#[derive(Clone, Copy)]
pub struct Step {
    pub rows: Ptr<Row>,
    pub count: usize,
    /// More than any row's position.
    pub horizon: usize,
}

impl Step {
    /// `on_device` holds a copy of `rows`.
    pub fn new(rows: &[Row], on_device: Ptr<Row>) -> Self {
        Self { rows: on_device, count: rows.len(), horizon: Self::horizon(rows) }
    }

    /// A power of two, so that it rarely changes.
    pub(crate) fn horizon(rows: &[Row]) -> usize {
        rows.iter().map(|row| row.position as usize + 1).max().unwrap_or(0).next_power_of_two()
    }
}
