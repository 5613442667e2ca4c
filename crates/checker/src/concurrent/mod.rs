//! The checks for anyone's kernels, under PTX's memory model and with none of our house rules.
//!
//! Unlike [`Checker`](crate::Checker), this lets blocks take turns, streams overlap, and parts of a warp or a block
//! synchronise by themselves. A cell keeps one write, and one read of each of two streams. Where that is too little to tell, the answer is that
//! two accesses are ordered: a race can be missed, but one that is reported is real.

mod access;
mod block;
mod releases;
mod stamp;
mod timeline;
mod tracked;

pub use access::{Access, Outcome, Race};
pub use block::{Arrivals, Block};
pub use stamp::Site;
pub use timeline::{Clock, Timeline};
pub use tracked::{Content, Tracked};

/// The lanes of a mask, lowest first.
#[inline(always)]
pub fn lanes(mut mask: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| mask.trailing_zeros() as usize % crate::WARP);
        mask &= mask.wrapping_sub(1);
        lane
    })
}
