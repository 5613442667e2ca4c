//! Cards that share the host's memory, and the choice of NVRTC and cuBLASLt, against stand-in libraries.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use crate::exec::exec;
use crate::models::{cut_down, with_model};
use crate::sandbox::{Ran, Sandbox};

fn build(sandbox: &Sandbox, source: &str, library: &str, flags: &str) {
    sandbox.write(library, "");
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cards").join(source);
    let mut compiler = Command::new("c++");
    compiler.args(["-shared", "-fPIC", "-o"]).arg(sandbox.path(library)).arg(source);
    Ran::from(compiler.args(flags.split_whitespace())).is(0, "");
}

/// A sandbox with a model, the driver in `driver`, and each NVRTC in a folder named by its version.
fn machine(nvrtcs: &[(u32, u32, u32)]) -> Sandbox {
    let sandbox = with_model(&cut_down(1));
    build(&sandbox, "driver.cpp", "driver/libcuda.so", "");
    for (major, minor, newest) in nvrtcs {
        let flags = format!("-DMAJOR={major} -DMINOR={minor} -DNEWEST={newest}");
        build(&sandbox, "nvrtc.cpp", &format!("{major}.{minor}/lib/libnvrtc.so.{major}"), &flags);
    }
    sandbox
}

/// Variables are given as `NAME=value`, where `@` stands for the sandbox.
fn lab(sandbox: &Sandbox, variables: &str, words: &str) -> Ran {
    let mut command = sandbox.command(words);
    command.env("LD_LIBRARY_PATH", sandbox.path("driver")).env_remove("LAB_NVRTC").env_remove("LAB_CUBLASLT");
    for (name, value) in variables.split_whitespace().filter_map(|it| it.split_once('=')) {
        command.env(name, value.replace('@', sandbox.path("").to_str().unwrap()));
    }
    Ran::from(&mut command)
}

#[test]
fn nvrtc_is_the_first_that_knows_the_card_and_suits_the_driver() {
    let sandbox = machine(&[(12, 4, 90), (13, 0, 121), (12, 9, 121)]);
    let installed = "CUDA_HOME=@12.4 CUDA_PATH=@13.0 CONDA_PREFIX=@12.9";
    lab(&sandbox, installed, "doctor").is(0, "13.0 at").is(0, "Kernels run on the cuda device.");
    lab(&sandbox, &format!("{installed} STAND_IN_VERSION=12090"), "doctor").is(0, "12.9 at");
    let run = "run model --prompt A --device cuda";
    lab(&sandbox, "LAB_NVRTC=@12.4", run).is(1, "does not know sm_121");
    lab(&sandbox, "LAB_NVRTC=@13.0 STAND_IN_VERSION=12090", run).is(1, "newer than the driver. Install NVRTC 12.9");
}

/// One whose toolkit, `13.0`, has cuBLASLt.
fn machine_with_cublaslt(arch: u32) -> Sandbox {
    let sandbox = machine(&[(13, 0, arch)]);
    build(&sandbox, "cublaslt.cpp", "13.0/lib/libcublasLt.so.13", "");
    sandbox
}

fn prefill(sandbox: &Sandbox, variables: &str, tokens: usize) -> Ran {
    sandbox.write("ids.json", &format!("{:?}", vec![5; tokens]));
    let words = "run model --prompt-ids ids.json --max-tokens 1 --chunk 640 --device cuda";
    lab(sandbox, &format!("CUDA_HOME=@13.0 {variables}"), words)
}

fn multiplies(sandbox: &Sandbox, variables: &str, tokens: usize) -> bool {
    prefill(sandbox, variables, tokens).is(0, "").stderr.contains("cuBLASLt multiplies")
}

