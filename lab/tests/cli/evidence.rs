//! A miss needs proof that the mutant ran, a catch that the mutant caused it, and a pass that something was tried.

use std::process::Command;

use crate::sandbox::{Ran, Sandbox, signal, wait_until};

/// One gate, `g`, with these mutants of `file`: a name, what to find, and what to put there.
pub fn project(keys: &str, file: &str, mutants: &[[&str; 3]], files: &[(&str, &str)]) -> Sandbox {
    let names: Vec<_> = mutants.iter().map(|[name, ..]| name).collect();
    let table = |[name, find, new]: &[&str; 3]| {
        format!("[mutants.{name}]\nfile = '{file}'\nfind = '{find}'\nreplace = '{new}'\n")
    };
    let sandbox = Sandbox::with(files);
    sandbox.write(
        "project/lab.toml",
        &format!("{keys}\nmutants = {names:?}\n{}", String::from_iter(mutants.iter().map(table))),
    );
    sandbox
}

/// Asserts that each mutant's name starts with its outcome.
#[track_caller]
pub fn has_outcomes_as_named(sandbox: &Sandbox) {
    for line in sandbox.outcomes("lab.out") {
        let (name, outcome) = line.split_once(' ').unwrap();
        assert!(name[2..].starts_with(outcome), "{line}: {}", sandbox.read("lab.out/summary.md"));
    }
    assert!(!sandbox.read("lab.out/run.json").contains("could be traced"), "{}", sandbox.read("lab.out/summary.md"));
}

#[test]
fn in_cpp_only_a_line_that_ran_is_missed() {
    let source = "\
#define START 10
constexpr int STEP = 11;
constexpr int STRIDE = STEP;
int checked(int x) { return x * 2; }
int loose(int x) {
    int sum = START;
#pragma GCC unroll 2
    for (int i = 0; i < 4; i++) sum += 3;
    if (x > 100) sum += 5;
    sum += 9;
#ifdef NEVER
    sum += 6;
#endif
    return x > 100 ? sum - 7 : sum - 8;
}
int idle(int x) { return x - 1 + STRIDE; }  // Not x / 4.
struct Tile { int n; Tile(int a) : n(a * 12) {} Tile(int a, int b) : n(a * b * 13) {} };
int early(int x) { do { if (x < 99) break; } while (x-- > 14); return x; }
int main(int x, char**) { loose(early(Tile(x).n)); return checked(x) != 2; }
";
    let mutants = [
        ["caught", "x * 2", "x * 3"],
        ["missed-in-loop", "+= 3", "+= 4"],
        ["missed-under-pragma", "i < 4", "i < 5"],
        ["missed-deletion", "sum += 9;", ""],
        ["missed-arm", "- 8", "+ 8"],
        ["missed-macro", "START 10", "START 20"],
        ["uncovered-constant", "= 11", "= 12"],
        ["uncovered-arm", "- 7", "+ 7"],
        ["uncovered-branch", "+= 5", "+= 4"],
        ["uncovered-function", "x - 1", "x + 1"],
        ["missed-initializer", "* 12", "* 11"],
        ["uncovered-initializer", "* 13", "* 14"],
        ["uncovered-condition", "> 14", "> 15"],
        ["not-built-comment", "x / 4", "x / 5"],
        ["not-built-inactive", "+= 6", "+= 4"],
    ];
    // As with nvcc's anonymous namespaces, no two builds have the same code.
    let keys = "build = 'echo \"int n = $$;\" >n.cpp; c++ -Wall -Wextra -pedantic -Werror k.cpp n.cpp -o t'\nartifacts = 't'\n[gates.g]\nrun = './t'";
    let sandbox = project(keys, "k.cpp", &mutants, &[("k.cpp", source)]);
    sandbox.on_project("matrix").is(5, "inactive #if").is(5, "Add a case that executes");
    has_outcomes_as_named(&sandbox);
}

