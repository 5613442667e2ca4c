//! Where automatic mutants enter a plan.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::{Context, Result, anyhow};
use exl3_mutants::auto::{self, Automatic};
use exl3_mutants::{AutoTarget, Gate, InnerPath};
use exl3_record::{Site, Skipped};

use crate::Project;
use crate::in_diff::INCLUDE;
use crate::project::Kind;

/// An automatic mutant. It is caught if any of its gates catches it.
#[derive(Clone)]
pub(crate) struct Candidate<'a> {
    pub automatic: Automatic,
    /// Never empty.
    pub gates: Vec<&'a Gate>,
}

/// Automatic mutants, each once, and the code that none could be made from.
#[derive(Default)]
pub(crate) struct Generated<'a> {
    pub candidates: Vec<Candidate<'a>>,
    pub skipped: Vec<Skipped>,
}

impl Candidate<'_> {
    pub fn name(&self) -> &str {
        &self.automatic.mutant.name
    }

    pub fn has_gate(&self, gate: &str) -> bool {
        self.gates.iter().any(|own| own.name == gate)
    }
}

pub(crate) fn gates_of_a_matrix(project: &Project) -> impl Iterator<Item = &Gate> {
    let is_whole_model = |gate: &Gate| match &project.kind {
        Kind::BuiltIn(built_in) => built_in.gates.iter().any(|own| own.name == gate.name && own.is_whole_model),
        _ => false,
    };
    project.manifest.gates.iter().filter(move |gate| !gate.control && !is_whole_model(gate))
}

pub(crate) fn generate<'a>(project: &Project, gates: impl IntoIterator<Item = &'a Gate>) -> Result<Generated<'a>> {
    let mut wanted: Vec<(AutoTarget, Vec<&Gate>)> = Vec::new();
    for gate in gates {
        for target in targets(project, gate) {
            match wanted.iter_mut().find(|(known, _)| *known == target) {
                Some((_, gates)) => gates.push(gate),
                None => wanted.push((target, vec![gate])),
            }
        }
    }
    let (mut generated, mut places) = (Generated::default(), HashMap::new());
    for (target, gates) in wanted {
        let found = auto::generate(project, &target).map_err(|why| anyhow!(why));
        let (mutants, unreadable) = found.with_context(|| format!("`auto` of gate `{}`", gates[0].name))?;
        // In the built-in kernels, such a branch is a CPU twin: part of the cpu device, and not of the engine.
        for automatic in mutants.into_iter().filter(|it| !it.host_only || project.tree().is_some()) {
            let place = *places.entry(automatic.mutant.name.clone()).or_insert(generated.candidates.len());
            if place == generated.candidates.len() {
                generated.candidates.push(Candidate { automatic, gates: Vec::new() });
            }
            let candidate = &mut generated.candidates[place];
            let new: Vec<_> = gates.iter().filter(|gate| !candidate.has_gate(&gate.name)).collect();
            candidate.gates.extend(new);
        }
        for lines in unreadable {
            let site = Site { file: target.file.to_string(), line: lines.line, end_line: lines.end_line };
            let skipped = Skipped { site, why: lines.why.to_owned() };
            if !generated.skipped.contains(&skipped) {
                generated.skipped.push(skipped);
            }
        }
    }
    Ok(generated)
}

/// What a gate's `auto` names; for a built-in gate, its kernel files and all that they include.
fn targets(project: &Project, gate: &Gate) -> Vec<AutoTarget> {
    let Kind::BuiltIn(built_in) = &project.kind else { return gate.auto.clone() };
    let own = built_in.gates.iter().filter(|own| own.name == gate.name).flat_map(|own| &own.files);
    let files = included(&built_in.kernels, own.map(String::as_str).collect()).into_iter().flat_map(InnerPath::new);
    files.map(|file| AutoTarget { file, functions: Vec::new() }).collect()
}

fn included<'a>(kernels: &'a BTreeMap<String, String>, mut pending: Vec<&'a str>) -> BTreeSet<&'a str> {
    let mut files = BTreeSet::new();
    while let Some(file) = pending.pop() {
        if let Some(text) = kernels.get(file).filter(|_| files.insert(file)) {
            pending.extend(INCLUDE.captures_iter(text).filter_map(|found| Some(found.get(1)?.as_str())));
        }
    }
    files
}
