//! Where automatic mutants enter a plan.

use anyhow::Result;
use exl3_mutants::{Gate, Mutant};
use exl3_record::Skipped;

use crate::Project;

/// A gate's automatic mutants, each with its `operator` set, and the code that none could be made from.
#[derive(Default)]
pub(crate) struct Generated {
    pub mutants: Vec<Mutant>,
    pub skipped: Vec<Skipped>,
}

/// No operators exist yet, so no gate has any, and asking for them is refused as an empty selection.
pub(crate) fn generate(_: &Project, _: &Gate) -> Result<Generated> {
    Ok(Generated::default())
}
