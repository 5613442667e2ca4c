//! The tables of `lab.toml` as they are written. A key, once added here, is kept for ever.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use regex::{Regex, RegexBuilder};
use serde::Deserialize;
use serde::de::{self, Deserializer, SeqAccess, Visitor};
use serde_json::{Map, Value};
use toml::Spanned;

use crate::marks::Function;
use crate::{DeviceKind, InnerPath};

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(super) struct Top {
    pub root: Option<String>,
    pub setup: Option<List<String>>,
    pub build: Option<List<String>>,
    pub build_timeout: Option<Seconds>,
    pub artifacts: Option<List<InnerPath>>,
    #[serde(default)]
    pub env: BTreeMap<EnvName, String>,
    pub exclude: Option<List<String>>,
    pub link: Option<List<String>>,
    pub waivers: Option<Spanned<InnerPath>>,
    pub switches: Option<bool>,
    pub reach: Option<Spanned<ReachTable>>,
    #[serde(default)]
    pub gates: BTreeMap<Spanned<String>, GateTable>,
    #[serde(default)]
    pub mutants: BTreeMap<Spanned<String>, MutantTable>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as [gates.NAME]")]
pub(super) struct GateTable {
    pub about: Option<String>,
    pub run: Option<List<String>>,
    pub oracle: Option<Oracle>,
    pub needs: Option<DeviceKind>,
    pub build: Option<List<String>>,
    pub artifacts: Option<List<InnerPath>>,
    #[serde(default)]
    pub env: BTreeMap<EnvName, String>,
    pub metric: Option<Pattern>,
    pub tolerance: Option<Spanned<f64>>,
    pub timeout: Option<Seconds>,
    pub expect: Option<Pattern>,
    pub skip_if: Option<Pattern>,
    pub fail_if: Option<Pattern>,
    #[serde(default)]
    pub control: bool,
    #[serde(default)]
    pub mutants: Vec<Spanned<String>>,
    pub floor: Option<Spanned<String>>,
    #[serde(default)]
    pub auto: Vec<AutoTarget>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "the name of a built-in gate, or a table with `gate`")]
pub(super) enum Oracle {
    Name(String),
    Table(Map<String, Value>),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as [mutants.NAME]")]
pub(super) struct MutantTable {
    pub file: Option<InnerPath>,
    pub find: Option<String>,
    pub replace: Option<String>,
    pub append: Option<String>,
    pub within: Option<String>,
    pub count: Option<usize>,
    pub patch: Option<InnerPath>,
    pub edits: Option<Vec<EditTable>>,
    pub about: Option<String>,
    pub class: Option<String>,
    #[serde(default)]
    pub harmless: bool,
    pub only_on: Option<DeviceKind>,
    pub arch: Option<String>,
    #[serde(default)]
    pub faults: bool,
    #[serde(default)]
    pub hangs: bool,
    #[serde(default)]
    pub unlaunched: bool,
    #[serde(default)]
    pub try_first: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `find` and `replace`")]
pub(super) struct EditTable {
    pub file: Option<InnerPath>,
    pub find: Option<String>,
    pub replace: Option<String>,
    pub append: Option<String>,
    pub within: Option<String>,
    pub count: Option<usize>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct WaiverFile {
    #[serde(default)]
    pub waiver: Vec<WaiverTable>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `mutant` and `reason`")]
pub(super) struct WaiverTable {
    pub mutant: Spanned<String>,
    pub gate: Option<String>,
    pub reason: String,
    pub code: Option<String>,
}

/// Where automatic mutants are made: a file or a glob, or some of its functions.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `file`")]
pub struct AutoTarget {
    pub file: InnerPath,
    #[serde(default)]
    pub functions: Vec<String>,
    /// Globs of the functions that store a value.
    #[serde(default)]
    pub stores: Vec<String>,
}

impl AutoTarget {
    pub fn whole(file: InnerPath) -> Self {
        Self { file, functions: Vec::new(), stores: Vec::new() }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `files` and `production`")]
pub(super) struct ReachTable {
    pub files: List<InnerPath>,
    pub production: List<String>,
    pub build: Option<List<String>>,
    #[serde(default)]
    pub allow: Vec<Allowance>,
}

/// Leave for a function to be reached by tests only.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `function` and `reason`")]
pub struct Allowance {
    pub function: String,
    /// `None` is every file.
    pub file: Option<InnerPath>,
    pub reason: String,
}

impl Allowance {
    /// A namespace or a class before the name is not compared.
    pub fn covers(&self, function: &Function) -> bool {
        self.function.rsplit([':', '.']).next() == Some(&function.name)
            && self.file.as_ref().is_none_or(|file| *file == function.file)
    }
}

/// A regular expression over a test's output, in which `^` and `$` match at each line.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Pattern(pub Regex);

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let regex = RegexBuilder::new(&text).multi_line(true).crlf(true).build();
        regex.map(Self).map_err(|error| format!("not a regular expression: {error}"))
    }
}

#[derive(Deserialize)]
#[serde(try_from = "f64")]
pub(super) struct Seconds(pub Duration);

impl TryFrom<f64> for Seconds {
    type Error = String;

    fn try_from(seconds: f64) -> Result<Self, String> {
        if seconds > 0.0 && seconds <= 1e8 {
            Ok(Self(Duration::from_secs_f64(seconds)))
        } else {
            Err(format!("a time limit is a number of seconds above 0 and up to 1e8, not {seconds}"))
        }
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct EnvName(pub String);

impl TryFrom<String> for EnvName {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        if name.is_empty() || name.contains(['=', '\0']) {
            Err(format!("{name:?} cannot name an environment variable"))
        } else {
            Ok(Self(name))
        }
    }
}

/// One string, or a list of them.
pub(super) struct List<T>(pub Vec<T>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self(Vec::new()))
    }
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for List<T> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string or a list of strings")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self, E> {
        T::deserialize(de::value::StrDeserializer::new(text)).map(|item| Self(vec![item]))
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element()? {
            self.0.push(item);
        }
        Ok(self)
    }
}
