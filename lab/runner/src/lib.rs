//! Internal: plans, scratch copies and worker processes.
