//! `lab list`: the gates and their mutants, with each patch tried in memory.

use anyhow::{Result, ensure};
use exl3_mutants::{DOUBLING, DeviceKind, Mutant};
use serde::Serialize;

use crate::Project;
use crate::plan::check_waivers;

#[derive(Debug, Serialize)]
pub struct Listing {
    pub gates: Vec<ListedGate>,
    /// Mutants that no gate lists. `--mutate NAME` still runs them.
    pub unlisted: Vec<ListedMutant>,
}

#[derive(Debug, Serialize)]
pub struct ListedGate {
    pub name: String,
    pub about: Option<String>,
    pub control: bool,
    pub mutants: Vec<ListedMutant>,
    /// The mutant that `--floor` bisects on.
    pub floor: Option<ListedMutant>,
}

#[derive(Debug, Serialize)]
pub struct ListedMutant {
    pub name: String,
    pub about: Option<String>,
    pub class: Option<String>,
    pub harmless: bool,
    pub only_on: Option<&'static str>,
    /// Why its patch no longer applies.
    pub stale: Option<String>,
}

impl Listing {
    pub fn of(project: &Project) -> Result<Self> {
        let manifest = &project.manifest;
        ensure!(!manifest.gates.is_empty(), "there are no gates to list; add a [gates.NAME] table");
        check_waivers(project)?;
        let listed = |mutant: &Mutant| ListedMutant {
            name: mutant.name.clone(),
            about: mutant.about.clone(),
            class: mutant.class.clone(),
            harmless: mutant.harmless,
            only_on: mutant.only_on.map(|kind| if kind == DeviceKind::Cpu { "cpu" } else { "cuda" }),
            stale: mutant.apply(project, DOUBLING).err().map(|stale| stale.0),
        };
        let gates = manifest.gates.iter().map(|gate| ListedGate {
            name: gate.name.clone(),
            about: gate.about.clone(),
            control: gate.control,
            mutants: project.mutants_of(gate).map(listed).collect(),
            floor: manifest.floor_mutant(gate).map(listed),
        });
        let mentioned = || manifest.gates.iter().flat_map(|gate| gate.mutants.iter().chain(&gate.floor));
        let unlisted = manifest.mutants.iter().filter(|mutant| !mentioned().any(|name| *name == mutant.name));
        Ok(Self { gates: gates.collect(), unlisted: unlisted.map(listed).collect() })
    }

    pub fn has_stale(&self) -> bool {
        let listed = self.gates.iter().flat_map(|gate| gate.mutants.iter().chain(&gate.floor));
        listed.chain(&self.unlisted).any(|mutant| mutant.stale.is_some())
    }
}
