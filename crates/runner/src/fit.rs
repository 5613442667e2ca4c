//! Finds which of many insertions into the source compile together, in few builds.

use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::LazyLock;

use anyhow::Result;
use exl3_mutants::InnerPath;
use regex::Regex;

/// `a.cu:12:` of GCC and Clang, `a.cu(12):` of nvcc, and the places that nvcc gives in words.
static PLACE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"([^\s:()]+\.[a-z]{1,3})[:(](\d+)[:)]|at line (\d+)(?: of ([^\s:()]+))?").expect("a fixed pattern")
});

pub(crate) struct Inserted<'a> {
    pub file: &'a InnerPath,
    /// Of its expression, and of its function.
    pub lines: [&'a RangeInclusive<usize>; 2],
}

/// A build that succeeded, or the log of one that did not.
pub(crate) type Attempt<T> = std::result::Result<T, String>;

/// `build` is given the indices to keep, in order. The error is the log of a failure that none of them explains.
///
/// Whom a log blames is a guess, but a wrong one only costs that insertion its place.
pub(crate) fn fit<T>(
    inserted: &[Inserted<'_>],
    mut build: impl FnMut(&[usize]) -> Result<Attempt<T>>,
) -> Result<Attempt<(Vec<usize>, T)>> {
    let (mut kept, mut builds_left) = (Vec::from_iter(0..inserted.len()), inserted.len() / 8 + 8);
    loop {
        let log = match build(&kept)? {
            Ok(built) => return Ok(Ok((kept, built))),
            Err(log) => log,
        };
        let mut blamed = blamed(inserted, &kept, &log);
        if blamed.is_empty() {
            // The log names no line, so the shortest run that fails is sought.
            let (mut good, mut bad) = (0usize, kept.len());
            while bad - good > 1 && builds_left > 0 {
                let middle = good.midpoint(bad);
                *(if build(&kept[..middle])?.is_ok() { &mut good } else { &mut bad }) = middle;
                builds_left -= 1;
            }
            blamed = kept[good..if builds_left == 0 { kept.len() } else { bad }].to_vec();
        }
        kept.retain(|index| blamed.binary_search(index).is_err());
        if kept.is_empty() || builds_left == 0 && blamed.len() == 1 {
            return Ok(Err(log));
        }
        builds_left = builds_left.saturating_sub(1);
    }
}

pub(crate) fn first_error(log: &str) -> &str {
    log.lines()
        .find(|line| line.contains("error") && !line.starts_with("$ "))
        .or(log.lines().last())
        .unwrap_or_default()
}

/// Those in the expressions that the errors name; or else in their functions; or else in their files.
fn blamed(inserted: &[Inserted<'_>], kept: &[usize], log: &str) -> Vec<usize> {
    let places = places(log);
    let within = |level: usize| {
        let is_named = |it: &Inserted<'_>| {
            places.iter().any(|(file, line)| {
                let name = it.file.as_ref().file_name();
                Path::new(file).file_name() == name && it.lines.get(level).is_none_or(|lines| lines.contains(line))
            })
        };
        Vec::from_iter(kept.iter().copied().filter(|index| is_named(&inserted[*index])))
    };
    (0..3).map(within).find(|blamed| !blamed.is_empty()).unwrap_or_default()
}

/// Those of errors and of their notes. Warnings and their notes do not count.
fn places(log: &str) -> Vec<(&str, usize)> {
    let (mut places, mut file, mut is_warning) = (Vec::new(), "", false);
    for line in log.lines() {
        is_warning = !line.contains("error") && (is_warning || line.contains(": warning"));
        let is_include = line.starts_with("In file included") || line.trim_start().starts_with("from ");
        if !is_warning && !is_include || line.contains("required from here") {
            for found in PLACE.captures_iter(line) {
                file = found.get(1).or(found.get(4)).map_or(file, |name| name.as_str());
                places.extend(found.get(2).or(found.get(3)).and_then(|it| Some((file, it.as_str().parse().ok()?))));
            }
        }
    }
    places
}

#[test]
fn only_what_does_not_compile_is_dropped_whether_or_not_the_log_says_where() {
    let (file, function) = (InnerPath::new("src/k.cu").unwrap(), 1..=200);
    let lines: Vec<_> = (1..=200).map(|line| line..=line).collect();
    let inserted: Vec<_> = lines.iter().map(|line| Inserted { file: &file, lines: [line, &function] }).collect();
    type LogOfFailure = fn(usize) -> String;
    let logs: [(LogOfFailure, usize); 3] = [
        (|line| format!("../src/k.cu:3:1: warning: unused\n../src/k.cu:{line}:9: error: conversion from int"), 3),
        (|line| format!("/a/src/k.cu(900): error: not constant\n note: (declared at line {line})"), 3),
        (|_| "make: failed".to_owned(), 19),
    ];
    for (log, most_builds) in logs {
        let mut builds = 0;
        let build = |kept: &[usize]| {
            builds += 1;
            Ok(kept.iter().find(|index| [17, 150].contains(*index)).map_or(Ok(()), |index| Err(log(index + 1))))
        };
        let (kept, ()) = fit(&inserted, build).unwrap().unwrap();
        assert!(kept.len() == 198 && builds <= most_builds, "{} kept in {builds} builds", kept.len());
    }
    assert!(fit(&inserted, |_| Ok(Err::<(), _>("broken".to_owned()))).unwrap().is_err());
}