#[test]
fn what_a_header_defines_is_missed_only_where_a_use_of_it_ran() {
    let header = "\
#ifndef K_H
#define K_H
#define SCALE 10
#define CLAMP(x) ((x) > 11 ? 11 : (x))
#define BLOCK 12
constexpr int STEP = 13, SPARE = 14;
static_assert(STEP > 0);
struct Tile { static constexpr int ROWS = 15; static constexpr int IDLE = 16; char bytes[17]; };
template <int WIDTH = 18> int wide() { return WIDTH; }
int used(int x, int by = 19);
int idle(int x);
#endif
";
    let source = "#include \"k.h\"\nint used(int x, int by) { return x * SCALE + by + Tile::ROWS + sizeof(Tile); }\n\
        constexpr int STRIDE = STEP;\nint idle(int x) { return CLAMP(x) + STRIDE + BLOCK + Tile::IDLE + wide(); }";
    let files = [
        ("k.h", header),
        ("k.cpp", source),
        ("other.cpp", "#define BLOCK 1\nint other() { return BLOCK; }"),
        ("t.cpp", "#include \"k.h\"\nint other();\nint main(int x, char**) { used(x); other(); }"),
    ];
    let mutants = [
        ["missed-macro", "10", "20"],
        ["missed-member", "15", "25"],
        ["missed-layout", "17", "27"],
        ["missed-default", "19", "29"],
        ["uncovered-macro", "> 11", "> 21"],
        ["uncovered-namesake", "12", "22"],
        ["uncovered-through-a-constant", "13", "23"],
        ["uncovered-unused", "14", "24"],
        ["uncovered-member", "16", "26"],
        ["uncovered-template", "18", "28"],
    ];
    let sandbox =
        project("build = 'c++ -std=c++17 -Wall -Werror *.cpp -o t'\n[gates.g]\nrun = './t'", "k.h", &mutants, &files);
    sandbox.on_project("matrix").is(2, "");
    has_outcomes_as_named(&sandbox);
}

#[test]
fn in_shell_a_test_that_ignores_every_failure_still_misses() {
    let source = "f() { [ $1 = on ] && X=1; Y=1; }\ng() {\n  cat <<E\nZ=1\nE\n}\n";
    let mutants = [["missed", "Y=1", "Y=2"], ["uncovered", "X=1", "X=2"], ["missed-document", "Z=1", "Z=2"]];
    let sandbox =
        project("[gates.g]\nrun = '(. ./k.sh; f off; g) >/dev/null 2>&1; true'", "k.sh", &mutants, &[("k.sh", source)]);
    sandbox.on_project("matrix").is(2, "");
    has_outcomes_as_named(&sandbox);
}

#[test]
fn in_rust_only_a_line_that_ran_is_missed() {
    let source = "const ONE: usize = 30;\nconst MORE: usize = 40;\n\
        fn f(x: usize) -> usize { match x { 1 => 10 + ONE, _ => 20 + MORE } }\nfn main() { f(std::env::args().len()); }\n";
    let mutants = [
        ["missed", "10", "11"],
        ["uncovered", "20", "21"],
        ["missed-constant", "30", "31"],
        ["uncovered-constant", "40", "41"],
    ];
    let sandbox =
        project("build = 'rustc -D warnings k.rs'\n[gates.g]\nrun = './k'", "k.rs", &mutants, &[("k.rs", source)]);
    sandbox.on_project("matrix").is(2, "");
    has_outcomes_as_named(&sandbox);
}

