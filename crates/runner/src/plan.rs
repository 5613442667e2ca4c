//! From what the user asked for to the gates and mutants that will run.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use exl3_mutants::{Gate, Mutant, Waiver, auto, unknown_name};
use exl3_record::{Scope, Shard, Skipped};

use crate::automatic::{self, Candidate};
use crate::in_diff::Touched;
use crate::{Options, Project, note};

/// What `lab gate` or `lab matrix` asks for.
#[derive(Clone, Debug)]
pub enum Selection {
    /// `mutate` holds names, `all` and `auto`.
    Gate {
        name: String,
        mutate: Vec<String>,
        patches: Vec<PathBuf>,
        floor: bool,
    },
    Matrix {
        auto: bool,
        floor: bool,
        shard: Option<Shard>,
        in_diff: Option<PathBuf>,
    },
}

pub(crate) struct Plan<'a> {
    pub scope: Scope,
    pub shard: Option<Shard>,
    pub gates: Vec<PlannedGate<'a>>,
    /// The automatic mutants of the built-in kernels. Those of a `lab.toml` end up among its gates' mutants.
    pub swept: Vec<Candidate<'a>>,
    pub skipped: Vec<Skipped>,
}

pub(crate) struct PlannedGate<'a> {
    pub gate: &'a Gate,
    pub mutants: Vec<PlannedMutant>,
    /// The mutant to bisect on.
    pub floor: Option<&'a Mutant>,
    /// How many faulty mutants it has before a shard or a diff selects among them.
    pub available: usize,
}

pub(crate) struct PlannedMutant {
    pub mutant: Mutant,
    /// The file of a one-off patch.
    pub patch: Option<PathBuf>,
}

impl<'a> Plan<'a> {
    pub fn new(project: &'a Project, selection: &Selection, options: &Options) -> Result<Self> {
        check_waivers(project)?;
        let mut plan =
            Self { scope: Scope::Gate, shard: None, gates: Vec::new(), swept: Vec::new(), skipped: Vec::new() };
        match selection {
            Selection::Gate { name, mutate, patches, floor } => {
                plan.add_gate(project, project.gate(name)?, mutate, patches, *floor)?;
                plan.keep_sample(options);
            }
            Selection::Matrix { auto, floor, shard, in_diff } => {
                (plan.scope, plan.shard) = (Scope::Matrix, *shard);
                plan.add_every_gate(project, *auto, *floor)?;
                if let Some(diff) = in_diff {
                    plan.keep_touched(project, diff)?;
                }
                plan.keep_sample(options);
                if let Some(shard) = shard {
                    plan.keep_shard(*shard);
                }
            }
        }
        if project.tree().is_some() {
            plan.hand_out_automatic();
        }
        Ok(plan)
    }

    fn add_gate(
        &mut self,
        project: &'a Project,
        gate: &'a Gate,
        mutate: &[String],
        patches: &[PathBuf],
        floor: bool,
    ) -> Result<()> {
        let mut mutants = Vec::new();
        for word in mutate {
            let (chosen, generated): (Vec<_>, _) = match (word.as_str(), project.manifest.mutant(word)) {
                ("all", _) => (project.mutants_of(gate).cloned().collect(), Vec::new()),
                ("auto", _) => (Vec::new(), self.automatic(project, [gate])?),
                (_, Some(named)) => (vec![named.clone()], Vec::new()),
                (_, None) => (Vec::new(), vec![automatic_by_name(project, gate, word)?]),
            };
            let (kind, count) = (if word == "auto" { "automatic" } else { "named" }, chosen.len() + generated.len());
            ensure!(count > 0, "--mutate {word} selects nothing: gate `{}` has no {kind} mutants", gate.name);
            self.swept.extend(generated);
            mutants.extend(chosen.into_iter().map(|mutant| PlannedMutant { mutant, patch: None }));
        }
        for file in patches {
            mutants.push(PlannedMutant { mutant: one_off(file)?, patch: Some(file.clone()) });
        }
        let mut seen = HashSet::new();
        mutants.retain(|planned| seen.insert(planned.mutant.name.clone()));
        self.swept.retain(|candidate| seen.insert(candidate.name().to_owned()));
        let chosen = || mutants.iter().filter_map(|planned| project.manifest.mutant(&planned.mutant.name));
        let bisected = project.manifest.floor_mutant(gate).or_else(|| chosen().find(|mutant| mutant.has_eps()));
        if floor && bisected.is_none() {
            bail!(
                "--floor needs a mutant that holds {{eps}}, and gate `{}` has none; name one with `floor`",
                gate.name
            );
        }
        let available = project.mutants_of(gate).filter(|mutant| !mutant.harmless).count();
        self.gates.push(PlannedGate { gate, mutants, floor: bisected.filter(|_| floor), available });
        Ok(())
    }

    fn add_every_gate(&mut self, project: &'a Project, auto: bool, floor: bool) -> Result<()> {
        ensure!(!project.manifest.gates.is_empty(), "there are no gates to run; add a [gates.NAME] table");
        if auto {
            self.swept = self.automatic(project, automatic::gates_of_a_matrix(project))?;
            ensure!(!self.swept.is_empty(), "--auto selects nothing: no gate has automatic mutants");
        }
        for gate in &project.manifest.gates {
            let mutants: Vec<_> = project.mutants_of(gate).cloned().collect();
            let automatic = self.swept.iter().filter(|candidate| candidate.has_gate(&gate.name)).count();
            self.gates.push(PlannedGate {
                gate,
                available: mutants.iter().filter(|mutant| !mutant.harmless).count() + automatic,
                mutants: mutants.into_iter().map(|mutant| PlannedMutant { mutant, patch: None }).collect(),
                floor: project.manifest.floor_mutant(gate).filter(|_| floor),
            });
        }
        let any_floor = self.gates.iter().any(|gate| gate.floor.is_some());
        ensure!(!floor || any_floor, "--floor selects nothing: no gate has a mutant that holds {{eps}}");
        Ok(())
    }

