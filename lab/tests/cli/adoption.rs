//! What a large project needs from day to day: probes, selection, gates for a GPU, old misses and waivers.

use serde_json::Value;

use crate::evidence::project;
use crate::sandbox::{Ran, Sandbox};

const KERNELS: &str = "\
#define __global__
struct Pair { float x, y; };
template <class T>
__global__ void checked(T* out, int i) {
    T local[1];
    local[0] = T{1, 2};
    out[i] = local[0];
}
extern \"C\" __global__ void loose(float* out) { *out = 3; }
__global__ void idle(float* out) { out[0] = 4; }
";

const TEST: &str = "#include \"src/k.cu\"
int main() { Pair p{}; float f; checked(&p, 0); loose(&f); return p.y > 2.5f || p.y < 1.5f; }";

#[test]
fn probes_show_which_kernels_no_test_can_see_or_runs() {
    let manifest = "build = 'c++ -std=c++11 -Wall -Wextra -Werror test.cpp -o t'\n[gates.g]\nrun = './t'";
    let sandbox = Sandbox::with(&[("lab.toml", manifest), ("src/k.cu", KERNELS), ("test.cpp", TEST)]);
    let ran = sandbox.on_project("gate g --mutate probe");
    let table = ran.is(2, "swallowed NaN").stdout.lines().filter(|line| line.starts_with("src/k.cu"));
    let expected = [
        "src/k.cu:idle uncovered uncovered uncovered no test runs it",
        "src/k.cu:loose missed missed missed no test can see it",
        "src/k.cu:checked caught missed caught",
    ];
    assert_eq!(Vec::from_iter(table.map(|line| Vec::from_iter(line.split_whitespace()).join(" "))), expected);
    assert!(sandbox.read("lab.out/summary.md").contains("| no test can see it |"));
    sandbox.on_project("gate g --mutate src/k.cu:checked:probe:double").is(0, "caught");
}

const FUNCTIONS: &str = "const int STEP = 2;\n\n// Adds.\nint add(int a, int b) {\n    return a + b;\n}\n\nint take(int a, int b) { return a - b; }\n";

fn two_files() -> Sandbox {
    let gate = |name: &str, glob: &str| format!("[gates.{name}]\nrun = 'true'\nauto = [{{ file = '{glob}' }}]\n");
    let manifest = gate("gemm-small", "src/*.cpp") + &gate("gemm-large", "src/**/*.cu") + &gate("norm", "other/*.cpp");
    Sandbox::with(&[
        ("lab.toml", &manifest),
        ("src/a.cpp", FUNCTIONS),
        ("src/deep/b.cu", FUNCTIONS),
        ("other/c.cpp", FUNCTIONS),
    ])
}

fn planned(sandbox: &Sandbox, words: &str) -> Value {
    sandbox.on_project(&format!("matrix --auto --plan --json {words}")).is(0, "").json()
}

#[test]
fn globs_choose_gates_and_files_and_a_plan_runs_nothing() {
    let sandbox = two_files();
    let (all, some) = (planned(&sandbox, ""), planned(&sandbox, "--gate gemm-*"));
    assert_eq!(
        [&all["automatic"], &some["automatic"], &some["gates"][1]["name"]],
        [&Value::from(9), &6.into(), &"gemm-large".into()]
    );
    assert!(all["minutes"].is_null() && !sandbox.path("lab.out").exists() && !sandbox.path("scratch").exists());
    sandbox.on_project("matrix --gate nrom").is(1, "did you mean `norm`?");
    sandbox.on_project("matrix --auto --gate norm").is(5, "");
    assert!(planned(&sandbox, "--gate norm")["minutes"].as_f64() > Some(0.0));
    sandbox.write("project/lab.toml", &sandbox.read("project/lab.toml").replace("other/", "none/"));
    sandbox.on_project("matrix --auto").is(1, "`none/*.cpp` matches no file");
}

#[test]
fn a_change_inside_a_function_selects_that_functions_mutants() {
    let sandbox = two_files();
    for (hunk, mutants) in [
        ("@@ -5 +5 @@\n-    return b + a;\n+    return a + b;\n", 1),
        ("@@ -5,2 +5 @@\n-    a++;\n     return a + b;\n", 1),
        ("@@ -1 +1 @@\n-const int STEP = 1;\n+const int STEP = 2;\n", 3),
        ("@@ -5 +5 @@\n-    return b + a;\n+    return a * b;\n", 3),
        ("@@ -3 +3 @@\n-// Sums.\n+// Adds.\n", 0),
    ] {
        sandbox.write("change.diff", &format!("--- a/src/a.cpp\n+++ b/src/a.cpp\n{hunk}"));
        assert_eq!(planned(&sandbox, "--in-diff change.diff")["automatic"], mutants, "{hunk}");
    }
}

