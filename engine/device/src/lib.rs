//! Internal: compiles and launches kernels on a GPU or on the host.
