//! Joining shards and devices into one record.

use std::collections::{BTreeMap, HashMap, HashSet};

use crate::{Device, GateResult, Run, Sample, Scope, Shard};

/// Runs are named by the labels given to [`merge`].
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum MergeError {
    #[error("there are no runs to merge")]
    Nothing,
    #[error("{0} and {1} are runs of different source: make both from the same commit, with the same edits")]
    DifferentSource(String, String),
    #[error("{0} and {1} are runs with different seeds")]
    DifferentSeeds(String, String),
    #[error("{0} and {1} split the matrix into different numbers of shards")]
    DifferentSplits(String, String),
    #[error("{0} and {1} are shards of different selections: give every shard the same options")]
    DifferentSelections(String, String),
    #[error("shard {shard} is repeated: {first} and {second} both hold it")]
    RepeatedShard { shard: Shard, first: String, second: String },
    #[error("shard {shard} is missing for {device}, which has {found} of its {} shards", shard.count)]
    MissingShard { shard: Shard, device: Device, found: usize },
    #[error("{run} has mutant {mutant} of gate {gate} on {device}, repeated from an earlier run")]
    RepeatedMutant { run: String, gate: String, mutant: String, device: String },
}

/// Merges runs, each with a label for messages, such as its folder.
pub fn merge(mut runs: Vec<(String, Run)>) -> Result<Run, MergeError> {
    check_same_source(&runs)?;
    unite_shards(&mut runs)?;
    let mut runs = runs.into_iter();
    let (_, mut merged) = runs.next().ok_or(MergeError::Nothing)?;
    for (label, run) in runs {
        absorb(&mut merged, run, &label)?;
    }
    let several = merged.devices().len() > 1;
    for gate in &mut merged.gates {
        gate.device = several.then(|| gate.device.take().unwrap_or_else(|| merged.device.clone()));
    }
    (merged.shard, merged.selection_digest) = (None, None);
    keep_deciding_entries(&mut merged);
    Ok(merged.concluded())
}

/// An automatic mutant that several gates of one device share is one mutant.
fn keep_deciding_entries(run: &mut Run) {
    let mut deciding = HashMap::new();
    for (gate, mutant) in run.mutants().filter(|(gate, mutant)| gate.counts() && mutant.is_automatic()) {
        let own = (mutant.outcome.precedence(), gate.name.clone());
        let known = deciding.entry((gate.device.clone(), mutant.name.clone())).or_insert(own.clone());
        *known = std::cmp::max_by_key(own, known.clone(), |(precedence, _)| *precedence);
    }
    for GateResult { name, device, mutants, mutants_available, .. } in run.gates.iter_mut().filter(|gate| gate.counts())
    {
        let held = mutants.len();
        mutants.retain(|it| deciding.get(&(device.clone(), it.name.clone())).is_none_or(|(_, gate)| gate == name));
        *mutants_available = (held - mutants.len()).max(*mutants_available);
    }
}

fn check_same_source(runs: &[(String, Run)]) -> Result<(), MergeError> {
    let read = || runs.iter().flat_map(|(_, run)| &run.side_files).filter(|(_, file)| file.is_read);
    let side_digests =
        |run: &Run| Vec::from_iter(read().map(|(name, _)| run.side_files.get(name).map(|it| it.digest.clone())));
    for ((first, a), (second, b)) in runs.iter().zip(runs.iter().skip(1)) {
        if a.source_digest != b.source_digest || side_digests(a) != side_digests(b) {
            return Err(MergeError::DifferentSource(first.clone(), second.clone()));
        }
        if a.seed != b.seed {
            return Err(MergeError::DifferentSeeds(first.clone(), second.clone()));
        }
    }
    Ok(())
}

type Part<'a> = (&'a str, Shard, &'a mut Device, &'a Option<String>);

/// Checks that every split is whole. Runners are seldom all of one model, so the shards of an
/// architecture count as one device unless each model has a whole set.
fn unite_shards(runs: &mut [(String, Run)]) -> Result<(), MergeError> {
    let mut architectures = BTreeMap::<_, Vec<Part>>::new();
    for (label, run) in runs {
        if let Some(shard) = run.shard {
            architectures.entry((run.device.kind, run.device.arch.clone())).or_default().push((
                label,
                shard,
                &mut run.device,
                &run.selection_digest,
            ));
        }
    }
    for shards in architectures.values_mut() {
        let mut models = BTreeMap::<_, Vec<_>>::new();
        for part in shards.iter() {
            models.entry(part.2.name.clone()).or_default().push(part);
        }
        if let Err(apart) = models.values().try_for_each(|parts| check_whole(parts)) {
            let some_whole = models.values().any(|parts| check_whole(parts).is_ok());
            let name = models.into_keys().collect::<Vec<_>>().join(" + ");
            check_whole(&shards.iter().collect::<Vec<_>>())
                .map_err(|united| if some_whole { apart } else { united })?;
            shards.iter_mut().for_each(|part| part.2.name.clone_from(&name));
        }
    }
    Ok(())
}

