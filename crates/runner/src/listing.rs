//! `lab list`: the gates and their mutants, with each patch tried in memory.

use anyhow::{Result, ensure};
use exl3_mutants::{DOUBLING, DeviceKind, Mutant};
use exl3_record::Skipped;
use serde::Serialize;

use crate::{Project, automatic, waivers};

#[derive(Debug, Serialize)]
pub struct Listing {
    pub gates: Vec<ListedGate>,
    /// Mutants that no gate lists. `--mutate NAME` still runs them.
    pub unlisted: Vec<ListedMutant>,
    /// Empty unless they were asked for, as is `skipped`.
    pub automatic: Vec<ListedAutomatic>,
    pub skipped: Vec<Skipped>,
    /// A sentence for each waiver that matches no mutant.
    pub stale_waivers: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct ListedAutomatic {
    #[serde(flatten)]
    pub mutant: ListedMutant,
    pub operator: Option<String>,
    pub file: String,
    pub line: usize,
    pub gates: Vec<String>,
    /// What a waiver gives as `code`.
    pub fingerprint: String,
    pub has_lapsed_waiver: bool,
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
    pub only_on: Option<DeviceKind>,
    /// Why its patch no longer applies.
    pub stale: Option<String>,
}

impl Listing {
    pub fn of(project: &Project, auto: bool) -> Result<Self> {
        let manifest = &project.manifest;
        ensure!(!manifest.gates.is_empty(), "there are no gates to list; add a [gates.NAME] table");
        let listed = |mutant: &Mutant| ListedMutant {
            name: mutant.name.clone(),
            about: mutant.about.clone(),
            class: mutant.class.clone(),
            harmless: mutant.harmless,
            only_on: mutant.only_on,
            stale: mutant.apply(project.source(), DOUBLING).err().map(|stale| stale.0),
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
        let generated = automatic::generate(project, manifest.gates.iter().filter(|_| auto))?;
        let automatic = generated.mutants.iter().filter_map(|planned| {
            Some(ListedAutomatic {
                mutant: listed(&planned.mutant),
                operator: planned.mutant.operator.clone(),
                file: planned.automatic()?.file.to_string(),
                line: planned.automatic()?.line,
                fingerprint: planned.automatic()?.fingerprint.clone(),
                has_lapsed_waiver: planned.waiver(project).is_some_and(|waiver| waiver.is_err()),
                gates: planned.gates.iter().map(|gate| gate.name.clone()).collect(),
            })
        });
        let (gates, unlisted, automatic) = (gates.collect(), unlisted.map(listed).collect(), automatic.collect());
        Ok(Self { gates, unlisted, automatic, skipped: generated.skipped, stale_waivers: waivers::stale(project)? })
    }

    pub fn has_stale(&self) -> bool {
        let listed = self.gates.iter().flat_map(|gate| gate.mutants.iter().chain(&gate.floor));
        !self.stale_waivers.is_empty() || listed.chain(&self.unlisted).any(|mutant| mutant.stale.is_some())
    }
}
