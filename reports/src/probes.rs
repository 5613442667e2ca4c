//! Which kernels the tests can see, by their probes.

use std::collections::BTreeMap;

use exl3_record::{Mutant, Outcome, Run};

pub const HEADINGS: [&str; 5] = ["Kernel", "Doubled", "NaN", "Skipped", ""];
const FAULTS: [&str; 3] = ["double", "nan", "skip"];

/// Its kernel and its fault, if it is a probe.
pub fn of(mutant: &Mutant) -> Option<(&str, &str)> {
    mutant.name.rsplit_once(":probe:").filter(|_| mutant.operator.as_deref() == Some("probe"))
}

pub struct Row<'a> {
    pub kernel: &'a str,
    /// One for each of the faults.
    pub probes: [Option<&'a Mutant>; 3],
}

impl Row<'_> {
    pub fn remark(&self) -> &'static str {
        let outcomes = || self.probes.iter().flatten().map(|probe| probe.outcome);
        match () {
            () if outcomes().all(|it| it == Outcome::Uncovered) => "no test runs it",
            () if outcomes().all(|it| matches!(it, Outcome::Missed | Outcome::Uncovered)) => "no test can see it",
            () => "",
        }
    }

    pub fn cells(&self) -> [String; 5] {
        let [doubled, nan, skipped] =
            self.probes.map(|probe| probe.map_or("-".to_owned(), |it| it.outcome.to_string()));
        [self.kernel.to_owned(), doubled, nan, skipped, self.remark().to_owned()]
    }
}

/// A row for each kernel, those that no test sees first.
pub fn rows(run: &Run) -> Vec<Row<'_>> {
    let mut kernels = BTreeMap::<_, BTreeMap<_, _>>::new();
    for mutant in run.distinct_mutants() {
        of(mutant).map(|(kernel, fault)| kernels.entry(kernel).or_default().insert(fault, mutant));
    }
    let rows =
        kernels.into_iter().map(|(kernel, probes)| Row { kernel, probes: FAULTS.map(|it| probes.get(it).copied()) });
    let mut rows = Vec::from_iter(rows);
    rows.sort_by_key(|row| row.remark().is_empty());
    rows
}
