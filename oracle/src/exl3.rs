//! The EXL3 format: from trellis bits to the inner matrix `T`, and the transforms around it.

use std::sync::OnceLock;

use exl3_checkpoint::{Exl3, Marker, Scales};
use half::f16;

use crate::Rows;
use crate::rows::{multiply, vector};

/// Channels in one Hadamard transform.
pub const BLOCK: usize = 128;

/// The 16 bits that end at `position` (0 to 255) of a tile, given as little-endian u32s.
pub fn window(tile: &[u32], position: usize) -> u16 {
    let (words, ring_bits) = (2 * tile.len(), 32 * tile.len());
    let end = (position + 1) * words / 16;
    let start = if end >= 16 { end - 16 } else { end + ring_bits - 16 };
    let first = start / 32;
    let second = if first + 1 == tile.len() { 0 } else { first + 1 };
    let pair = u64::from(tile[first]) << 32 | u64::from(tile[second]);
    (pair >> (48 - start % 32)) as u16
}

/// Where a position lands in its tile: the row along k, and the column along n.
pub fn place(position: usize) -> (usize, usize) {
    let (lane, j) = (position / 8, position % 8);
    (2 * (lane % 4) + j % 2 + 8 * (j / 2 % 2), lane / 4 + 8 * (j / 4))
}

/// The value of a window. With no marker, the codebook is `3inst`.
pub fn codebook(marker: Option<Marker>, window: u16) -> f16 {
    let w = u32::from(window);
    let pair = |z: u32| {
        let m = (z & 0x8FFF_8FFF) ^ 0x3B60_3B60;
        f16::from_f32(f16::from_bits(m as u16).to_f32() + f16::from_bits((m >> 16) as u16).to_f32())
    };
    match marker {
        None => pair(w.wrapping_mul(89_226_354).wrapping_add(64_248_484)),
        Some(Marker::Mcg) => pair(w.wrapping_mul(0xCBAC_1FED)),
        Some(Marker::Mul1) => {
            let byte_sum: i32 = w.wrapping_mul(0x83DC_D12D).to_le_bytes().into_iter().map(i32::from).sum();
            f16::from_f32((887 * byte_sum - 452_608) as f32 / 131_072.0)
        }
    }
}

fn codebook_table(marker: Option<Marker>) -> &'static [f32] {
    static TABLES: [OnceLock<Vec<f32>>; 3] = [const { OnceLock::new() }; 3];
    TABLES[marker.map_or(0, |marker| 1 + marker as usize)]
        .get_or_init(|| (0..=u16::MAX).map(|window| codebook(marker, window).to_f32()).collect())
}

/// The padded widths (k, n).
pub fn widths(layer: &Exl3) -> (usize, usize) {
    (16 * layer.trellis.shape()[0], 16 * layer.trellis.shape()[1])
}

/// `T`, as (k, n) at the padded widths.
pub fn inner(layer: &Exl3) -> Vec<f16> {
    let (k, n) = widths(layer);
    let mut inner = vec![f16::ZERO; k * n];
    for block in 0..n / BLOCK {
        let columns = inner_columns(layer, block);
        for (i, row) in inner.chunks_mut(n).enumerate() {
            for (value, column) in row[block * BLOCK..].iter_mut().zip(columns.iter()) {
                *value = f16::from_f64(column[i]);
            }
        }
    }
    inner
}

/// One block of columns of `T`, each as a row: (128, k).
pub(crate) fn inner_columns(layer: &Exl3, block: usize) -> Rows {
    let (k, n) = widths(layer);
    let (bytes, tile_bytes) = (layer.trellis.bytes(), 2 * layer.trellis.shape()[2]);
    let table = codebook_table(layer.marker);
    let mut columns = vec![0.0; BLOCK * k];
    let mut tile = Vec::new();
    for b in 0..BLOCK / 16 {
        for a in 0..k / 16 {
            let stored = &bytes[(a * (n / 16) + block * (BLOCK / 16) + b) * tile_bytes..][..tile_bytes];
            tile.clear();
            tile.extend(stored.as_chunks().0.iter().copied().map(u32::from_le_bytes));
            for position in 0..256 {
                let (row, column) = place(position);
                columns[(16 * b + column) * k + 16 * a + row] = table[usize::from(window(&tile, position))].into();
            }
        }
    }
    Rows::new(k, columns)
}

/// One block of columns of `W = diag(suh) · H · T · H · diag(svh)`, each as a row: (128, k).
pub(crate) fn dense_columns(layer: &Exl3, suh: &[f64], svh: &[f64], block: usize) -> Rows {
    let mut columns = inner_columns(layer, block);
    let k = columns.width();
    hadamard(columns.values_mut());
    hadamard_of_runs(columns.values_mut(), k);
    for (column, &scale) in columns.values_mut().chunks_mut(k).zip(&svh[block * BLOCK..]) {
        multiply(column, suh);
        column.iter_mut().for_each(|v| *v *= scale);
    }
    columns
}

/// `suh` or `svh`.
pub fn scales(scales: &Scales) -> Vec<f64> {
    match scales {
        Scales::Values(values) => vector(values),
        Scales::PackedSigns(words) => {
            let signs = |word: u16| (0..16).map(move |bit| if word >> bit & 1 == 1 { -1.0 } else { 1.0 });
            words.to_vec::<u16>().into_iter().flat_map(signs).collect()
        }
    }
}

/// Multiplies each aligned 128 values by `H[i][j] = (−1)^popcount(i & j) / √128`.
pub fn hadamard(values: &mut [f64]) {
    assert!(values.len().is_multiple_of(BLOCK), "{} values are not whole blocks", values.len());
    values.chunks_exact_mut(BLOCK).for_each(|block| hadamard_of_runs(block, 1));
}

/// Transforms 128 runs of `run` values, as if each run were one number.
#[inline(always)]
fn hadamard_of_runs(values: &mut [f64], run: usize) {
    for distance in [1, 2, 4, 8, 16, 32, 64] {
        for pair in values.chunks_exact_mut(2 * distance * run) {
            let (low, high) = pair.split_at_mut(distance * run);
            low.iter_mut().zip(high).for_each(|(a, b)| (*a, *b) = (*a + *b, *a - *b));
        }
    }
    let normaliser = (BLOCK as f64).sqrt().recip();
    values.iter_mut().for_each(|v| *v *= normaliser);
}