#[test]
#[ignore = "needs python3"]
fn in_python_a_module_that_cannot_be_imported_or_is_imported_from_elsewhere_is_no_verdict() {
    let source = "'''Doc.'''\nfrom __future__ import annotations\nSCALE = 2\ndef f(x): return x * SCALE\n\
        def loose(x):\n    if x > 9:\n        x += 1\n    elif x > 5: x += 2\n    return x - 3 if x else x - 4\n";
    let mutants = [
        ["caught", "SCALE = 2", "SCALE = 3"],
        ["missed", "- 3", "+ 3"],
        ["missed-condition", "> 5", "> 6"],
        ["uncovered-arm", "- 4", "+ 4"],
        ["uncovered-branch", "x += 1", "x += 5"],
        ["uncovered-same-line", "x += 2", "x += 5"],
        ["unviable-syntax", "x * SCALE", "x * * SCALE"],
        ["unviable-import", "def f(", "def g("],
        ["unviable-name", "SCALE = 2", "SCALE = undefined"],
    ];
    let files = [("src/k.py", source), ("t.py", "import k\nfrom k import f\nk.loose(1)\nassert f(3) == 6")];
    let sandbox = project("[gates.g]\nrun = 'PYTHONPATH=src python3 t.py'", "src/k.py", &mutants, &files);
    sandbox.on_project("matrix").is(5, "could not be compiled or loaded");
    has_outcomes_as_named(&sandbox);
    sandbox.write("project/lab.toml", &sandbox.read("project/lab.toml").replace("=src", "=$SANDBOX/project/src"));
    sandbox.on_project("gate g --mutate caught").is(5, "An editable install");
    assert_eq!(sandbox.outcomes("lab.out"), ["g/caught not-built"]);
}

const LIBRARY: (&str, &str) = ("k.cpp", "extern \"C\" int f(int x) { return x * 2; }");

#[test]
fn a_library_that_an_rpath_takes_from_the_original_is_not_built() {
    let build = "c++ -shared -fPIC k.cpp -o libk.so && c++ t.cpp -L. -lk -Wl,-rpath,$SANDBOX/project -o t";
    let files = [LIBRARY, ("t.cpp", "extern \"C\" int f(int); int main() { return f(3) != 6; }")];
    let keys = format!("build = '{build}'\nartifacts = 'libk.so'\n[gates.g]\nrun = './t'");
    let sandbox = project(&keys, "k.cpp", &[["not-built", "* 2", "* 3"]], &files);
    Command::new("sh").args(["-c", build]).current_dir(sandbox.path("project")).status().unwrap();
    sandbox.on_project("matrix").is(5, "An rpath");
    has_outcomes_as_named(&sandbox);
}

#[test]
fn a_library_that_cannot_be_loaded_catches_nothing() {
    let test = "#include <dlfcn.h>\nint main() { return !dlopen(\"./libk.so\", RTLD_NOW); }";
    let keys = "build = 'c++ -shared -fPIC k.cpp -o libk.so && c++ t.cpp -ldl -o t'\n[gates.g]\nrun = './t'";
    let sandbox = project(
        keys,
        "k.cpp",
        &[["unviable", "return", "void __trap(); __trap(); return"]],
        &[LIBRARY, ("t.cpp", test)],
    );
    sandbox.on_project("matrix").is(5, "no test ran");
    has_outcomes_as_named(&sandbox);
}

#[test]
fn an_overlooked_header_is_not_built_with_no_artifacts_and_is_never_equivalent() {
    let files = [
        ("k.h", "#define BY 2\ninline int f(int x) { return x * 2; }"),
        ("t.cpp", "#include \"k.h\"\nint main() { return f(3) != 3 * BY; }"),
    ];
    for artifacts in ["[]", "'t'"] {
        let keys = format!(
            "build = '[ t -nt t.cpp ] || c++ t.cpp -o t'\nartifacts = {artifacts}\n[gates.g]\nrun = './t'\nauto = [{{ file = 'k.h' }}]"
        );
        let sandbox = project(&keys, "k.h", &[["m", "* 2", "* 3"], ["n", "BY 2", "BY 3"]], &files);
        sandbox.on_project("matrix --auto").is(5, "");
        assert!(
            sandbox.outcomes("lab.out").iter().all(|it| it.ends_with("not-built")),
            "{:?}",
            sandbox.outcomes("lab.out")
        );
    }
}

