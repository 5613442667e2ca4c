//! One build for all the automatic mutants of a `lab.toml`.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::exec::CACHE;
use crate::sandbox::{Ran, Sandbox, mutants};

const CODE: &str = "\
int affine(int a, int b) { return a * 3 + b - (a ^ 6); }
int rare(int a) {
    if (a == 9) return -a;
    return a;
}
int spare(int a) { return ~a & a; }
template <int N> int never(int a) { return N + -a; }
int gone(int a) {
#ifdef ABSENT
    a = ~a + a;
#endif
    return a;
}
int first(const int* p, int n) { return p == 0 ? n : *p; }
int count(int n, int step) {
    while (n) n = n & step;
    return n;
}
";
const TEST: &str = "\
#include \"k.h\"
int main(int, char** words) {
    const int four = 4;
    if (*words[1] == 'a') return affine(5, 2) != 14 || gone(1) != 1;
    return rare(2) != 2 || first(&four, 1) != 4 || count(4, 2) != 0;
}
";
const MANIFEST: &str = "\
build = 'echo >>$SANDBOX/builds; c++ -Wall -Wextra -Werror t.cpp -o t'
artifacts = ['t']
[gates.affine]
run = './t a'
auto = [{ file = 'k.h' }]
[gates.rest]
run = 'echo >>$SANDBOX/rest; ./t r'
auto = [{ file = 'k.h' }]
";

fn outcomes(record: &Value) -> BTreeMap<String, String> {
    mutants(record)
        .map(|it| (it["name"].as_str().unwrap().to_owned(), it["outcome"].as_str().unwrap().to_owned()))
        .collect()
}

#[test]
fn one_build_gives_the_outcomes_of_a_build_for_each_mutant() {
    let code = &CODE[..CODE.find("int count").unwrap()];
    let test = TEST.replace(" || count(4, 2) != 0", "");
    let sandbox = Sandbox::with(&[("k.h", code), ("t.cpp", &test), ("lab.toml", MANIFEST)]);
    let shared = sandbox.on_project("matrix --auto --json");
    shared.is(2, "switches did not compile");
    let builds = sandbox.read("builds").len();
    sandbox.write("project/lab.toml", &format!("switches = false\n{MANIFEST}"));
    let (shared, own) = (outcomes(&shared.json()), outcomes(&sandbox.on_project("matrix --auto --json").json()));
    assert_eq!(shared, own);
    for outcome in ["caught", "missed", "uncovered", "equivalent", "unviable"] {
        assert!(own.values().any(|it| it == outcome), "none is {outcome}: {own:?}");
    }
    assert!(builds < sandbox.read("builds").len() - builds);
}

#[test]
fn a_catch_costs_no_build_even_if_it_hangs_and_only_the_tests_that_reach_it_run() {
    let only = |functions: &str| MANIFEST.replace("'k.h'", &format!("'k.h', functions = [{functions}]"));
    let sandbox = Sandbox::with(&[("k.h", CODE), ("t.cpp", TEST), ("lab.toml", &only("'affine'"))]);
    sandbox.on_project("matrix --auto").is(0, "caught 6 mutants");
    // For each baseline, and the schemata. The other gate runs for its baseline, twice, and for its marks.
    assert_eq!((sandbox.read("builds").len(), sandbox.read("rest").len()), (3, 3));

    sandbox.write("project/lab.toml", &only("'affine', 'count'"));
    let record = sandbox.on_project("matrix --auto --json").json();
    assert_eq!((&record["score"]["by_reason"]["timeout"], sandbox.read("builds").len()), (&1.into(), 6));
}

#[test]
fn schemata_that_break_the_test_catch_nothing() {
    let run = "./t a && ! grep -q lab_mark k.h";
    let manifest = format!(
        "build = 'c++ t.cpp -o t'\n[gates.g]\nrun = '{run}'\nauto = [{{ file = 'k.h', functions = ['affine', 'spare'] }}]"
    );
    let sandbox = Sandbox::with(&[("k.h", CODE), ("t.cpp", TEST), ("lab.toml", &manifest)]);
    let ran = sandbox.on_project("gate g --mutate auto --json");
    ran.is(2, "one build cannot hold the mutants");
    assert!(
        outcomes(&ran.json())
            .iter()
            .all(|(name, it)| it == if name.contains("spare") { "uncovered" } else { "caught" })
    );
}

