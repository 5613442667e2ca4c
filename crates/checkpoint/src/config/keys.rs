//! Typed, bounded reads from a JSON config, which note each problem and go on.

use std::ops::RangeInclusive;
use std::path::Path;

use serde_json::Value;

use crate::Problem;

pub(super) struct Keys<'a> {
    pub file: &'a Path,
    pub root: &'a Value,
    pub problems: Vec<Problem>,
}

impl<'a> Keys<'a> {
    pub fn refuse(&mut self, cause: String) {
        self.problems.push(Problem::in_file(self.file, cause));
    }

    /// The value at a dotted path. A null counts as absent.
    pub fn get(&self, key: &str) -> Option<&'a Value> {
        key.split('.').try_fold(self.root, |value, part| value.get(part)).filter(|value| !value.is_null())
    }

    /// The first of several spellings that is present.
    pub fn find<'k>(&self, spellings: &[&'k str]) -> Option<(&'k str, &'a Value)> {
        spellings.iter().find_map(|&key| Some((key, self.get(key)?)))
    }

    /// A whole number, which may be written as a float. After a problem, the lowest allowed.
    pub fn whole(&mut self, key: &str, value: &Value, allowed: RangeInclusive<usize>) -> usize {
        let (low, high) = allowed.into_inner();
        let number = value.as_f64().filter(|n| n.fract() == 0.0 && (low as f64..=high as f64).contains(n));
        number.map(|n| n as usize).unwrap_or_else(|| {
            self.refuse(format!("`{key}` must be a whole number within the limits {low} to {high}, not {value}"));
            low
        })
    }

    pub fn count(&mut self, spellings: &[&str], allowed: RangeInclusive<usize>, default: Option<usize>) -> usize {
        match self.find(spellings) {
            Some((key, value)) => self.whole(key, value, allowed),
            None => self.or_missing(spellings[0], default).unwrap_or(*allowed.start()),
        }
    }

    pub fn real(&mut self, spellings: &[&str], allowed: RangeInclusive<f64>, default: Option<f64>) -> f64 {
        let (low, high) = allowed.into_inner();
        let Some((key, value)) = self.find(spellings) else {
            return self.or_missing(spellings[0], default).unwrap_or(low);
        };
        value.as_f64().filter(|n| (low..=high).contains(n)).unwrap_or_else(|| {
            self.refuse(format!("`{key}` must be a number within the limits {low:?} to {high:?}, not {value}"));
            low
        })
    }

    pub fn list(&mut self, key: &str) -> Option<&'a [Value]> {
        let value = self.get(key)?;
        if !value.is_array() {
            self.refuse(format!("`{key}` must be a list, not {value}"));
        }
        value.as_array().map(Vec::as_slice)
    }

    /// Refuses a setting that would change the arithmetic, were it anything but `supported`.
    pub fn only(&mut self, key: &str, supported: impl Into<Value>) {
        let supported = supported.into();
        let same = |value: &Value| *value == supported || value.is_number() && value.as_f64() == supported.as_f64();
        if let Some(value) = self.get(key).filter(|value| !same(value)) {
            self.refuse(format!("`{key}` is {value}, and only {supported} is supported"));
        }
    }

    fn or_missing<T>(&mut self, key: &str, default: Option<T>) -> Option<T> {
        if default.is_none() {
            self.refuse(format!("`{key}` is missing"));
        }
        default
    }
}
