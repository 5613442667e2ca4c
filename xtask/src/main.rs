//! Internal: the repository's chores.

fn main() {}
