//! Internal: measurements, verdicts and merging.
