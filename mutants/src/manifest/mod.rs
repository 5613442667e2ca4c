//! `lab.toml`, checked: gates, mutants and waivers. The built-in catalogue is several such files, merged.

mod document;
mod mutant_table;
mod schema;

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use serde_json::{Map, Value};
use toml::Spanned;

use self::document::Document;
pub use self::document::ManifestError;
use self::schema::{Allowance, GateTable, List, Oracle, ReachTable, Top, WaiverFile};
pub use self::schema::{AutoTarget, Pattern};
use crate::{DeviceKind, InnerPath, Mutant, unknown_name};

/// Reads a file that lies beside the manifest: a patch, or the waivers.
pub type ReadFile<'a> = &'a dyn Fn(&InnerPath) -> io::Result<Vec<u8>>;

#[derive(Clone, Debug, Default)]
pub struct Manifest {
    /// The top of the project, relative to the manifest's folder.
    pub root: Option<String>,
    pub setup: Vec<String>,
    pub build_timeout: Option<Duration>,
    pub env: BTreeMap<String, String>,
    pub exclude: Vec<String>,
    pub link: Vec<String>,
    /// In the order written, as are the mutants.
    pub gates: Vec<GateSpec>,
    pub mutants: Vec<Mutant>,
    pub waivers: Vec<Waiver>,
    pub waivers_file: Option<InnerPath>,
    /// Whether automatic mutants may share one build.
    pub switches: bool,
    pub reach: Option<ReachSpec>,
}

/// What `lab reach` marks, and how production is run.
#[derive(Clone, Debug)]
pub struct ReachSpec {
    /// Files or globs.
    pub files: Vec<InnerPath>,
    /// Its commands, as a gate's.
    pub production: GateSpec,
    pub allow: Vec<Allowance>,
}

/// A gate, with the project's `build`, `artifacts` and `env` filled in where it gives none.
#[derive(Clone, Debug, Default)]
pub struct GateSpec {
    pub name: String,
    pub about: Option<String>,
    pub run: Vec<String>,
    /// The options of `lab cases`, if `run` is an adapter whose outputs the oracle judges.
    pub oracle: Option<Map<String, Value>>,
    /// The only kind of device that it can run on.
    pub needs: Option<DeviceKind>,
    pub build: Vec<String>,
    pub artifacts: Vec<InnerPath>,
    pub env: BTreeMap<String, String>,
    pub metric: Option<Pattern>,
    pub tolerance: Option<f64>,
    pub timeout: Option<Duration>,
    pub expect: Option<Pattern>,
    pub skip_if: Option<Pattern>,
    pub fail_if: Option<Pattern>,
    pub control: bool,
    pub mutants: Vec<String>,
    pub floor: Option<String>,
    pub auto: Vec<AutoTarget>,
    /// For a built-in gate, the files that it runs.
    pub files: Vec<InnerPath>,
    /// It runs every kernel, and is too slow and too distant from each for the automatic mutants of a matrix.
    pub whole_model: bool,
}

/// Leave for one mutant to be missed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Waiver {
    pub mutant: String,
    /// `None` is every gate.
    pub gate: Option<String>,
    pub reason: String,
    /// For an automatic mutant, the fingerprint of the code that the reason rests on. The waiver lapses with it.
    pub code: Option<String>,
    /// The file and line where it is written.
    pub place: String,
}

/// A gate's mention of a mutant, checked once every file has been read.
struct Mention {
    mutant: String,
    as_floor: bool,
    place: String,
}

impl Manifest {
    /// Reads a project's `lab.toml`. `file` is its name in messages.
    pub fn parse(file: &str, bytes: &[u8], read: ReadFile<'_>) -> Result<Self, ManifestError> {
        Self::from_parts(&[(file.to_owned(), bytes)], read, true)
    }

    /// Reads the parts of a catalogue. Its gates run no commands, and any part may add to a gate's mutants.
    pub fn merge(parts: &[(String, &[u8])], read: ReadFile<'_>) -> Result<Self, ManifestError> {
        Self::from_parts(parts, read, false)
    }

    pub fn gate(&self, name: &str) -> Option<&GateSpec> {
        self.gates.iter().find(|gate| gate.name == name)
    }

    pub fn mutant(&self, name: &str) -> Option<&Mutant> {
        self.mutants.iter().find(|mutant| mutant.name == name)
    }

