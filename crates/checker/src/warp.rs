//! Warp operations, each done once for all lanes when the last has arrived.

use crate::{Finding, Kind, Verdict, WARP, mma::multiply};
use std::array;

/// What threads wait for one another to do. A barrier's number in the source text lies above the low byte.
pub mod meeting {
    pub const BARRIER: u32 = 0;
    pub const BARRIER_OR: u32 = 1;
    pub const SYNC_WARP: u32 = 2;
    pub const SHUFFLE: u32 = 3;
    pub const BALLOT: u32 = 4;
    pub const MATCH: u32 = 5;
    pub const SUM: u32 = 6;
    pub const MAXIMUM: u32 = 7;
    pub const MMA_F16: u32 = 8;
    pub const MATRICES: u32 = 9;
    pub const MATRICES_TRANSPOSED: u32 = 10;
    pub const EXIT: u32 = 11;

    pub fn name(meeting: u32) -> &'static str {
        match meeting & 0xff {
            BARRIER | BARRIER_OR => "a __syncthreads",
            SYNC_WARP => "a __syncwarp",
            SHUFFLE => "a shuffle",
            BALLOT | MATCH => "a vote",
            SUM | MAXIMUM => "a warp reduction",
            MMA_F16 => "an mma",
            _ => "a matrix load",
        }
    }
}

/// Where the lanes of a warp leave their operands and find their results.
#[repr(C, align(64))]
#[derive(Clone, Default)]
pub struct Exchange {
    pub input: [[u32; WARP]; 6],
    pub output: [[u32; WARP]; 4],
    pub sums: [[f32; 8]; 16],
    pub meetings: [u32; WARP],
}

/// `live` has the lanes that have not exited.
pub fn perform(operation: u32, live: u32, exchange: &mut Exchange) -> Verdict {
    let [values, sources, ..] = &exchange.input;
    let live_values = || lanes(live).map(|lane| values[lane]);
    match operation {
        meeting::SYNC_WARP => {}
        meeting::SHUFFLE => {
            if live != u32::MAX && lanes(live).any(|lane| live >> sources[lane] & 1 == 0) {
                return Err(Finding::new(Kind::Undefined, "is in a shuffle that reads from a lane that has exited"));
            }
            exchange.output[0] = sources.map(|source| values[source as usize % WARP]);
        }
        meeting::BALLOT => exchange.output[0] = [ballot(live, exchange); WARP],
        meeting::MATCH => exchange.output[0] = values.map(|own| live & mask(values, |value| value == own)),
        meeting::SUM => exchange.output[0] = [live_values().fold(0, u32::wrapping_add); WARP],
        meeting::MAXIMUM => exchange.output[0] = [live_values().fold(0, u32::max); WARP],
        _ if live != u32::MAX => {
            let what = format!("waits at {} for lanes that have exited", meeting::name(operation));
            return Err(Finding::new(Kind::Deadlock, what));
        }
        meeting::MMA_F16 => multiply(exchange),
        // Lanes left their rows end to end, which is already the order of the fragments.
        meeting::MATRICES => exchange.output.copy_from_slice(&exchange.input[..4]),
        meeting::MATRICES_TRANSPOSED => {
            for (output, input) in exchange.output.iter_mut().zip(&exchange.input) {
                let matrix: &[[u16; 8]; 8] = bytemuck::cast_ref(input);
                let transposed: [[u16; 8]; 8] = array::from_fn(|row| array::from_fn(|column| matrix[column][row]));
                *output = bytemuck::cast(transposed);
            }
        }
        _ => return Err(Finding::new(Kind::Fault, "has a corrupt stack")),
    }
    Ok(())
}

pub fn ballot(live: u32, exchange: &Exchange) -> u32 {
    live & mask(&exchange.input[0], |vote| vote != 0)
}

fn lanes(mask: u32) -> impl Iterator<Item = usize> {
    (0..WARP).filter(move |lane| mask >> lane & 1 != 0)
}

pub fn mask(values: &[u32; WARP], test: impl Fn(u32) -> bool) -> u32 {
    (0..WARP).fold(0, |mask, lane| mask | u32::from(test(values[lane])) << lane)
}