#[test]
fn an_installed_cublaslt_multiplies_long_prompts_on_a_thor_unless_it_is_off_or_fails() {
    let (sandbox, thor) = (machine_with_cublaslt(110), "STAND_IN_ARCH=110");
    assert!(multiplies(&sandbox, thor, 600) && !multiplies(&sandbox, thor, 400));
    for (variable, is_used) in [("", true), ("LAB_CUBLASLT=off", false), ("STAND_IN_NO_ALGORITHM=1", false)] {
        let variables = format!("{thor} {variable}");
        assert_eq!(multiplies(&sandbox, &variables, 600), is_used, "{variable}");
        let doctor = lab(&sandbox, &format!("CUDA_HOME=@13.0 {variables}"), "doctor");
        assert_eq!(doctor.is(0, "").stdout.contains("libcublasLt.so.13"), is_used, "{variable}");
    }
}

#[test]
fn a_gb10_uses_cublaslt_only_where_it_is_named_and_it_must_then_work() {
    let (sandbox, named) = (machine_with_cublaslt(121), "LAB_CUBLASLT=@13.0");
    assert!(multiplies(&sandbox, named, 600) && !multiplies(&sandbox, named, 400) && !multiplies(&sandbox, "", 600));
    prefill(&sandbox, "LAB_CUBLASLT=@driver", 1).is(1, "no libcublasLt.so that loads");
    prefill(&sandbox, &format!("{named} STAND_IN_NO_ALGORITHM=1"), 1).is(1, "on sm_121, as LAB_CUBLASLT asks");
}

#[test]
fn an_output_of_cublaslt_gets_nan_before_its_first_product_and_not_before_each() {
    let ran = prefill(&machine_with_cublaslt(121), "LAB_CUBLASLT=@13.0", 4 * 640);
    let log = &ran.is(0, "").stderr;
    let products = Vec::from_iter(log.lines().filter_map(|line| line.strip_prefix("cuBLASLt multiplies into ")));
    for output in &products {
        let (fill, product) = (log.find(&format!("filled {output} with 255")), log.find(&format!("into {output}")));
        assert!(fill.is_some() && fill < product, "{log}");
    }
    assert!((1..=products.len() / 2).contains(&log.matches("filled").count()), "{log}");
}

#[test]
fn the_simulated_thor_leaves_an_installed_cublaslt_alone() {
    let sandbox = machine_with_cublaslt(110);
    let mut command = exec(&sandbox, "--");
    command.args([env!("CARGO_BIN_EXE_lab"), "doctor"]).env("CUDA_HOME", sandbox.path("13.0"));
    let ran = Ran::from(command.env_remove("LAB_NVRTC").env_remove("LAB_CUBLASLT").env_remove("CUDA_VISIBLE_DEVICES"));
    assert!(ran.stdout.contains("13.0/lib/libnvrtc.so.13") && !ran.stdout.contains("cuBLASLt"), "{}", ran.stdout);
}

#[test]
fn doctor_says_that_kernels_run_only_once_one_has() {
    let sandbox = machine(&[(13, 0, 121)]);
    for (fault, cause) in [("STAND_IN_LOAD_ERROR=200", "CUDA error 200"), ("STAND_IN_IDLE=1", "result is wrong")] {
        lab(&sandbox, &format!("LAB_NVRTC=@13.0 {fault}"), "doctor").is(1, cause).is(1, "do not run on the GPU");
    }
}

#[test]
fn a_mutant_for_one_architecture_runs_there_and_is_left_out_on_other_cards() {
    let sandbox = machine(&[(13, 0, 121)]);
    let mutant =
        |arch| format!("[mutants.{arch}]\nfile = 'k.sh'\nappend = 'false'\nonly_on = 'cuda'\narch = '{arch}'\n");
    let gate = "[gates.g]\nrun = 'sh k.sh'\nmutants = ['sm_90', 'sm_121']\n";
    sandbox.write("project/k.sh", "true\n");
    sandbox.write("project/lab.toml", &[gate, &mutant("sm_90"), &mutant("sm_121")].concat());
    lab(&sandbox, "LAB_NVRTC=@13.0", "matrix -d project -o out --device cuda").is(0, "only sm_90 can expose it");
    assert_eq!(sandbox.outcomes("out"), ["g/sm_90 not-run", "g/sm_121 caught"]);
}

