//! How a product is cut into GEMM blocks.

use exl3_device::Kernel;

use crate::context::{ARRIVAL_COUNTERS, Shape, Tuning};
use crate::matrix::GROUP;

const THREADS: usize = 128;
const ROW_PADDING: usize = 8;
const PRODUCT_PITCH: usize = GROUP + 4;
/// Rows times groups that a resident input may hold: 32 KiB.
const RESIDENT_CAPACITY: usize = 128;

/// An `Input` of `gemm_input.cuh`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tile {
    /// At most this many rows, which the block transforms itself.
    Resident(usize),
    /// This many rows, transformed beforehand.
    Streamed(usize),
}

impl Tile {
    /// Beyond this, transforming each row again in every block costs more than a launch.
    pub const RESIDENT_ROWS: usize = 4;
    pub const LARGEST: Self = Self::Streamed(128);
    pub const STREAMED_ROWS: [usize; 4] = [8, 16, 64, 128];

    /// The smallest streamed tile that holds `rows`, or the largest.
    pub fn streamed(rows: usize) -> Self {
        Self::STREAMED_ROWS.into_iter().find(|&tile| tile >= rows).map_or(Self::LARGEST, Self::Streamed)
    }

    pub fn rows(self) -> usize {
        match self {
            Self::Resident(rows) | Self::Streamed(rows) => rows,
        }
    }

    pub fn kernel(self, file: &'static str, function: &str, formats: &str) -> Kernel {
        let input = match self {
            Self::Resident(_) => "ResidentInput".into(),
            Self::Streamed(rows) => format!("StreamedInput<{rows}>"),
        };
        Kernel::new(file, format!("{function}<{input}, {formats}>"))
    }

    /// The split-K factor of every pass of up to `ROUND_ROWS` rows, whatever its tile. One row makes `tiles` blocks of each.
    pub fn round_split_k(tiles: usize, groups: usize, tuning: &Tuning) -> usize {
        Self::Resident(Self::RESIDENT_ROWS).split_k(tiles, groups, tuning)
    }

    /// Into how many shares to cut `groups`, so that `tiles` blocks of each fill the card evenly.
    pub fn split_k(self, tiles: usize, groups: usize, tuning: &Tuning) -> usize {
        // In units of one block's time for one group. A multiprocessor is no quicker with fewer blocks than fill it.
        let (filling, start_up, per_split) =
            if self.rows() <= 16 { (2.5, 0.5, 0.01 * self.rows().max(4) as f64) } else { (1.5, 2.0, 0.5) };
        let cost = |splits: &usize| {
            let queued = (tiles * splits).div_ceil(tuning.multiprocessors) as f64;
            queued.max(filling) * (groups.div_ceil(*splits) as f64 + start_up) + per_split * (splits - 1) as f64
        };
        let fewest = match self {
            Self::Resident(rows) => groups.div_ceil(RESIDENT_CAPACITY / rows),
            Self::Streamed(_) => 1,
        };
        let most = if tiles > ARRIVAL_COUNTERS { 1 } else { groups };
        (fewest..=most).min_by(|a, b| cost(a).total_cmp(&cost(b))).unwrap_or(fewest)
    }

    pub(crate) fn shape(self, panels: usize, row_tiles: usize, splits: usize, groups: usize) -> Shape {
        let halves = match self {
            Self::Resident(rows) => rows * (groups.div_ceil(splits) * GROUP + ROW_PADDING),
            Self::Streamed(rows) => 2 * rows * GROUP,
        };
        let products = self.rows().next_multiple_of(8) * PRODUCT_PITCH;
        Shape { grid: [panels, row_tiles, splits], threads: THREADS, shared: (2 * halves).max(4 * products) }
    }
}

#[test]
fn no_launch_is_split_that_has_more_tiles_than_there_are_counters() {
    for (multiprocessors, rows) in
        [1, 48, 132, 10_000].into_iter().flat_map(|it| Tile::STREAMED_ROWS.map(|rows| (it, rows)))
    {
        let tuning = Tuning { multiprocessors, fused_rows: 128, score_bytes: 0, expanding_rows: 0, expanded_bytes: 0 };
        assert!((1..=128).all(|groups| Tile::Streamed(rows).split_k(ARRIVAL_COUNTERS + 1, groups, &tuning) == 1));
    }
}
