//! Internal: the dequantized model in f64, in plain loops.