fn with_an_old_miss(more: &str) -> Sandbox {
    let keys = format!("{more}\n[gates.g]\nrun = '. ./k.sh; [ $A = 1 ]'");
    project(&keys, "k.sh", &[["a", "A=1", "A=2"], ["b", "B=1", "B=2"]], &[("k.sh", "A=1\nB=1\n")])
}

#[test]
fn only_what_got_worse_fails_against_an_earlier_run() {
    let sandbox = with_an_old_miss("");
    sandbox.on_project("matrix -o earlier").is(2, "");
    sandbox.on_project("matrix --fail-on worse").is(1, "--against");
    sandbox.on_project("matrix --against earlier -o earlier").is(1, "one of its inputs");
    sandbox.on_project("matrix --fail-on worse --against earlier").is(0, "Nothing got worse");
    sandbox.write("project/lab.toml", &sandbox.read("project/lab.toml").replace("= 1 ]", "-gt 0 ]"));
    sandbox.on_project("matrix --fail-on worse --against earlier").is(2, "newly missed");
    sandbox.lab("report lab.out --fail-on worse --against earlier -o again").is(2, "newly missed");
}

#[test]
fn waive_starts_a_waivers_file_and_keeps_what_is_there() {
    let sandbox = with_an_old_miss("# My own words.");
    sandbox.write("project/lab.toml", &sandbox.read("project/lab.toml").replace('\n', "\r\n"));
    sandbox.lab("waive c --reason none -d project").is(1, "unknown mutant `c`");
    for reason in ["unused", "\"quoted\""] {
        sandbox.lab(&format!("waive b --reason {reason} -d project")).is(0, "lab-waivers.toml");
        sandbox.on_project("matrix").is(0, reason);
    }
    assert!(sandbox.read("project/lab.toml").contains("# My own words.\r\n"));
    let waivers = sandbox.read("project/lab-waivers.toml");
    assert_eq!(waivers.matches("[[waiver]]").count(), 1);
    let full_disk =
        format!("trap '' XFSZ; ulimit -f 0; exec {} waive a --reason new -d project", env!("CARGO_BIN_EXE_lab"));
    Ran::from(sandbox.program("sh").args(["-c", &full_disk])).is(1, "cannot write");
    assert_eq!(sandbox.read("project/lab-waivers.toml"), waivers);
}

#[test]
fn a_waiver_and_another_gates_stale_function_stop_nothing() {
    let sandbox = with_an_old_miss(
        "waivers = 'w.toml'\n[gates.other]\nrun = 'true'\nauto = [{ file = 'k.c', functions = ['gone'] }]",
    );
    sandbox.write("project/k.c", "");
    sandbox.write("project/w.toml", "[[waiver]]\nmutant = 'k.c:gone:constant:000000'\nreason = 'none'");
    sandbox.on_project("gate g --mutate a").is(0, "warning: ");
}

#[test]
#[ignore = "needs git"]
fn source_that_was_never_committed_is_an_uncommitted_edit() {
    let sandbox = with_an_old_miss("");
    for (added, is_dirty) in [("lab.toml", true), ("k.sh", false)] {
        let commit =
            format!("cd project; git init -q; git add {added}; git -c user.name=t -c user.email=t commit -qm t");
        Ran::from(sandbox.program("sh").args(["-c", &commit])).is(0, "");
        assert_eq!(
            sandbox.on_project("gate g --json").json()["commit"].as_str().unwrap().ends_with("-dirty"),
            is_dirty
        );
    }
}

#[test]
fn a_gate_that_needs_a_gpu_is_left_out_and_a_merge_completes_it() {
    let sandbox = with_an_old_miss("[gates.card]\nrun = 'exit 77'\nneeds = 'cuda'\nmutants = ['b']");
    sandbox.write("project/lab.toml", &sandbox.read("project/lab.toml").replace("[\"a\", \"b\"]", "['a']"));
    sandbox.on_project("gate card").is(1, "needs a GPU");
    sandbox.on_project("matrix").is(0, "left out here, with 1 mutant: the gate needs a GPU");
    assert!(!sandbox.read("lab.out/junit.xml").contains("<error"));
    for (outcome, exit) in [("caught", 0), ("missed", 2)] {
        let mut on_gpu = sandbox.record("lab.out");
        on_gpu["device"] = serde_json::json!({"kind": "cuda", "name": "Thor"});
        let gate = &mut on_gpu["gates"][0];
        (gate["left_out"], gate["baseline"]["status"]) = (Value::Null, "green".into());
        gate["mutants"][0]["outcome"] = outcome.into();
        sandbox.write("gpu.json", &on_gpu.to_string());
        sandbox.lab("report lab.out gpu.json -o merged").is(exit, "");
    }
}
