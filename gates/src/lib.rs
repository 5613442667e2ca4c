//! Internal: cases, comparisons and tolerances, engine against oracle.
