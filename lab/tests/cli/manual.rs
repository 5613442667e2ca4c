//! The manual stays true: its commands are run, its links lead somewhere, and its reference is the help.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use regex::Regex;

use crate::sandbox::{Ran, Sandbox};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

fn pages() -> Vec<(PathBuf, String)> {
    let in_docs = fs::read_dir(format!("{ROOT}/docs")).unwrap().map(|entry| entry.unwrap().path());
    let files = in_docs.chain(["README.md", "CHANGELOG.md"].map(|name| Path::new(ROOT).join(name)));
    let files = files.filter(|file| file.extension().is_some_and(|it| it == "md"));
    files.map(|file| (file.clone(), fs::read_to_string(file).unwrap())).collect()
}

/// The first group of each match.
fn found<'a>(pattern: &str, text: &'a str) -> Vec<&'a str> {
    Regex::new(pattern).unwrap().captures_iter(text).map(|it| it.get(1).unwrap().as_str()).collect()
}

fn blocks<'a>(language: &str, page: &'a str) -> Vec<&'a str> {
    found(&format!("(?s)```{language}\n(.*?)```"), page)
}

#[test]
fn the_option_reference_is_the_command_lines_own_help() {
    let page = fs::read_to_string(format!("{ROOT}/docs/command-line.md")).unwrap();
    assert!(Sandbox::with(&[]).lab("reference").stdout == page, "run `lab reference > docs/command-line.md`");
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let anchor = |heading: &str| {
        heading.to_lowercase().replace(' ', "-").replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    let mut broken = Vec::new();
    for (file, page) in pages() {
        let prose = String::from_iter(page.split("```").step_by(2));
        for link in found(r"\]\(([^):]+)\)", &prose) {
            let (path, fragment) = link.split_once('#').unwrap_or((link, ""));
            let target = if path.is_empty() { file.clone() } else { file.with_file_name(path) };
            let text = fs::read_to_string(&target).unwrap_or_default();
            let has_heading =
                fragment.is_empty() || found("(?m)^#+ (.*)", &text).into_iter().any(|it| anchor(it) == fragment);
            broken.extend((!target.exists() || !has_heading).then(|| format!("{}: {link}", file.display())));
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

/// These need a GPU, a server or the reader's own files. With `--help` at its end, a command is only parsed.
#[test]
fn every_command_that_cannot_be_run_here_has_options_that_exist() {
    let sandbox = Sandbox::with(&[]);
    for (file, page) in pages() {
        for line in blocks("sh", &page).into_iter().flat_map(|block| found(r"(?m)(?:^|[|&] )lab ([^|&#>\\\n]*)", block))
        {
            let words = shlex::split(line).unwrap_or_else(|| panic!("{}: lab {line}", file.display()));
            let ran = Ran::from(sandbox.command("").args(words.iter().take_while(|word| *word != "--")).arg("--help"));
            assert_eq!(ran.exit, 0, "{}: lab {line}\n{}", file.display(), ran.stderr);
        }
    }
}

/// A pattern for output as the manual shows it. `…` skips text, and figures and spacing may differ between machines.
fn pattern_of(shown: &str) -> Regex {
    let part = |text: &str| {
        let words = text.split_whitespace().map(regex::escape).collect::<Vec<_>>().join(r"\s*");
        Regex::new(r"\d+(\\\.\d+)?(e(\\-)?\d+)?").unwrap().replace_all(&words, r"\d[\d.e-]*").into_owned()
    };
    Regex::new(&format!("(?s){}", shown.split(['…', '\n']).map(part).collect::<Vec<_>>().join(".*"))).unwrap()
}

#[test]
#[ignore = "needs what the examples need"]
fn every_console_session_prints_what_it_shows() {
    let sandbox = Sandbox::with(&[]);
    let folders = ["examples", "fixtures", "crates"].map(|folder| format!("{ROOT}/{folder}"));
    assert!(Command::new("cp").arg("-R").args(folders).arg(sandbox.path(".")).status().unwrap().success());
    let binaries = Path::new(env!("CARGO_BIN_EXE_lab")).parent().unwrap();
    let path = format!("{}:{}", binaries.display(), std::env::var("PATH").unwrap());
    let (pages, mut wrong) = (pages(), Vec::new());
    for (file, page) in &pages {
        // The commands of one page may build on each other.
        for step in blocks("console", page)
            .into_iter()
            .flat_map(|block| format!("\n{block}").split("\n$ ").skip(1).map(str::to_owned).collect::<Vec<_>>())
        {
            let (line, shown) = step.split_once('\n').unwrap_or((&step, ""));
            let ran = Ran::from(sandbox.program("sh").args(["-c", &format!("exec 2>&1; {line}")]).env("PATH", &path));
            if !pattern_of(shown).is_match(&ran.stdout) || (shown.trim().is_empty() && ran.exit != 0) {
                wrong.push(format!("{}: {line}\nshows:\n{shown}\nand printed:\n{}", file.display(), ran.stdout));
            }
        }
    }
    assert!(pages.iter().any(|(_, page)| !blocks("console", page).is_empty()));
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}