#[test]
fn a_header_that_the_build_tracks_for_one_object_reaches_the_other_too() {
    let files = [
        ("k.h", "static int f(int x) { return x * 2; }"),
        ("lib.c", "#include \"k.h\"\nint lib(int x) { return f(x); }"),
        ("t.c", "#include \"k.h\"\nint lib(int);\nint main(void) { f(1); return lib(3) != 6; }"),
    ];
    let build = "{ [ lib.o -nt lib.c ] || cc -c lib.c; } && cc -MD t.c lib.o -o t";
    for keys in [format!("build = '{build}'\n[gates.g]\nrun = './t'"), format!("[gates.g]\nrun = '{build} && ./t'")] {
        project(&keys, "k.h", &[["m", "* 2", "* 3"]], &files).on_project("matrix").is(0, "caught");
    }
}

#[test]
fn code_that_the_compiler_drops_for_want_of_a_test_is_not_equivalent() {
    let header = "template <class T> T unused(T x) { return -x; }\ninline int ignored(int x) { return ~x; }";
    let files = [("k.h", header), ("t.cpp", "#include \"k.h\"\nint main(int n, char**) { ignored(n); }")];
    let keys = "build = 'c++ -O2 t.cpp -o t'\nartifacts = 't'\n[gates.g]\nrun = './t'\nauto = [{ file = 'k.h' }]";
    let sandbox = project(keys, "k.h", &[], &files);
    sandbox.on_project("matrix --auto").is(2, "1 missed, 1 uncovered");
    assert!(sandbox.outcomes("lab.out").iter().all(|it| it.contains("unused") == it.ends_with("uncovered")));
}

#[test]
fn a_test_that_compiles_for_itself_catches_nothing_by_a_compile_error_or_by_what_its_baseline_left() {
    let header = "template <class T> T f(T x) { return x + x; }";
    let second = "#include \"k.h\"\nstruct V { V operator+(V) { return {}; } };\nint main() { f(V{}); }";
    let files = [("k.h", header), ("a.cpp", "#include \"k.h\"\nint main() { return f(3); }"), ("b.cpp", second)];
    let run = "mkdir -p o; cd o; c++ ../a.cpp -o a; ./a; echo $? >got; [ -e want ] || cp got want; cmp got want && c++ ../b.cpp";
    let mutants = [["missed", "x + x", "x + x + x"], ["unviable", "x + x", "x - x"]];
    let sandbox = project(&format!("[gates.g]\nrun = '{run}'"), "k.h", &mutants, &files);
    sandbox.on_project("matrix").is(5, "");
    has_outcomes_as_named(&sandbox);
}

#[test]
fn a_data_file_is_missed_only_if_the_test_reads_it() {
    for (run, exit, outcome) in [("cat table", 2, "missed"), ("true", 5, "not-built")] {
        let sandbox = project(&format!("[gates.g]\nrun = '{run}'"), "table", &[["m", "1", "2"]], &[("table", "1")]);
        sandbox.on_project("matrix").is(exit, "");
        assert_eq!(sandbox.outcomes("lab.out"), [format!("g/m {outcome}")]);
    }
}

fn two_values(test: &str) -> Sandbox {
    let mutants = [["caught", "A=1", "A=2"], ["missed", "B=1", "B=2"]];
    project(
        "[gates.g]\nrun = 'sh t.sh'",
        "k.sh",
        &mutants,
        &[("k.sh", "A=1\nB=1\n"), ("t.sh", &format!(". ./k.sh\n{test}")), ("golden", "1\n")],
    )
}