#[test]
fn a_stub_driver_is_named() {
    let sandbox = machine(&[]);
    for (words, exit) in [("doctor", 0), ("check model --headers-only", 0), ("check model --device cuda", 1)] {
        lab(&sandbox, "STAND_IN_STUB=1", words).is(exit, "driver/libcuda.so is the CUDA toolkit's stub");
    }
}

#[test]
fn a_card_that_shares_memory_counts_the_file_cache_as_free_and_leaves_a_reserve() {
    let sandbox = machine(&[(13, 0, 121)]);
    let check = "check model --headers-only --json --context 256 --tokens 1";
    lab(&sandbox, "LAB_NVRTC=@13.0 STAND_IN_INTEGRATED=0", check).is(1, "too little device memory");
    // Other tests take and free memory meanwhile, so one reading that shows the reserve is enough.
    let shows_reserve = |_| {
        let memory = &lab(&sandbox, "LAB_NVRTC=@13.0", check).is(0, "").json()["checkpoint"]["memory"];
        let (available, total) = exl3_device::host_memory();
        let (reserve, left) = ((total / 8).min(4 << 30) as f64, available as f64 - memory["free"].as_f64().unwrap());
        memory["fits"] == true && (left / reserve - 1.0).abs() < 0.25
    };
    assert!((0..10).any(shows_reserve));
}

#[test]
fn the_token_table_counts_only_where_memory_is_shared() {
    let sandbox = machine(&[(13, 0, 121)]);
    let needed = |variables: &str| {
        let check = "check model --headers-only --json --context 256 --tokens 1";
        let ran = lab(&sandbox, &format!("LAB_NVRTC=@13.0 STAND_IN_FREE_MIB=1000 {variables}"), check);
        ran.is(0, "").json()["checkpoint"]["memory"]["to_run"].as_u64().unwrap() as usize
    };
    let table = exl3_checkpoint::Checkpoint::open(sandbox.path("model")).unwrap().weights().unwrap().embed.byte_len();
    assert_eq!(needed("") - needed("STAND_IN_INTEGRATED=0"), table);
}

/// The share of the file that is in the system's cache.
fn cached(file: &File) -> f64 {
    // SAFETY: nothing writes the file, and `pages` has a byte for each page of the map.
    unsafe {
        let map = memmap2::Mmap::map(file).unwrap();
        let mut pages = vec![0; map.len().div_ceil(libc::sysconf(libc::_SC_PAGESIZE) as usize)];
        assert_eq!(libc::mincore(map.as_ptr().cast_mut().cast(), map.len(), pages.as_mut_ptr()), 0);
        pages.iter().filter(|&page| page & 1 == 1).count() as f64 / pages.len() as f64
    }
}

#[test]
fn uploaded_weights_leave_the_file_cache_only_where_memory_is_shared() {
    // The usual temporary folder may be in memory, where a file is nothing but its cache.
    let (sandbox, folder) = (machine(&[(13, 0, 121)]), tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
    let shard = cut_down(1).write(folder.path()).join("model.safetensors");
    let file = File::open(&shard).unwrap();
    file.sync_all().unwrap();
    let cached_after_run = |variables: &str| {
        fs::read(&shard).unwrap();
        let words = format!("run {} --prompt A --max-tokens 1 --device cuda", folder.path().display());
        lab(&sandbox, &format!("LAB_NVRTC=@13.0 STAND_IN_FREE_MIB=1000 {variables}"), &words).is(0, "");
        cached(&file)
    };
    assert!(cached_after_run("STAND_IN_INTEGRATED=0") > 0.9);
    let left = cached_after_run("");
    assert!(left < 0.2, "{left} of the shard is still cached");
}
