//! Where automatic mutants enter a plan.

use std::collections::HashMap;

use anyhow::{Context, Result, anyhow};
use exl3_mutants::{AutoTarget, Gate, auto};
use exl3_record::{Site, Skipped};

use crate::Project;
use crate::plan::{Origin, Planned};

/// Automatic mutants, each once, and the code that none could be made from.
#[derive(Default)]
pub(crate) struct Generated<'a> {
    pub mutants: Vec<Planned<'a>>,
    pub skipped: Vec<Skipped>,
}

pub(crate) fn generate<'a>(project: &Project, gates: impl IntoIterator<Item = &'a Gate>) -> Result<Generated<'a>> {
    let mut wanted: Vec<(AutoTarget, Vec<&Gate>)> = Vec::new();
    for gate in gates {
        for target in gate.auto.iter().cloned() {
            match wanted.iter_mut().find(|(known, _)| *known == target) {
                Some((_, gates)) => gates.push(gate),
                None => wanted.push((target, vec![gate])),
            }
        }
    }
    let (mut generated, mut places) = (Generated::default(), HashMap::new());
    for (target, gates) in wanted {
        let found = auto::generate(project.source(), &target).map_err(|why| anyhow!(why));
        let (mutants, unreadable) = found.with_context(|| format!("`auto` of gate `{}`", gates[0].name))?;
        for automatic in mutants.into_iter().filter(|it| !it.host_only || project.mutates_host_branches) {
            let place = *places.entry(automatic.mutant.name.clone()).or_insert(generated.mutants.len());
            if place == generated.mutants.len() {
                let mutant = automatic.mutant.clone();
                generated.mutants.push(Planned {
                    mutant,
                    gates: Vec::new(),
                    origin: Origin::Automatic(automatic.into()),
                });
            }
            let planned = &mut generated.mutants[place];
            let new: Vec<_> = gates.iter().filter(|gate| !planned.has_gate(gate)).collect();
            planned.gates.extend(new);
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
