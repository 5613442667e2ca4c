//! `--in-diff` never passes a change that has made a test blind or red.

use crate::sandbox::{Ran, Sandbox};

/// Replaces text in a file, and runs the matrix on that change, in colour and under a message.
fn after(sandbox: &Sandbox, [file, old, new]: [&str; 3], words: &str) -> Ran {
    let before = sandbox.read(&format!("project/{file}"));
    sandbox.write(&format!("earlier/{file}"), &before);
    sandbox.write(&format!("project/{file}"), &before.replacen(old, new, 1));
    let diff = Ran::from(sandbox.program("diff").args([
        "-u",
        "--color=always",
        &format!("earlier/{file}"),
        &format!("project/{file}"),
    ]));
    sandbox.write("change.diff", &format!("A message.\n{}", diff.is(1, "@@").stdout));
    sandbox.on_project(&format!("matrix --in-diff change.diff {words}"))
}

fn compiled() -> Sandbox {
    let source = "int scale(int x) {\n    return x * 2;\n}\n\n#define SAFE\n\n\
        int shift(int x) {\n#ifdef SAFE\n    return x;\n#else\n    return x > 9 ? -x : x;\n#endif\n}\n";
    Sandbox::with(&[
        ("lab.toml", "build = 'cc *.c -o t'\n[gates.g]\nrun = './t'\nauto = [{ file = 'k.c' }, { file = 'close.c' }]"),
        ("k.c", source),
        ("close.c", "int is_close(int a, int b) {\n    return a == b;\n}\n"),
        (
            "t.c",
            "int scale(int), shift(int), is_close(int, int);\nint main(void) { return !is_close(scale(shift(3)), 6); }",
        ),
    ])
}

#[test]
fn a_line_that_is_deleted_or_commented_out_between_functions_selects_its_file() {
    for new in ["", "// #define SAFE\n"] {
        let planned = after(&compiled(), ["k.c", "#define SAFE\n", new], "--auto --plan --json");
        assert!(planned.is(0, "").json()["automatic"].as_u64() > Some(4), "{planned:?}");
    }
}

#[test]
fn a_deleted_function_and_a_changed_pragma_select_their_file() {
    for [old, new] in [["int spare(int x) {\n    return x;\n}\n", ""], ["pack(1)", "pack(4)"]] {
        let sandbox = compiled();
        sandbox.write(
            "project/k.c",
            &(sandbox.read("project/k.c") + "\nint spare(int x) {\n    return x;\n}\n\n#pragma pack(1)\n"),
        );
        let planned = after(&sandbox, ["k.c", old, new], "--auto --plan --json");
        assert!(planned.is(0, "").json()["automatic"].as_u64() > Some(4), "{planned:?}");
    }
}

#[test]
fn a_changed_function_that_offers_no_mutant_still_runs_its_test() {
    after(&compiled(), ["k.c", "x * 2", "x"], "--auto").is(4, "red on the real code");
}

#[test]
fn a_gutted_comparison_selects_its_gate_though_it_gets_mutants_itself() {
    let sandbox = compiled();
    after(&sandbox, ["close.c", "a == b", "a"], "--auto").is(2, "k.c:scale");
}

#[test]
fn a_file_that_one_gate_names_may_still_bear_on_another() {
    let manifest = "[gates.a]\nrun = ': lab tests; sh tests/a.sh'\nmutants = ['a']\n[gates.b]\nrun = 'sh b.sh 1'\nmutants = ['b']\n\
        [mutants.a]\nfile = 'k.sh'\nappend = 'A=2'\n[mutants.b]\nfile = 'k.sh'\nappend = 'B=2'\n";
    for change in [["lab.toml", "b.sh 1", "b.sh 9"], ["tests/slack.sh", "0", "9"], ["docs/cases.md", "0", "9"]] {
        let sandbox = Sandbox::with(&[
            ("lab.toml", manifest),
            ("k.sh", "A=1 B=1\n"),
            ("tests/a.sh", ". ./k.sh; [ $A = 1 ]\n"),
            ("tests/slack.sh", "SLACK=0\n"),
            ("docs/cases.md", "0\n"),
            ("common.sh", ". ./tests/slack.sh\n"),
            ("b.sh", ". ./k.sh; . ./common.sh; [ $B -le $(($1 + SLACK + $(cat 'docs/cases.md'))) ]\n"),
        ]);
        after(&sandbox, change, "").is(2, "b stayed green on broken code");
    }
}

#[test]
fn a_licence_or_a_plain_readme_is_prose() {
    for file in ["README", "LICENSE.txt"] {
        let sandbox = compiled();
        sandbox.write(&format!("project/{file}"), "Old\n");
        after(&sandbox, [file, "Old", "New"], "--auto").is(0, "nothing to test");
    }
}
