//! Pools each block of `ratio` tokens into one entry.

use exl3_checkpoint::{Compressor, Config};

use crate::norm::{self, softmax};
use crate::rows::add_scaled;
use crate::{Rotary, Rounding, Rows, linear};

/// The entries of a sequence whose inputs, from position 0, are `x`.
pub fn compress(config: &Config, compressor: &Compressor, x: &Rows, rounding: Rounding) -> Rows {
    let (a, g) = project(compressor, x, 0, rounding);
    entries(config, compressor, pool(compressor, &a, &g), 0, rounding)
}

/// The values `a`, and the gates `g` with the position bias added. Neither is rounded.
pub fn project(compressor: &Compressor, x: &Rows, first_position: usize, rounding: Rounding) -> (Rows, Rows) {
    let a = linear::apply_wide(&compressor.wkv, x, rounding);
    let g = linear::apply_wide(&compressor.wgate, x, rounding);
    (a, add_position_bias(compressor, g, first_position))
}

/// `g_t = gates_t + ape[t mod ratio]`
pub fn add_position_bias(compressor: &Compressor, gates: Rows, first_position: usize) -> Rows {
    let ape = Rows::from_tensor(&compressor.ape);
    gates.map_rows(|t, g| add_scaled(g, 1.0, ape.row((first_position + t) % compressor.ratio)))
}

/// `P_j` for each whole block of rows that start at position 0. When rows are twice the entry's width, blocks overlap:
/// the block before gives its first halves, and the entry's own block its second halves.
pub fn pool(compressor: &Compressor, a: &Rows, g: &Rows) -> Rows {
    let &Compressor { ratio, width, .. } = compressor;
    let own_channels = a.width() - width;
    Rows::build(a.count() / ratio, width, |j, pooled| {
        let block = |j: usize, first_channel: usize| (j * ratio..(j + 1) * ratio).map(move |t| (t, first_channel));
        let mut slots: Vec<(usize, usize)> = block(j, own_channels).collect();
        if own_channels > 0 && j > 0 {
            slots.extend(block(j - 1, 0));
        }
        let mut shares = Vec::new();
        for (c, pooled) in pooled.iter_mut().enumerate() {
            shares.clear();
            shares.extend(slots.iter().map(|&(t, first)| g.row(t)[first + c]));
            softmax(&mut shares);
            *pooled = slots.iter().zip(&shares).map(|(&(t, first), share)| share * a.row(t)[first + c]).sum();
        }
    })
}

/// `entry_j = R_{ratio·j} N(P_j; norm)`, for pooled rows that start at entry `first_entry`.
pub fn entries(config: &Config, compressor: &Compressor, pooled: Rows, first_entry: usize, rounding: Rounding) -> Rows {
    let rotary = Rotary::compressed(config);
    norm::weighted(pooled, &compressor.norm, config.rms_norm_eps).map_rows(|j, entry| {
        rotary.rotate(entry, compressor.width, (compressor.ratio * (first_entry + j)) as i64);
        rounding.apply(entry);
    })
}