    /// The mutant to bisect on: the gate's `floor`, or else the first of its mutants that holds `{eps}`.
    pub fn floor_mutant(&self, gate: &GateSpec) -> Option<&Mutant> {
        gate.floor.iter().chain(&gate.mutants).filter_map(|name| self.mutant(name)).find(|mutant| mutant.has_eps())
    }

    pub fn waiver(&self, gate: &str, mutant: &str) -> Option<&Waiver> {
        self.waivers.iter().find(|waiver| waiver.mutant == mutant && waiver.gate.as_ref().is_none_or(|own| own == gate))
    }

    fn from_parts(parts: &[(String, &[u8])], read: ReadFile<'_>, commands: bool) -> Result<Self, ManifestError> {
        let (mut manifest, mut mentions) = (Self::default(), Vec::new());
        for (file, bytes) in parts {
            manifest.add(&Document::decode(file, bytes)?, read, commands, &mut mentions)?;
        }
        for Mention { mutant, as_floor, place } in mentions {
            let message = match manifest.mutant(&mutant) {
                None => unknown_name("mutant", &mutant, manifest.mutants.iter().map(|known| known.name.as_str())),
                Some(found) if as_floor && !found.has_eps() => format!("the floor mutant `{mutant}` holds no {{eps}}"),
                Some(_) => continue,
            };
            return Err(ManifestError { place, message });
        }
        Ok(manifest)
    }

    fn add(
        &mut self,
        document: &Document<'_>,
        read: ReadFile<'_>,
        commands: bool,
        mentions: &mut Vec<Mention>,
    ) -> Result<(), ManifestError> {
        let top: Top = document.parse()?;
        self.root = top.root;
        self.setup = items(top.setup);
        self.build_timeout = top.build_timeout.map(|seconds| seconds.0);
        self.env = top.env.into_iter().map(|(name, value)| (name.0, value)).collect();
        self.exclude = items(top.exclude);
        self.link = items(top.link);
        let shared = GateSpec {
            build: items(top.build),
            artifacts: items(top.artifacts),
            env: self.env.clone(),
            ..GateSpec::default()
        };
        self.switches = top.switches.unwrap_or(true);
        if let Some(table) = top.reach {
            let at = table.span().start;
            self.reach = Some(reach(table.into_inner(), &shared).map_err(|why| document.error(at, why))?);
        }
        for (at, name, table) in as_written(top.gates) {
            let listed = table.mutants.iter().map(|name| (name, false));
            mentions.extend(listed.chain(table.floor.iter().map(|name| (name, true))).map(|(name, as_floor)| {
                Mention { mutant: name.get_ref().clone(), as_floor, place: document.place(name.span().start) }
            }));
            if let Some(bad) = table.tolerance.as_ref().filter(|it| !(it.get_ref().is_finite() && *it.get_ref() > 0.0))
            {
                return Err(document.error(bad.span().start, "`tolerance` must be a number above 0"));
            }
            let gate = gate(name.clone(), table, &shared);
            self.add_gate(gate, commands).map_err(|why| document.error(at, format!("gate `{name}`: {why}")))?;
        }
        for (at, name, table) in as_written(top.mutants) {
            let mutant = match self.mutant(&name) {
                Some(_) => Err("another file defines it too".to_owned()),
                None => mutant_table::mutant(&name, table, read),
            };
            self.mutants.push(mutant.map_err(|why| document.error(at, format!("mutant `{name}`: {why}")))?);
        }
        let Some(waivers) = top.waivers else { return Ok(()) };
        let file = waivers.get_ref();
        self.waivers_file = Some(file.clone());
        let bytes =
            read(file).map_err(|why| document.error(waivers.span().start, format!("cannot read {file}: {why}")))?;
        self.add_waivers(file.as_str(), &bytes)
    }

