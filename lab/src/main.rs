//! A correctness lab for GPU inference kernels.

fn main() {}
