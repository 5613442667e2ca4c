//! Help, mistakes, JSON and `lab init`.

use crate::sandbox::{Ran, Sandbox};

const MANIFEST: &str = "[gates.moe]\nrun = 'true'\n[mutants.double]\nfile = 'lab.toml'\nappend = '#'";

#[test]
fn help_is_grouped_and_succeeds() {
    let ran = Sandbox::with(&[]).lab("--help");
    ran.is(0, "Put gates on trial:\n  gate").is(0, "Examples:");
    assert!(!ran.stdout.contains("worker") && !ran.stdout.contains('\x1b'));
}

#[test]
fn mistakes_exit_1_with_a_suggestion_and_are_one_json_document_on_request() {
    let sandbox = Sandbox::with(&[("lab.toml", MANIFEST), ("typo/lab.toml", "\nbiuld = 'make'")]);
    for (words, says) in [
        ("matirx", "matrix"),
        ("gate moe --mutat double", "--mutate"),
        ("gate meo -d project", "did you mean `moe`?"),
        ("gate moe --mutate duoble -d project", "did you mean `double`?"),
        ("gate moe --mutate all -d project", "selects nothing"),
        ("gate moe --patch gone.diff -d project", "cannot read gone.diff"),
        ("gate moe --device oracle -d project", "for `lab run` alone"),
        ("matrix --shard 2/2", "K from 0"),
        ("matrix -d project -o project", "cannot be the project itself"),
        ("list -d project/typo", "project/typo/lab.toml:2: unknown key `biuld`; did you mean `build`?"),
        ("list -d nowhere", "cannot read nowhere/lab.toml"),
        ("report nowhere", "nowhere/run.json"),
    ] {
        assert_eq!(sandbox.lab(words).is(1, says).stdout, "");
        assert!(sandbox.lab(&format!("{words} --json")).is(1, "").json()["error"].as_str().unwrap().contains(says));
    }
}

#[test]
fn a_closed_pipe_is_quiet() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let sandbox = Sandbox::with(&[]);
    assert_eq!(Ran::from(sandbox.command("completions bash").stdout(writer)).is(0, "").stderr, "");
}

#[test]
fn completions_know_the_options() {
    Sandbox::with(&[]).lab("completions zsh").is(0, "--require-arch");
}

#[test]
fn init_fits_the_project_and_its_commented_lines_are_valid_too() {
    for (files, kind, line) in [
        (
            &[("CMakeLists.txt", ""), ("tests/CMakeLists.txt", "add_executable(test_moe a.cu)")][..],
            "CMake",
            "run = \"build/tests/test_moe\"",
        ),
        (&[("tests/test_moe.py", ""), ("moe.py", "")], "pytest", "# file = \"moe.py\""),
        (&[("Cargo.toml", "")], "cargo", "build = \"cargo test --no-run\""),
        (&[("a \"b\".cu", "")], "unknown", r#"# file = "a \"b\".cu""#),
    ] {
        let sandbox = Sandbox::with(files);
        sandbox.lab("init -d project").is(0, kind);
        let written = sandbox.read("project/lab.toml");
        assert!(written.contains(line), "{written}");
        sandbox.lab("list -d project").is(0, "no mutant");
        sandbox.lab("init -d project").is(1, "exists already");
        let is_setting = |line: &&str| line.starts_with('[') || line.split(' ').nth(1) == Some("=");
        let all: Vec<_> = written.lines().map(|line| line.trim_start_matches("# ")).filter(is_setting).collect();
        sandbox.write("project/lab.toml", &all.join("\n"));
        sandbox.lab("list -d project").is(5, "double");
    }
}
