//! A kept copy, and kept results, give the verdict that a first run would.

use std::fs;

use crate::evidence::project;
use crate::sandbox::{Ran, Sandbox};

/// Builds each test in `tests` once, and again only if that test or `k.c` is newer.
const MAKE: &str =
    "for t in tests/*.c; do p=${t%.c}.run; [ $p -nt $t -a $p -nt k.c ] || cc $(cat flags) $MORE $1 $t k.c -o $p; done";

fn sharp() -> Sandbox {
    let test = "#include \"../tolerance.h\"\nint f(int);\nint main(void) { return f(3) - 6 > TOLERANCE; }";
    let files = [
        ("make.sh", MAKE),
        ("flags", ""),
        ("k.c", "int f(int x) { return x * 2; }"),
        ("tolerance.h", "#ifndef TOLERANCE\n#define TOLERANCE 0\n#endif\n"),
        ("tests/sharp.c", test),
        ("tests/smoke.c", "int f(int);\nint main(void) { return f(0); }"),
    ];
    let keys = "build = 'sh make.sh'\n[gates.g]\nrun = 'for p in tests/*.run; do $p || exit; done'";
    let sandbox = project(keys, "k.c", &[["m", "* 2", "* 3"]], &files);
    sandbox.on_project("matrix").is(0, "caught");
    sandbox
}

#[test]
fn a_change_that_the_build_would_overlook_starts_a_new_copy() {
    for (file, old, new) in [
        ("flags", "", "-DTOLERANCE=9"),
        ("tolerance.h", "TOLERANCE 0", "TOLERANCE 9"),
        ("lab.toml", "make.sh", "make.sh -DTOLERANCE=9"),
    ] {
        let (sandbox, file) = (sharp(), format!("project/{file}"));
        sandbox.write(&file, &sandbox.read(&file).replacen(old, new, 1));
        sandbox.on_project("matrix").is(2, "Copying the project");
    }
    let sandbox = sharp();
    let mut command = sandbox.command("matrix -d project --scratch scratch");
    Ran::from(command.env("MORE", "-DTOLERANCE=9")).is(2, "since the variable MORE has changed");
    let sandbox = sharp();
    fs::remove_file(sandbox.path("project/tests/sharp.c")).unwrap();
    sandbox.on_project("matrix").is(2, "since tests/sharp.c is gone");
}

#[test]
fn the_copy_is_kept_over_new_prose_and_an_edit_that_the_build_has_a_record_of() {
    let files =
        [("k.h", "int f(int x) { return x * 2; }"), ("t.c", "#include \"k.h\"\nint main(void) { return f(3) != 6; }")];
    let sandbox = project("build = 'cc -MD t.c -o t'\n[gates.g]\nrun = './t'", "k.h", &[["m", "* 2", "* 3"]], &files);
    sandbox.on_project("matrix").is(0, "Copying");
    sandbox.write("project/k.h", "int f(int y) { return y * 2; }");
    ["NOTES.md", "slurm-1.out", ".cache/clangd/k.idx"]
        .iter()
        .for_each(|it| sandbox.write(&format!("project/{it}"), ""));
    assert!(!sandbox.on_project("matrix").is(0, "caught").stderr.contains("Copying"));
}

#[test]
fn setup_runs_again_when_a_file_appears_that_it_may_have_looked_for() {
    let keys = "setup = 'cat limit local/limit >made 2>/dev/null; true'\n[gates.g]\nrun = '. ./k.sh; [ $A -le $(tail -n 1 made) ]'";
    let sandbox = project(keys, "k.sh", &[["m", "1", "2"]], &[("k.sh", "A=1"), ("limit", "1\n"), ("local/other", "")]);
    sandbox.on_project("matrix").is(0, "caught");
    sandbox.write("project/local/limit", "9\n");
    sandbox.on_project("matrix").is(2, "since local/limit is new");
}

#[test]
fn a_result_is_not_kept_once_a_check_that_compiles_to_nothing_is_gutted() {
    let test = |check: &str| format!("#include \"k.h\"\nint main(void) {{ return !(f(3) {check}); }}");
    let files = [("k.h", "static int f(int x) { return x * 2; }"), ("t.c", &test("== 6"))];
    let keys = "build = 'cc -O2 t.c -o t'\nartifacts = 't'\n[gates.g]\nrun = './t'";
    let sandbox = project(keys, "k.h", &[["m", "* 2", "* 3"]], &files);
    sandbox.on_project("matrix").is(0, "caught");
    sandbox.write("project/t.c", &test("> 0"));
    sandbox.on_project("matrix --resume").is(5, "0 of 1 results still hold");
}

#[test]
fn a_result_is_kept_over_a_new_variable_unless_the_project_names_it() {
    let keys = "[gates.g]\nrun = '. ./k.sh; [ $A = 1 -o -n \"$DETERMINISTIC\" ]'";
    let sandbox = project(keys, "k.sh", &[["m", "1", "2"]], &[("k.sh", "A=1")]);
    sandbox.on_project("matrix").is(0, "caught");
    let resumed = |name| Ran::from(sandbox.command("matrix --resume -d project --scratch scratch").env(name, "1"));
    resumed("HISTORY_ID").is(0, "1 of 1 results still hold");
    resumed("DETERMINISTIC").is(2, "0 of 1 results still hold");
}
