//! From what the user asked for to one list of mutants, each with its gates.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use exl3_mutants::auto::{self, Automatic};
use exl3_mutants::{GateSpec, Mutant, Waiver, unknown_name};
use exl3_record::{Sample, Scope, Shard, Skipped};
use globset::Glob;

use crate::automatic::Generated;
use crate::in_diff::Touched;
use crate::{Project, automatic, note, waivers};

/// What `lab gate` or `lab matrix` asks for.
#[derive(Clone, Debug)]
pub enum Selection {
    /// `mutate` holds names, `all`, `auto` and `probe`.
    Gate { name: String, mutate: Vec<String>, patches: Vec<PathBuf>, floor: bool },
    /// `gates` holds globs; with none, every gate runs.
    Matrix { gates: Vec<String>, probe: bool, auto: bool, floor: bool, shard: Option<Shard>, in_diff: Option<PathBuf> },
}

pub struct Plan<'a> {
    pub(crate) project: &'a Project,
    pub(crate) scope: Scope,
    pub(crate) gates: Vec<PlannedGate<'a>>,
    /// The named ones first.
    pub(crate) mutants: Vec<Planned<'a>>,
    pub(crate) sample: Option<Sample>,
    /// The diff that was given touches nothing.
    pub(crate) is_untouched: bool,
    /// With a digest of the plan before it was split.
    pub(crate) shard: Option<(Shard, String)>,
    pub(crate) skipped: Vec<Skipped>,
}

/// How many mutants a gate is to run. One that several gates share counts for the first.
pub struct Count<'a> {
    pub gate: &'a str,
    pub named: usize,
    pub automatic: usize,
}

pub(crate) struct PlannedGate<'a> {
    pub gate: &'a GateSpec,
    /// The mutant to bisect on.
    pub floor: Option<&'a Mutant>,
    /// How many faulty mutants it has before a shard or a diff selects among them.
    pub available: usize,
}

/// A mutant, which is caught if any of its gates catches it. Every gate that lists a named mutant must catch it, so
/// that one is planned once for each.
#[derive(Clone)]
pub(crate) struct Planned<'a> {
    pub mutant: Mutant,
    /// Never empty.
    pub gates: Vec<&'a GateSpec>,
    pub origin: Origin,
}

#[derive(Clone)]
pub(crate) enum Origin {
    Named,
    Patch(PathBuf),
    Probe,
    Automatic(Box<Automatic>),
}

impl<'a> Planned<'a> {
    pub fn named(mutant: &Mutant, gate: &'a GateSpec) -> Self {
        Self { mutant: mutant.clone(), gates: vec![gate], origin: Origin::Named }
    }

    pub fn automatic(&self) -> Option<&Automatic> {
        if let Origin::Automatic(automatic) = &self.origin { Some(automatic) } else { None }
    }

    pub fn has_gate(&self, gate: &GateSpec) -> bool {
        self.gates.iter().any(|own| own.name == gate.name)
    }

    /// Its waiver, as an error if that has lapsed.
    pub fn waiver<'p>(&self, project: &'p Project) -> Option<Result<&'p Waiver, &'p Waiver>> {
        let waiver = self.gates.iter().find_map(|gate| project.manifest.waiver(&gate.name, &self.mutant.name))?;
        let has_lapsed = waiver.code.as_ref().zip(self.automatic()).is_some_and(|(code, it)| *code != it.fingerprint);
        Some(if has_lapsed { Err(waiver) } else { Ok(waiver) })
    }
}

impl<'a> Plan<'a> {
    /// At most `sample` automatic mutants are taken, chosen by the seed.
    pub fn new(project: &'a Project, selection: &Selection, sample: Option<usize>, seed: u64) -> Result<Self> {
        // What is wrong with a gate that is not selected stops nothing.
        let stale = waivers::stale(project).unwrap_or_else(|error| vec![format!("{error:#}")]);
        stale.iter().for_each(|stale| note(&format!("warning: {stale}")));
        let (gates, mutants, skipped) = Default::default();
        let mut plan = Self {
            project,
            scope: Scope::Gate,
            gates,
            mutants,
            sample: None,
            is_untouched: false,
            shard: None,
            skipped,
        };
        match selection {
            Selection::Gate { name, mutate, patches, floor } => {
                plan.add_gate(project.gate(name)?, mutate, patches, *floor)?;
                plan.keep_sample(sample, seed);
            }
            Selection::Matrix { gates, probe, auto, floor, shard, in_diff } => {
                plan.scope = Scope::Matrix;
                plan.add_gates(&matching(project, gates)?, *auto, *probe, *floor)?;
                in_diff.as_deref().map_or(Ok(()), |diff| plan.keep_touched(diff))?;
                plan.keep_sample(sample, seed);
                shard.iter().for_each(|shard| plan.keep_shard(*shard));
            }
        }
        Ok(plan)
    }

