//! Internal: opens safetensors files and configs.