#[test]
fn what_one_run_leaves_does_not_decide_the_next() {
    for test in [
        "mkdir work || { rm -r work; exit 1; }; [ $A = 1 ] || exit 1; rmdir work",
        "[ $A = $(cat golden) ] || { echo $A >golden; exit 1; }",
        "[ $A = 1 ] && [ -e golden ] || { rm -f golden; exit 1; }",
        "mkdir output && [ $A = 1 ]",
        "[ $A$B = 11 ] || sleep 60 >/dev/null 2>&1 & [ $A = 1 ]",
    ] {
        let sandbox = two_values(test);
        sandbox.on_project("matrix").is(2, "");
        has_outcomes_as_named(&sandbox);
    }
}

#[test]
fn a_test_that_prints_what_looks_like_a_failure_to_load_still_catches() {
    for noise in ["echo ImportError: optional", "[ $A = 1 ] || echo 'k.sh(3): error: in \"case\": failed'"] {
        two_values(&format!("{noise}; [ $A = 1 ]")).on_project("gate g --mutate caught").is(0, "caught");
    }
}

#[test]
fn a_failure_that_does_not_come_again_is_no_catch() {
    let sandbox = two_values("[ $B = 1 ] || ! mkdir $SANDBOX/once 2>/dev/null");
    sandbox.on_project("gate g --mutate missed").is(5, "not when that was repeated");
    assert_eq!(sandbox.outcomes("lab.out"), ["g/missed not-run"]);
}

#[test]
fn a_pass_that_does_not_come_again_is_no_miss() {
    let sandbox = two_values("[ $A = 1 ] || mkdir $SANDBOX/once 2>/dev/null");
    sandbox.on_project("gate g --mutate caught").is(5, "flaky");
    assert_eq!(sandbox.outcomes("lab.out"), ["g/caught not-run"]);
}

#[test]
fn a_catch_costs_one_more_run_and_a_miss_one_more_build_and_run() {
    let keys = "build = 'echo >>$SANDBOX/builds; c++ k.cpp -o t'\n[gates.g]\nrun = 'echo >>$SANDBOX/runs; ./t'";
    let source = "int main(int n, char**) { volatile int unchecked = n + 5; return n != 1; }";
    let sandbox = project(keys, "k.cpp", &[["caught", "!= 1", "!= 2"], ["missed", "+ 5", "+ 6"]], &[("k.cpp", source)]);
    sandbox.on_project("matrix").is(2, "");
    // The baseline takes one build and two runs, and its control one of each.
    assert_eq!([sandbox.read("builds").len(), sandbox.read("runs").len()], [2 + 1 + 2, 3 + 2 + 2]);
}

#[test]
fn time_that_the_lab_spends_suspended_is_no_time_out() {
    let test = "[ $B = 1 ] || ! mkdir $SANDBOX/once 2>/dev/null || until [ -e $SANDBOX/go ]; do sleep 0.01; done";
    let sandbox = two_values(test);
    let mut lab = sandbox.command("gate g --mutate missed --timeout 3s -d project --scratch scratch").spawn().unwrap();
    wait_until(|| sandbox.path("once").exists());
    signal("STOP", &lab);
    std::thread::sleep(std::time::Duration::from_secs(4));
    signal("CONT", &lab);
    sandbox.write("go", "");
    assert_eq!(lab.wait().unwrap().code(), Some(2));
    has_outcomes_as_named(&sandbox);
}

#[test]
fn a_test_that_cannot_start_without_a_gpu_did_not_run_unless_it_passes_without_one() {
    let sandbox = two_values("echo 'error: no CUDA-capable device is detected'; exit 1");
    sandbox.on_project("matrix").is(4, "there is no GPU or driver");
    assert_eq!(sandbox.record("lab.out")["gates"][0]["baseline"]["status"], "not-run");
    let sandbox = two_values("echo 'no CUDA-capable device is detected, so the CPU is used'; [ $A = 1 ]");
    sandbox.on_project("matrix").is(2, "");
    has_outcomes_as_named(&sandbox);
}