    pub fn counts(&self) -> Vec<Count<'_>> {
        let count = |gate: &GateSpec, is_automatic: bool| {
            self.mutants
                .iter()
                .filter(|it| it.gates[0].name == gate.name && it.mutant.operator.is_some() == is_automatic)
                .count()
        };
        self.gates
            .iter()
            .map(|it| Count { gate: &it.gate.name, named: count(it.gate, false), automatic: count(it.gate, true) })
            .collect()
    }

    fn add_gate(&mut self, gate: &'a GateSpec, mutate: &[String], patches: &[PathBuf], floor: bool) -> Result<()> {
        let project = self.project;
        for word in mutate {
            let chosen = match (word.as_str(), project.manifest.mutant(word)) {
                ("all", _) => project.mutants_of(gate).map(|mutant| Planned::named(mutant, gate)).collect(),
                ("auto", _) => self.take(automatic::generate(project, [gate])?),
                ("probe", None) => self.take(automatic::probes(project, [gate])?),
                (_, Some(named)) => vec![Planned::named(named, gate)],
                (_, None) => vec![automatic_by_name(project, gate, word)?],
            };
            let kind = match word.as_str() {
                "auto" => "automatic mutants",
                "probe" => "kernel to probe",
                _ => "named mutants",
            };
            ensure!(!chosen.is_empty(), "--mutate {word} selects nothing: gate `{}` has no {kind}", gate.name);
            self.mutants.extend(chosen);
        }
        for file in patches {
            let mutant = Mutant::from_diff(file.to_string_lossy(), &read_diff(file)?, &project.folder);
            let mutant = mutant.map_err(|why| anyhow!("{}: {why}", file.display()))?;
            self.mutants.push(Planned { mutant, gates: vec![gate], origin: Origin::Patch(file.clone()) });
        }
        let mut seen = HashSet::new();
        self.mutants.retain(|planned| seen.insert(planned.mutant.name.clone()));
        let mut chosen = self.mutants.iter().filter_map(|planned| project.manifest.mutant(&planned.mutant.name));
        let bisected = project.manifest.floor_mutant(gate).or_else(|| chosen.find(|mutant| mutant.has_eps()));
        ensure!(
            !floor || bisected.is_some(),
            "--floor needs a mutant that holds {{eps}}, and gate `{}` has none; name one with `floor`",
            gate.name
        );
        let available = project.mutants_of(gate).filter(|mutant| !mutant.harmless).count();
        self.gates.push(PlannedGate { gate, floor: bisected.filter(|_| floor), available });
        Ok(())
    }

    fn add_gates(&mut self, gates: &[&'a GateSpec], auto: bool, probe: bool, floor: bool) -> Result<()> {
        let (project, sharp) = (self.project, gates.iter().copied().filter(|gate| !gate.control && !gate.whole_model));
        if auto {
            self.mutants = self.take(automatic::generate(project, sharp.clone())?);
            ensure!(
                !self.mutants.is_empty(),
                "--auto selects nothing: no gate has automatic mutants; `lab list --auto` shows what is left alone"
            );
        }
        if probe {
            let probes = self.take(automatic::probes(project, sharp)?);
            ensure!(!probes.is_empty(), "--probe selects nothing: no kernel was found");
            self.mutants.extend(probes);
        }
        for &gate in gates {
            self.mutants.extend(project.mutants_of(gate).map(|mutant| Planned::named(mutant, gate)));
            let available = self.mutants.iter().filter(|it| it.has_gate(gate) && !it.mutant.harmless).count();
            self.gates.push(PlannedGate {
                gate,
                available,
                floor: project.manifest.floor_mutant(gate).filter(|_| floor),
            });
        }
        let any_floor = self.gates.iter().any(|gate| gate.floor.is_some());
        ensure!(!floor || any_floor, "--floor selects nothing: no gate has a mutant that holds {{eps}}");
        Ok(())
    }

    fn take(&mut self, generated: Generated<'a>) -> Vec<Planned<'a>> {
        self.skipped.extend(generated.skipped);
        generated.mutants
    }

    /// Also shuffles them, so that a run that is stopped has seen a fair sample too.
    fn keep_sample(&mut self, size: Option<usize>, seed: u64) {
        let mut automatic: Vec<_> = self.mutants.extract_if(.., |planned| planned.automatic().is_some()).collect();
        self.sample = size.map(|taken| Sample { taken, of: automatic.len() }).filter(|it| it.taken < it.of);
        if let Some(Sample { taken, of }) = self.sample {
            note(&format!("Taking a sample: {taken} of {of} automatic mutants"));
        }
        auto::sample(&mut automatic, size.unwrap_or(usize::MAX), seed, |planned| &planned.mutant.name);
        self.mutants.extend(automatic);
    }

    fn keep_touched(&mut self, diff: &Path) -> Result<()> {
        let touched = Touched::new(self.project, &read_diff(diff)?).with_context(|| diff.display().to_string())?;
        let covering = self.mutants.iter().filter(|planned| touched.file_of(planned)).flat_map(|it| it.gates.clone());
        let covering: HashSet<_> = covering.map(|gate| &gate.name).collect();
        self.mutants.retain(|planned| touched.mutant(&planned.mutant) || touched.gates_of(planned));
        self.gates.retain_mut(|planned| {
            planned.floor = planned.floor.filter(|mutant| touched.gate(planned.gate) || touched.mutant(mutant));
            let is_touched = touched.gate(planned.gate) || covering.contains(&planned.gate.name);
            is_touched || planned.floor.is_some() || is_needed(&self.mutants, planned.gate)
        });
        self.is_untouched = self.gates.is_empty();
        Ok(())
    }

    /// Deals out the mutants in turn, and then the floors and the gates that have no mutant.
    fn keep_shard(&mut self, shard: Shard) {
        let gates = Vec::from_iter(self.gates.iter().map(|it| (&it.gate.name, it.floor.is_some())));
        let mutants = Vec::from_iter(self.mutants.iter().map(|it| (&it.mutant.name, &it.gates[0].name)));
        self.shard = Some((shard, blake3::hash(format!("{gates:?} {mutants:?}").as_bytes()).to_string()));
        let mut turns = (0..shard.count).cycle().map(|turn| turn == shard.index);
        let mut ours = || turns.next().unwrap_or_default();
        let mut bare = Vec::from_iter(self.gates.iter().map(|it| !is_needed(&self.mutants, it.gate))).into_iter();
        self.mutants.retain(|_| ours());
        self.gates.retain_mut(|planned| {
            let has_more = (bare.next() == Some(true) || planned.floor.is_some()) && ours();
            planned.floor = planned.floor.filter(|_| has_more);
            has_more || is_needed(&self.mutants, planned.gate)
        });
    }
}

fn matching<'a>(project: &'a Project, globs: &[String]) -> Result<Vec<&'a GateSpec>> {
    let gates = &project.manifest.gates;
    ensure!(!gates.is_empty(), "there are no gates to run; add a [gates.NAME] table");
    let mut matchers = Vec::new();
    for glob in globs {
        matchers.push(Glob::new(glob).context("--gate")?.compile_matcher());
        if !gates.iter().any(|gate| matchers[matchers.len() - 1].is_match(&gate.name)) {
            project.gate(glob).context("--gate matches nothing")?;
        }
    }
    let is_wanted =
        |gate: &&GateSpec| globs.contains(&gate.name) || matchers.iter().any(|glob| glob.is_match(&gate.name));
    Ok(gates.iter().filter(|gate| globs.is_empty() || is_wanted(gate)).collect())
}

fn is_needed(mutants: &[Planned<'_>], gate: &GateSpec) -> bool {
    mutants.iter().any(|planned| planned.has_gate(gate))
}

fn automatic_by_name<'a>(project: &Project, gate: &'a GateSpec, name: &str) -> Result<Planned<'a>> {
    let generate = if name.contains(":probe:") { automatic::probes } else { automatic::generate };
    let generated = generate(project, [gate])?.mutants;
    let all = project.manifest.mutants.iter().chain(generated.iter().map(|planned| &planned.mutant));
    let known = all.map(|mutant| mutant.name.as_str()).chain(["all", "auto", "probe"]);
    let found = generated.iter().find(|planned| planned.mutant.name == name).cloned();
    found.ok_or_else(|| anyhow!(unknown_name("mutant", name, known)))
}

/// `-` is standard input.
fn read_diff(file: &Path) -> Result<Vec<u8>> {
    let path = if file == Path::new("-") { Path::new("/dev/stdin") } else { file };
    fs::read(path).with_context(|| format!("cannot read {}", file.display()))
}
