//! What `lab reach` found of each function.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

// Ordered from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ReachedBy {
    Nothing,
    /// Some test runs it, and production does not.
    Tests,
    Production,
}

/// A function or a kernel, and what ran it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Reach {
    pub name: String,
    pub file: String,
    pub line: usize,
    /// It is `__global__`.
    #[serde(default)]
    pub kernel: bool,
    pub reached_by: ReachedBy,
    /// The gates that ran it.
    #[serde(default)]
    pub tests: Vec<String>,
    /// The reason why it may be reached by tests only.
    pub allowed: Option<String>,
}

impl Reach {
    pub fn fails(&self) -> bool {
        self.reached_by == ReachedBy::Tests && self.allowed.is_none()
    }
}

/// Adds what another run found, as on another device.
pub(crate) fn unite(known: &mut Vec<Reach>, more: Vec<Reach>) {
    known.extend(more);
    known.sort_by(|a, b| (&a.file, a.line, &a.name).cmp(&(&b.file, b.line, &b.name)));
    known.dedup_by(|next, kept| {
        let is_same = (&next.file, next.line, &next.name) == (&kept.file, kept.line, &kept.name);
        if is_same {
            kept.reached_by = kept.reached_by.max(next.reached_by);
            kept.tests.append(&mut next.tests);
            kept.tests.sort();
            kept.tests.dedup();
        }
        is_same
    });
}