fn check_whole(parts: &[&Part]) -> Result<(), MergeError> {
    let (first, Shard { count, .. }, device, selection) = parts[0];
    let mut holders = BTreeMap::new();
    for &&(label, shard, _, selected) in parts {
        if shard.count != *count {
            return Err(MergeError::DifferentSplits(first.to_string(), label.into()));
        }
        if selected != *selection {
            return Err(MergeError::DifferentSelections(first.to_string(), label.into()));
        }
        if let Some(first) = holders.insert(shard.index, label) {
            return Err(MergeError::RepeatedShard { shard, first: first.into(), second: label.into() });
        }
    }
    (0..*count).find(|index| !holders.contains_key(index)).map_or(Ok(()), |index| {
        let shard = Shard { index, count: *count };
        Err(MergeError::MissingShard { shard, device: Device::clone(device), found: holders.len() })
    })
}

/// Shards and devices repeat one sample. Runs of other gates add theirs.
fn joint_sample(merged: &Run, run: &Run) -> Option<Sample> {
    let first = merged.sample.or(run.sample)?;
    if run.shard.is_some() || run.gates.iter().any(|gate| merged.gates.iter().any(|known| known.name == gate.name)) {
        return Some(first);
    }
    let [a, b] = [merged, run].map(|run| {
        let all = run.mutants().filter(|(_, mutant)| mutant.is_automatic()).count();
        run.sample.unwrap_or(Sample { taken: all, of: all })
    });
    Some(Sample { taken: a.taken + b.taken, of: a.of + b.of })
}

fn absorb(merged: &mut Run, run: Run, label: &str) -> Result<(), MergeError> {
    let sample = joint_sample(merged, &run);
    merged.state = merged.state.max(run.state);
    merged.command = None;
    merged.commit = match (merged.commit.take(), run.commit) {
        (Some(known), Some(other)) if !known.split(" + ").any(|it| it == other) => Some(format!("{known} + {other}")),
        (known, other) => known.or(other),
    };
    merged.untouched &= run.untouched;
    merged.sample = sample;
    merged.side_files.extend(run.side_files.into_iter().filter(|(_, file)| file.is_read));
    merged.started = merged.started.min(run.started);
    merged.seconds += run.seconds;
    merged.sources.extend(run.sources);
    merged.source_functions.extend(run.source_functions);
    crate::reach::unite(&mut merged.functions, run.functions);
    for skipped in run.skipped {
        if !merged.skipped.contains(&skipped) {
            merged.skipped.push(skipped);
        }
    }
    for mut gate in run.gates {
        let device = gate.device.get_or_insert_with(|| run.device.clone()).clone();
        match merged.gates.iter().position(|known| known.name == gate.name && *merged.device_of(known) == device) {
            None => merged.gates.push(gate),
            Some(index) => join(&mut merged.gates[index], gate).map_err(|mutant| MergeError::RepeatedMutant {
                run: label.into(),
                gate: merged.gates[index].name.clone(),
                mutant,
                device: device.to_string(),
            })?,
        }
    }
    Ok(())
}

/// Joins two records of a gate on one device, keeping the worse of each. The error is a mutant that both hold.
fn join(gate: &mut GateResult, mut other: GateResult) -> Result<(), String> {
    let known: HashSet<&str> = gate.mutants.iter().map(|mutant| mutant.name.as_str()).collect();
    // Every shard may list what its device leaves out.
    other.mutants.retain(|mutant| !(mutant.is_left_out() && known.contains(mutant.name.as_str())));
    if let Some(mutant) = other.mutants.iter().find(|mutant| known.contains(mutant.name.as_str())) {
        return Err(mutant.name.clone());
    }
    gate.mutants.append(&mut other.mutants);
    if other.baseline.status > gate.baseline.status {
        gate.baseline = other.baseline;
    }
    if gate.scope != other.scope {
        gate.scope = if gate.control { Scope::Gate } else { Scope::Matrix };
    }
    gate.floor = gate.floor.into_iter().chain(other.floor).reduce(f64::max);
    gate.mutants_available = gate.mutants_available.max(other.mutants_available);
    Ok(())
}