#[test]
fn results_outlast_a_commit_until_the_built_code_the_test_or_the_mutated_file_changes() {
    let manifest = "build = 'c++ t.cpp -o t'\nartifacts = ['t']\n[gates.g]\nrun = 'sh t.sh'\nauto = [{ file = 'k.h', functions = ['affine'] }]";
    let sandbox = Sandbox::with(&[("k.h", CODE), ("t.cpp", TEST), ("t.sh", "./t a"), ("lab.toml", manifest)]);
    sandbox.on_project("matrix --auto").is(0, "PASS");
    for (file, text, kept) in [
        ("other.cpp", "int other;".to_owned(), 6),
        ("t.cpp", format!("// Why.\n{TEST}"), 6),
        ("t.cpp", TEST.replace("gone(1) != 1", "gone(2) != 2"), 0),
        ("t.sh", "./t a b".to_owned(), 0),
        ("k.h", format!("{CODE}constexpr int UNUSED = 1;"), 0),
    ] {
        sandbox.write(&format!("project/{file}"), &text);
        sandbox.on_project("matrix --auto --resume").is(0, &format!("{kept} of 6 results still hold"));
    }
}

#[test]
fn a_test_whose_expected_values_the_build_computes_catches_nothing() {
    let printer = "#include <stdio.h>\n#include \"k.h\"\nint main() { printf(\"%d\", affine(5, 2)); }";
    let manifest = "build = 'c++ t.cpp -o t && ./t >want'\n[gates.g]\nrun = './t | cmp - want'\nauto = [{ file = 'k.h', functions = ['affine'] }]";
    let sandbox = Sandbox::with(&[("k.h", CODE), ("t.cpp", printer), ("lab.toml", manifest)]);
    sandbox.on_project("matrix --auto").is(2, "6 mutants got past");
}

#[test]
fn code_that_the_build_runs_bears_on_every_gate() {
    let generator = "#include <stdio.h>\n#include \"k.h\"\nint main() { printf(\"%d\", affine(5, 2)); }";
    let gate = |name: &str, run: &str| {
        format!("[gates.{name}]\nrun = '{run}'\nauto = [{{ file = 'k.h', functions = ['affine'] }}]\n")
    };
    let manifest = format!(
        "build = 'c++ g.cpp -o g && ./g >table'\n{}{}",
        gate("blind", "true"),
        gate("sharp", "grep -x 14 table")
    );
    let sandbox = Sandbox::with(&[("k.h", CODE), ("g.cpp", generator), ("lab.toml", &manifest)]);
    sandbox.on_project("matrix --auto").is(0, "caught 6 mutants");
}

/// The simulator stands in for the GPU here, behind the one that screens for it.
#[test]
#[ignore = "needs nvcc"]
fn cuda_mutants_share_one_build_and_one_that_faults_never_reaches_the_gpu() {
    let program = "#include <cuda_fp16.h>
        __global__ void copy(half2* to, const half2* from, long far) {
            const half2 pair = __hadd2(from[threadIdx.x + (far - far)], from[0]);
            to[threadIdx.x] = pair;
        }
        int main() {
            unsigned host[4] = {0x3c003c00, 0x40003c00, 0, 0}, *on;
            cudaMalloc(&on, 16), cudaMemcpy(on, host, 16, cudaMemcpyHostToDevice);
            copy<<<1, 2>>>((half2*)on + 2, (half2*)on, 1l << 40);
            cudaMemcpy(host, on, 16, cudaMemcpyDeviceToHost), cudaDeviceReset();
            return host[2] != 0x40004000 || host[3] != 0x42004000;
        }";
    let manifest = "build = 'echo >>$SANDBOX/builds; nvcc -D__CUDA_NO_HALF2_OPERATORS__ -D__CUDA_NO_HALF_OPERATORS__ k.cu -o k'\n\
                    [gates.g]\nrun = './k'\nauto = [{ file = 'k.cu' }]";
    let sandbox = Sandbox::with(&[("k.cu", program), ("lab.toml", manifest)]);
    let mut command = sandbox.command("exec --no-checks --");
    command
        .arg(env!("CARGO_BIN_EXE_lab"))
        .args("gate g --mutate auto --device cuda -d project --scratch scratch".split(' '));
    let ran = Ran::from(command.env("LAB_CACHE", CACHE));
    let record = sandbox.record("lab.out");
    let named = |part: &str| mutants(&record).find(|it| it["about"].as_str().unwrap().contains(part)).unwrap();
    assert_eq!(
        (&named("stored doubled")["outcome"], &named("stored doubled")["settled_on_cpu"]),
        (&json!("caught"), &json!(false)),
        "{ran:?}"
    );
    assert_eq!((&named("far + far")["reason"], &named("far + far")["settled_on_cpu"]), (&json!("fault"), &json!(true)));
    let survivors = mutants(&record).filter(|it| it["outcome"] != "caught").count();
    // The others are for the baseline, the schemata, and the control at the end.
    assert_eq!(sandbox.read("builds").len(), 3 + survivors, "{ran:?}");
}