    fn add_gate(&mut self, mut gate: GateSpec, commands: bool) -> Result<(), &'static str> {
        if commands && (gate.run.is_empty() || gate.run.iter().any(|command| command.trim().is_empty())) {
            return Err("it needs `run`, the command that runs the test");
        }
        if !commands && !gate.run.is_empty() {
            return Err("a built-in gate runs no command");
        }
        if gate.metric.as_ref().is_some_and(|metric| metric.0.captures_len() < 2) {
            return Err(r"`metric` needs a group around the number, as in 'error = (\S+)'");
        }
        let mutants = std::mem::take(&mut gate.mutants);
        let index = self.gates.iter().position(|known| known.name == gate.name).unwrap_or(self.gates.len());
        match self.gates.get_mut(index) {
            None => self.gates.push(gate),
            Some(known) if known.floor.is_some() && gate.floor.is_some() => {
                return Err("another file gives its `floor`");
            }
            Some(known) => {
                known.floor = known.floor.take().or(gate.floor);
                known.about = known.about.take().or(gate.about);
                known.timeout = known.timeout.max(gate.timeout);
                known.control |= gate.control;
                known.auto.extend(gate.auto);
            }
        }
        for mutant in mutants {
            if !self.gates[index].mutants.contains(&mutant) {
                self.gates[index].mutants.push(mutant);
            }
        }
        Ok(())
    }

    /// Whether each waiver matches a mutant is for the planner to check, which knows the automatic ones.
    pub fn add_waivers(&mut self, file: &str, bytes: &[u8]) -> Result<(), ManifestError> {
        let document = Document::decode(file, bytes)?;
        for table in document.parse::<WaiverFile>()?.waiver {
            let (at, mutant) = (table.mutant.span().start, table.mutant.into_inner());
            if table.reason.trim().is_empty() {
                return Err(document.error(at, format!("the waiver of `{mutant}` needs a reason")));
            }
            if self.waivers.iter().any(|known| known.mutant == mutant && known.gate == table.gate) {
                return Err(document.error(at, format!("`{mutant}` is waived twice")));
            }
            self.waivers.push(Waiver {
                mutant,
                gate: table.gate,
                reason: table.reason,
                code: table.code,
                place: document.place(at),
            });
        }
        Ok(())
    }
}

fn gate(name: String, table: GateTable, shared: &GateSpec) -> GateSpec {
    let mut env = shared.env.clone();
    env.extend(table.env.into_iter().map(|(name, value)| (name.0, value)));
    GateSpec {
        name,
        about: table.about,
        needs: table.needs,
        run: items(table.run),
        oracle: table.oracle.map(|oracle| match oracle {
            Oracle::Name(gate) => Map::from_iter([("gate".to_owned(), gate.into())]),
            Oracle::Table(table) => table,
        }),
        build: table.build.map_or_else(|| shared.build.clone(), |list| list.0),
        artifacts: table.artifacts.map_or_else(|| shared.artifacts.clone(), |list| list.0),
        env,
        metric: table.metric,
        tolerance: table.tolerance.map(Spanned::into_inner),
        timeout: table.timeout.map(|seconds| seconds.0),
        expect: table.expect,
        skip_if: table.skip_if,
        fail_if: table.fail_if,
        control: table.control,
        mutants: table.mutants.into_iter().map(Spanned::into_inner).collect(),
        floor: table.floor.map(Spanned::into_inner),
        auto: table.auto,
        files: Vec::new(),
        whole_model: false,
    }
}

fn reach(table: ReachTable, shared: &GateSpec) -> Result<ReachSpec, String> {
    let (files, run) = (table.files.0, table.production.0);
    if files.is_empty() || run.is_empty() || run.iter().any(|command| command.trim().is_empty()) {
        return Err(
            "[reach] needs `files` to mark, and `production`, the commands that run them as users do".to_owned()
        );
    }
    if let Some(bare) = table.allow.iter().find(|allowance| allowance.reason.trim().is_empty()) {
        return Err(format!("[reach]: allowing `{}` needs a reason", bare.function));
    }
    let production = GateSpec {
        name: "(production)".to_owned(),
        run,
        build: table.build.map_or_else(|| shared.build.clone(), |list| list.0),
        env: shared.env.clone(),
        ..GateSpec::default()
    };
    Ok(ReachSpec { files, production, allow: table.allow })
}

fn items<T>(list: Option<List<T>>) -> Vec<T> {
    list.map(|list| list.0).unwrap_or_default()
}

/// Each table with its offset and name, in the file's order.
fn as_written<T>(tables: BTreeMap<Spanned<String>, T>) -> Vec<(usize, String, T)> {
    let mut tables: Vec<_> =
        tables.into_iter().map(|(name, table)| (name.span().start, name.into_inner(), table)).collect();
    tables.sort_by_key(|(at, ..)| *at);
    tables
}
