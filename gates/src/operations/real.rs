//! Weights that the real converter wrote: random trellis bytes are consistent under any codebook.

use exl3_checkpoint::{Checkpoint, Config, Moe};

use crate::harness::Result;

/// One expert block of `fixtures/tiny`: experts at 3 bits, the shared one at 5, and a learned router.
pub fn embedded_block() -> Result<Moe> {
    const BLOCK: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/expert-block.safetensors"));
    Ok(Checkpoint::from_bytes("the embedded expert block", BLOCK)?
        .moe(&Config::tiny(), env!("EMBEDDED_LAYER").parse()?)?)
}
