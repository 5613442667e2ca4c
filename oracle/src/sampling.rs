//! The noise of seeded sampling: the token with the highest `logit + temperature · noise` is drawn.

const STEP: u64 = 0x9E37_79B9_7F4A_7C15;

/// The seed at which `token`'s hash starts from `state`.
pub fn seed_for(state: u64, token: usize) -> u64 {
    state.wrapping_sub(STEP.wrapping_mul(token as u64 + 1))
}

/// An f32 inside (0, 1), from the top half of SplitMix64's output number `token`, before its last shift.
pub fn uniform(seed: u64, token: usize) -> f32 {
    let state = seed.wrapping_add(STEP.wrapping_mul(token as u64 + 1));
    let rounds = [(30, 0xBF58_476D_1CE4_E5B9), (27, 0x94D0_49BB_1331_11EB)];
    let hash = rounds.iter().fold(state, |state, &(shift, factor)| (state ^ state >> shift).wrapping_mul(factor));
    (((hash >> 32) as f32 + 0.5) / 2f32.powi(32)).min(1f32.next_down())
}

/// Gumbel's distribution: `−ln(−ln(1 − u))`.
pub fn noise(seed: u64, token: usize) -> f64 {
    -(-(1.0 - f64::from(uniform(seed, token))).ln()).ln()
}
