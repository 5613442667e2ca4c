//! Finding the waivers that no longer match a mutant, and writing new ones.

use std::fs;

use anyhow::{Context, Result, anyhow, ensure};
use exl3_mutants::{GateSpec, Waiver, closest, unknown_name};
use toml_edit::{ArrayOfTables, DocumentMut, Item, Table, value};

use crate::plan::Planned;
use crate::{Project, automatic};

/// The file that is started for a `lab.toml` that names none.
const NEW_FILE: &str = "lab-waivers.toml";

/// Every mutant of every gate, each with its gates.
fn every_mutant(project: &Project) -> Result<Vec<Planned<'_>>> {
    let gates = &project.manifest.gates;
    let named = gates.iter().flat_map(|gate| project.mutants_of(gate).map(move |mutant| Planned::named(mutant, gate)));
    Ok(named
        .chain(automatic::generate(project, gates)?.mutants)
        .chain(automatic::probes(project, gates)?.mutants)
        .collect())
}

/// A sentence for each waiver that matches no mutant, with the name that its mutant may have now.
pub(crate) fn stale(project: &Project) -> Result<Vec<String>> {
    let applies = |waiver: &Waiver, gate: &GateSpec| waiver.gate.as_ref().is_none_or(|own| *own == gate.name);
    let is_named =
        |it: &Waiver| project.manifest.gates.iter().any(|gate| applies(it, gate) && gate.mutants.contains(&it.mutant));
    let unmatched: Vec<_> = project.manifest.waivers.iter().filter(|waiver| !is_named(waiver)).collect();
    let mutants = if unmatched.is_empty() { Vec::new() } else { every_mutant(project)? };
    let sentence = |waiver: &Waiver| {
        let within_reach = mutants.iter().filter(|planned| planned.gates.iter().any(|gate| applies(waiver, gate)));
        if within_reach.clone().any(|planned| planned.mutant.name == waiver.mutant) {
            return None;
        }
        // An edit leaves an automatic mutant its file, function and operator, and changes the hash.
        let stem = |name: &str| name.rsplit_once(':').map(|(stem, _)| stem.to_owned());
        let kin =
            within_reach.filter(|it| it.waiver(project).is_none() && stem(&it.mutant.name) == stem(&waiver.mutant));
        let kin: Vec<_> = kin.map(|planned| planned.mutant.name.as_str()).collect();
        let likely = if stem(&waiver.mutant).is_some() { kin } else { Vec::from_iter(closest(&waiver.mutant, kin)) };
        let advice = if likely.is_empty() {
            "remove it".to_owned()
        } else {
            format!("it may now be `{}`", likely[..likely.len().min(3)].join("` or `"))
        };
        let gate = waiver.gate.as_ref().map_or("any gate".to_owned(), |gate| format!("gate `{gate}`"));
        Some(format!("{}: the waiver of `{}` matches no mutant of {gate}; {advice}", waiver.place, waiver.mutant))
    };
    Ok(unmatched.into_iter().filter_map(sentence).collect())
}

impl Project {
    /// Excuses a mutant, in place of any earlier waiver of it. Gives the file that was written.
    pub fn waive(&self, name: &str, gate: Option<&str>, reason: &str) -> Result<std::path::PathBuf> {
        ensure!(!reason.trim().is_empty(), "a waiver needs a reason");
        let (gate, mutants) = (gate.map(|name| self.gate(name)).transpose()?, every_mutant(self)?);
        let mut within_reach = mutants.iter().filter(|planned| gate.is_none_or(|gate| planned.has_gate(gate)));
        let known = within_reach.clone().map(|planned| planned.mutant.name.as_str());
        let planned = within_reach
            .find(|it| it.mutant.name == name)
            .ok_or_else(|| anyhow!(unknown_name("mutant", name, known)))?;

        let manifest =
            self.manifest_file.as_ref().context("the built-in gates' waivers are part of the lab's source")?;
        let file = manifest.with_file_name(self.manifest.waivers_file.as_ref().map_or(NEW_FILE, |file| file.as_str()));
        let is_new = self.manifest.waivers_file.is_none();
        ensure!(!is_new || !file.exists(), "{} exists; name it as `waivers` in {}", file.display(), manifest.display());
        let mut document = if is_new { DocumentMut::new() } else { read(&file)? };
        let tables =
            document.entry("waiver").or_insert(Item::ArrayOfTables(ArrayOfTables::new())).as_array_of_tables_mut();
        let tables =
            tables.with_context(|| format!("{}: waivers must be [[waiver]] tables to be added to", file.display()))?;
        let gate = gate.map(|gate| gate.name.as_str());
        let is_earlier =
            |table: &Table| table["mutant"].as_str() == Some(name) && table.get("gate").and_then(Item::as_str) == gate;
        let place = tables.iter().position(is_earlier).unwrap_or(tables.len());
        if place == tables.len() {
            tables.push(Table::new());
        }
        let code = planned.automatic().map(|automatic| automatic.fingerprint.as_str());
        let fields = [("mutant", Some(name)), ("gate", gate), ("reason", Some(reason)), ("code", code)];
        tables
            .get_mut(place)
            .into_iter()
            .for_each(|table| table.extend(fields.iter().filter_map(|(key, text)| Some((*key, value((*text)?))))));
        write(&file, &document)?;
        if is_new {
            let mut document = read(manifest)?;
            document["waivers"] = value(NEW_FILE);
            write(manifest, &document)?;
        }
        Ok(file)
    }
}

fn read(file: &std::path::Path) -> Result<DocumentMut> {
    let bytes = fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
    encoding_rs::UTF_8.decode(&bytes).0.parse().with_context(|| file.display().to_string())
}

/// Whole or not at all, and with the line endings that the file has.
fn write(file: &std::path::Path, document: &DocumentMut) -> Result<()> {
    let write = || -> Result<()> {
        let permissions = fs::File::options().append(true).create(true).open(file)?.metadata()?.permissions();
        let (real, text) = (file.canonicalize()?, document.to_string());
        let has_returns = fs::read(file)?.contains(&b'\r');
        let new = tempfile::Builder::new().permissions(permissions).tempfile_in(real.with_file_name(""))?;
        fs::write(&new, if has_returns { text.replace("\r\n", "\n").replace('\n', "\r\n") } else { text })?;
        Ok(new.persist(real).map(drop)?)
    };
    write().with_context(|| format!("cannot write {}", file.display()))
}
