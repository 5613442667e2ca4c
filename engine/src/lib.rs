//! DeepSeek-V4 inference on EXL3 weights.
