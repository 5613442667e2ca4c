//! A `lab.toml` whose CUDA runs under `lab exec`, because there is nvcc and no GPU.

use crate::exec::{CACHE, kernel, with_program};
use crate::sandbox::{Ran, Sandbox};

const MUTANTS: &str = r#"
mutants.wrong = { file = "k.ptx", find = "[%own], 1;", replace = "[%own], 2;" }
mutants.overrun = { file = "k.ptx", find = "[%own], 1;", replace = "[%own], 1; st.global.u32 [%first+512], 1;" }
mutants.wgmma = { file = "k.ptx", find = "[%own], 1;", replace = "[%own], 1; wgmma.fence.sync.aligned;" }
"#;
const TEST: &str = "$SANDBOX/launch k.ptx | grep 'sum 128'";

fn gate(sandbox: &Sandbox, words: &str) -> Ran {
    let mut command = sandbox.command(&format!("{words} --device cpu --scratch scratch"));
    // PTX needs no compiler, so a name will do where there is none.
    let nvcc = std::env::var_os("CUDACXX").unwrap_or("nvcc".into());
    Ran::from(command.env("LAB_CACHE", CACHE).env("CUDACXX", nvcc).env("LAB", env!("CARGO_BIN_EXE_lab")))
}

fn gate_on_ptx(sandbox: &Sandbox, code: &str, run: &str, keys: &str) -> Ran {
    sandbox.write("project/k.ptx", &kernel(code));
    let manifest = format!("{MUTANTS}[gates.g]\nrun = '''{run} '''\nmutants = ['wrong', 'overrun', 'wgmma']\n{keys}");
    sandbox.write("project/lab.toml", &manifest);
    gate(sandbox, "gate g --mutate all -d project")
}

#[test]
fn the_verdict_is_the_tests_own_and_what_cannot_be_run_is_not_run() {
    let (sandbox, right) = (with_program("launch", "launch.cpp"), "st.global.u32 [%own], 1;");
    let note = |mutant: usize| sandbox.record("lab.out")["gates"][0]["mutants"][mutant]["note"].to_string();

    gate_on_ptx(&sandbox, right, TEST, "env = { LD_LIBRARY_PATH = '/nowhere' }");
    assert_eq!(sandbox.outcomes("lab.out"), ["g/wrong caught", "g/overrun missed", "g/wgmma not-run"]);
    assert!(note(1).contains("`lab exec` in your CI would catch it: fault: k.cu:1"), "{}", note(1));

    gate_on_ptx(&sandbox, right, &format!("$LAB exec -- sh -c \"{TEST}\" || exit 1"), "");
    assert_eq!(sandbox.outcomes("lab.out"), ["g/wrong caught", "g/overrun caught", "g/wgmma not-run"]);

    gate_on_ptx(&sandbox, &format!("{right} st.global.u32 [%first+516], 7;"), TEST, "")
        .is(5, "unchanged source: fault:");
    assert!(!note(1).contains("would catch"));

    gate_on_ptx(&sandbox, &format!("{right} tcgen05.fence::after_thread_sync;"), TEST, "").is(4, "tcgen05");
    assert_eq!(sandbox.record("lab.out")["gates"][0]["baseline"]["status"], "not-run");

    gate_on_ptx(&sandbox, right, TEST, "needs = 'cuda'");
    assert!(sandbox.outcomes("lab.out").iter().all(|outcome| outcome.ends_with("not-run")));

    gate_on_ptx(&sandbox, right, "test -z \"$LAB_EXEC_REPORT\"", "env = { CUDA_VISIBLE_DEVICES = '' }");
    assert_eq!(sandbox.record("lab.out")["gates"][0]["baseline"]["status"], "green");
}

/// The outcomes are those on an H200.
#[test]
#[ignore = "needs nvcc, cmake, ninja and doctest"]
fn the_cmake_examples_kernel_gives_the_verdicts_that_it_gives_on_a_gpu() {
    let sandbox = Sandbox::with(&[]);
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/cmake");
    gate(&sandbox, &format!("matrix -d {example}")).is(2, "BLIND");
    let mut expected = vec!["logits/double missed".to_owned(), "logits/nan missed".into(), "logits/trap caught".into()];
    for name in ["intermediate", "block"] {
        expected.extend(["double", "nan", "trap"].map(|mutant| format!("{name}/{mutant} caught")));
    }
    assert_eq!(sandbox.outcomes("lab.out"), expected);
    for gate in sandbox.record("lab.out")["gates"].as_array().unwrap() {
        assert!(gate["baseline"]["note"].as_str().unwrap().contains("under `lab exec`"));
    }
}

#[test]
#[ignore = "needs nvcc"]
fn probes_and_tripwires_work_in_kernels_and_another_runtime_finds_no_driver() {
    let source = "
        __global__ void checked(float* out) { out[threadIdx.x] = 1; }
        __global__ void unchecked(float* out) { out[threadIdx.x] = 2; }
        __global__ void unlaunched(float* out) { out[threadIdx.x] = 3; }
        int main() {
            float* out;
            if (cudaMallocManaged(&out, 256)) return 9;
            checked<<<1, 32>>>(out), unchecked<<<1, 32>>>(out + 32);
            return cudaDeviceSynchronize() || out[5] != 1;
        }";
    let manifest = "
        [gates.g]
        build = 'nvcc t.cu -o t'
        run = './t'
        auto = [{ file = 't.cu' }]
        artifacts = ['t']
        [mutants.moved]
        file = 't.cu'
        find = 'out[threadIdx.x] = 1;'
        replace = '   out[threadIdx.x + 0] = 1;'
        [gates.installed]
        run = '$SANDBOX/installed; test $? = 9'
        [gates.stale]
        run = './stale; true'";
    let sandbox = Sandbox::with(&[("t.cu", source), ("lab.toml", manifest)]);
    Ran::from(
        std::process::Command::new("nvcc").args(["project/t.cu", "-o", "installed"]).current_dir(sandbox.path("")),
    )
    .is(0, "");
    std::fs::copy(sandbox.path("installed"), sandbox.path("project/stale")).unwrap();
    gate(&sandbox, "gate installed -d project").is(0, "green");
    gate(&sandbox, "gate stale -d project").is(4, "from a clean folder");
    gate(&sandbox, "gate g --mutate moved -d project");
    assert_eq!(sandbox.outcomes("lab.out"), ["g/moved not-built"]);
    let probes = [("checked", "caught"), ("unchecked", "missed"), ("unlaunched", "uncovered")];
    for (kernel, outcome) in probes {
        gate(&sandbox, &format!("gate g --mutate t.cu:{kernel}:probe:double -d project"));
        assert_eq!(sandbox.outcomes("lab.out"), [format!("g/t.cu:{kernel}:probe:double {outcome}")]);
    }
}