    fn automatic(
        &mut self,
        project: &Project,
        gates: impl IntoIterator<Item = &'a Gate>,
    ) -> Result<Vec<Candidate<'a>>> {
        let generated = automatic::generate(project, gates)?;
        self.skipped = generated.skipped;
        Ok(generated.candidates)
    }

    /// Also shuffles them, so that a run that is stopped has seen a fair sample too.
    fn keep_sample(&mut self, options: &Options) {
        if self.swept.len() > options.sample {
            note(&format!(
                "Taking {} of {} automatic mutants; --sample N takes more",
                options.sample,
                self.swept.len()
            ));
        }
        auto::sample(&mut self.swept, options.sample, options.seed, Candidate::name);
    }

    /// A user's build holds one mutant at a time, so each gate runs its own, file by file.
    fn hand_out_automatic(&mut self) {
        let mut candidates = std::mem::take(&mut self.swept);
        candidates.sort_by_key(|candidate| (candidate.automatic.file.clone(), candidate.automatic.line));
        for planned in &mut self.gates {
            let own = candidates.iter().filter(|candidate| candidate.has_gate(&planned.gate.name));
            planned.mutants.extend(own.map(|it| PlannedMutant { mutant: it.automatic.mutant.clone(), patch: None }));
        }
    }

    fn keep_touched(&mut self, project: &Project, diff: &Path) -> Result<()> {
        let touched = Touched::new(project, &read_diff(diff)?).with_context(|| diff.display().to_string())?;
        self.swept.retain(|candidate| {
            touched.mutant(&candidate.automatic.mutant) || candidate.gates.iter().all(|gate| touched.whole_gate(gate))
        });
        self.gates.retain_mut(|planned| {
            if touched.whole_gate(planned.gate) {
                return true;
            }
            planned.mutants.retain(|planned| touched.mutant(&planned.mutant));
            planned.floor = planned.floor.filter(|mutant| touched.mutant(mutant));
            !planned.mutants.is_empty() || planned.floor.is_some() || is_needed(&self.swept, planned.gate)
        });
        ensure!(!self.gates.is_empty(), "--in-diff selects nothing: {} touches no gate or mutant", diff.display());
        Ok(())
    }

    /// Deals out the mutants in turn, and then the floors and the gates that have no mutant.
    fn keep_shard(&mut self, shard: Shard) {
        let mut turns = (0..shard.count).cycle().map(|turn| turn == shard.index);
        let mut ours = || turns.next().unwrap_or_default();
        let bare: Vec<_> = self.gates.iter().map(|planned| planned.mutants.is_empty()).collect();
        self.gates.iter_mut().for_each(|planned| planned.mutants.retain(|_| ours()));
        self.swept.retain(|_| ours());
        let mut bare = bare.into_iter();
        self.gates.retain_mut(|planned| {
            let has_more = (bare.next() == Some(true) || planned.floor.is_some()) && ours();
            planned.floor = planned.floor.filter(|_| has_more);
            has_more || !planned.mutants.is_empty() || is_needed(&self.swept, planned.gate)
        });
    }
}

fn is_needed(candidates: &[Candidate<'_>], gate: &Gate) -> bool {
    candidates.iter().any(|candidate| candidate.has_gate(&gate.name))
}

fn automatic_by_name<'a>(project: &Project, gate: &'a Gate, name: &str) -> Result<Candidate<'a>> {
    let generated = automatic::generate(project, [gate])?.candidates;
    let named = project.manifest.mutants.iter().map(|mutant| mutant.name.as_str());
    let known = named.chain(generated.iter().map(Candidate::name)).chain(["all", "auto"]);
    let found = generated.iter().find(|candidate| candidate.name() == name).cloned();
    found.ok_or_else(|| anyhow!(unknown_name("mutant", name, known)))
}

fn one_off(file: &Path) -> Result<Mutant> {
    Mutant::from_diff(file.to_string_lossy(), &read_diff(file)?).map_err(|why| anyhow!("{}: {why}", file.display()))
}

/// `-` is standard input.
fn read_diff(file: &Path) -> Result<String> {
    let path = if file == Path::new("-") { Path::new("/dev/stdin") } else { file };
    let bytes = fs::read(path).with_context(|| format!("cannot read {}", file.display()))?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// A waiver that matches nothing would hide the day when it does.
pub(crate) fn check_waivers(project: &Project) -> Result<()> {
    let mut unmatched: Vec<_> = project.manifest.waivers.iter().collect();
    let gates = &project.manifest.gates;
    let applies = |waiver: &Waiver, gate: &Gate| waiver.gate.as_ref().is_none_or(|own| *own == gate.name);
    unmatched.retain(|it| !gates.iter().any(|gate| applies(it, gate) && gate.mutants.contains(&it.mutant)));
    if !unmatched.is_empty() {
        for candidate in automatic::generate(project, gates)?.candidates {
            unmatched
                .retain(|it| it.mutant != candidate.name() || !candidate.gates.iter().any(|gate| applies(it, gate)));
        }
    }
    let Some(waiver) = unmatched.first() else { return Ok(()) };
    let gate = waiver.gate.as_ref().map_or("any gate".to_owned(), |gate| format!("gate `{gate}`"));
    bail!("{}: the waiver of `{}` matches no mutant of {gate}; remove it or correct it", waiver.place, waiver.mutant)
}
