//! Which kernels the tests can see, by their probes.

use std::collections::BTreeMap;

use exl3_record::{Mutant, Outcome, Run};

pub const HEADINGS: [&str; 5] = ["Kernel", "Doubled", "NaN", "Skipped", ""];
const FAULTS: [&str; 3] = ["double", "nan", "skip"];

/// Its kernel and its fault, if it is a probe.
pub fn of(mutant: &Mutant) -> Option<(&str, &str)> {
    mutant.name.rsplit_once(":probe:").filter(|_| mutant.operator.as_deref() == Some("probe"))
}

/// A row for each kernel, those that no test sees first.
pub fn rows(run: &Run) -> Vec<[String; 5]> {
    let mut kernels = BTreeMap::<_, BTreeMap<_, _>>::new();
    for mutant in run.distinct_mutants() {
        of(mutant).map(|(kernel, fault)| kernels.entry(kernel).or_default().insert(fault, mutant.outcome));
    }
    let row = |(kernel, outcomes): (&str, BTreeMap<&str, Outcome>)| {
        let [doubled, nan, skipped] =
            FAULTS.map(|fault| outcomes.get(fault).map_or("-".to_owned(), Outcome::to_string));
        let remark = match () {
            () if outcomes.values().all(|it| *it == Outcome::Uncovered) => "no test runs it",
            () if outcomes.values().all(|it| matches!(it, Outcome::Missed | Outcome::Uncovered)) => {
                "no test can see it"
            }
            () => "",
        };
        [kernel.to_owned(), doubled, nan, skipped, remark.to_owned()]
    };
    let mut rows: Vec<_> = kernels.into_iter().map(row).collect();
    rows.sort_by_key(|[.., remark]| remark.is_empty());
    rows
}