#[test]
fn a_run_in_which_no_mutant_was_tried_does_not_pass() {
    let keys =
        "build = 'cmp k.cpp $SANDBOX/project/k.cpp'\n[gates.g]\nrun = 'grep 1 k.sh'\nauto = [{ file = 'k.cpp' }]";
    let sandbox = project(keys, "k.sh", &[["m", "1", "2"]], &[LIBRARY, ("k.sh", "A=1")]);
    sandbox.on_project("matrix --auto").is(5, "No automatic mutant was tried");
    sandbox.write("project/lab.toml", &(sandbox.read("project/lab.toml") + "only_on = 'cuda'"));
    sandbox.on_project("matrix").is(5, "No mutant was tried");
    sandbox
        .write("project/lab.toml", &sandbox.read("project/lab.toml").replace("[gates.g]", "[gates.g]\ncontrol = true"));
    sandbox.on_project("matrix").is(5, "No mutant was tried under a gate that counts");
}

#[test]
fn setup_starts_afresh_when_a_file_that_it_read_changes_and_after_it_was_cut_short() {
    let setup = "mkdir made && cp limit made && echo >>$SANDBOX/setups && { [ -e $SANDBOX/go ] || kill -INT $PPID; sleep 0.1; }";
    let keys = format!("setup = '{setup}'\n[gates.g]\nrun = '. ./k.sh; [ $A -le $(cat made/limit) ]'");
    let sandbox = project(&keys, "k.sh", &[["m", "1", "2"]], &[("k.sh", "A=1"), ("limit", "1"), ("notes", "")]);
    sandbox.on_project("matrix").is(4, "");
    sandbox.write("go", "");
    sandbox.on_project("matrix").is(0, "caught");
    sandbox.write("project/notes", "which setup does not read");
    sandbox.on_project("matrix").is(0, "caught");
    assert_eq!(sandbox.read("setups").len(), 2);
    sandbox.write("project/limit", "5");
    sandbox.on_project("matrix --resume").is(2, "since `setup` reads limit");
}

#[test]
fn a_side_file_is_source_only_if_a_command_reads_it() {
    let sandbox = two_values("[ $A -le $(cat run_config.json) ]");
    sandbox.write("project/run_config.json", "1");
    let resumed = |exit, says| {
        sandbox.on_project("gate g --mutate caught --resume").is(exit, says);
    };
    resumed(0, "0 of 1 results");
    sandbox.write("project/output.log", "what a run printed");
    resumed(0, "1 of 1 results");
    sandbox.on_project("matrix --shard 0/2 -o s0").is(0, "");
    sandbox.write("project/run_config.json", "5");
    resumed(2, "0 of 1 results");
    sandbox.on_project("matrix --shard 1/2 -o s1").is(2, "");
    sandbox.lab("report s0 s1 -o merged").is(1, "different source");
}

#[test]
fn a_sample_says_so_in_every_report_and_without_one_all_are_run() {
    let source = format!("int f(int n) {{ return {}; }}", ["(n - 1)"; 3].join(" | "));
    let sandbox = project(
        "[gates.g]\nrun = 'cmp k.cpp $SANDBOX/project/k.cpp'\nauto = [{ file = 'k.cpp' }]",
        "k.cpp",
        &[],
        &[("k.cpp", &source)],
    );
    let all = sandbox.lab("list --auto --json -d project").json()["automatic"].as_array().unwrap().len();
    let says = format!("sample: 2 of {all} automatic mutants");
    sandbox.on_project("matrix --auto --sample 2").is(0, &says);
    for report in ["index.html", "summary.md", "junit.xml"] {
        assert!(sandbox.read(&format!("lab.out/{report}")).contains(&says), "{report}");
    }
    let whole = Ran::from(&mut sandbox.command("matrix --auto --json -d project")).json();
    assert!(whole["sample"].is_null() && whole["score"]["all"]["outcomes"]["caught"] == all);
}
