//! Internal: source text in, patched text out.
