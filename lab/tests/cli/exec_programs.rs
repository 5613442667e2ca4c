//! `lab exec` on whole CUDA programs, built as their users build them.

use std::fs;

use rayon::prelude::*;

use crate::exec::{TESTS, exec};
use crate::sandbox::{Ran, Sandbox};

/// Each program, the kind of its fault, and a piece of the line that must be named. A wrong number has neither.
const PROGRAMS: [(&str, &str, &str); 27] = [
    ("cub_algorithms", "race", "Scan(storage.scan)"),
    ("atomics_last_block", "race", "partial[t]"),
    ("barriers_groups", "race", "buffer[lane] ="),
    ("calls_printf", "fault", "table[size * 20"),
    ("cooperative_grid_sync", "race", "total += warp_sums[w]"),
    ("cublas_experts_fp8", "fault", "cublasGemmGroupedBatchedEx"),
    ("cublas_gemm_bias", "uninit", "bias[i % outputs], 0.f"),
    ("cublas_lt_batched", "race", "void narrow"),
    ("dependent_launch", "race", "value = in["),
    ("driver_library", "race", "void gather"),
    ("expert_queue", "race", "const float2 pair"),
    ("flash_attention", "race", "cp.async.cg"),
    ("graph_updates", "fault", "void remember"),
    ("half_bf16_fp8", "", ""),
    ("host_memory", "race", "out[i] = 2 * in[i]"),
    ("mma_ldmatrix", "", ""),
    ("norm_pipeline", "race", "values[i] = rows["),
    ("paged_attention", "uninit", "const float weight"),
    ("shared_input", "race", "void add"),
    ("shuffle_partial_mask", "", ""),
    ("softmax_rows", "uninit", "top = maxima[t % 32]"),
    ("split_k_locks", "race", "*at = slice"),
    ("stencil_3d_constant", "fault", "= sum;"),
    ("streams_events_graph", "race", "out[i] = in[i]"),
    ("top_k_local", "uninit", "kept = best[i]"),
    ("transpose_2d", "race", "= tile[threadIdx.x]"),
    ("wmma_cp_async", "race", "load_matrix_sync(a,"),
];

fn source(program: &str) -> String {
    format!("{TESTS}/programs/{program}.cu")
}

fn build_and_run(program: &str, flags: &str) -> Ran {
    let sandbox = Sandbox::with(&[]);
    let libraries = match program.split('_').next() {
        Some("cublas") => "-lcublas -lcublasLt",
        Some("driver") => "-lcuda",
        _ => "",
    };
    Ran::from(exec(&sandbox, &format!("-- nvcc -std=c++17 {flags} {libraries} -o test")).arg(source(program)))
        .is(0, "");
    Ran::from(&mut exec(&sandbox, "-- ./test"))
}

#[track_caller]
fn shows_the_fault(ran: &Ran, program: &str) {
    let (_, kind, piece) = PROGRAMS.into_iter().find(|row| row.0 == program).unwrap();
    if kind.is_empty() {
        assert_eq!(ran.is(1, "FAIL").stderr, "");
        return;
    }
    let line = fs::read_to_string(source(program)).unwrap().lines().position(|line| line.contains(piece)).unwrap() + 1;
    // A library's work is known by its call alone.
    let (place, file) = match piece.starts_with("cublas") {
        true => (piece.into(), piece.into()),
        false => (format!("{program}.cu:{line}"), format!("{program}.cu:")),
    };
    let findings = &ran.is(4, &place).stderr;
    // A test runner may print its own lines first.
    let first = findings.lines().find(|line| line.contains(&file)).unwrap();
    assert!(first.starts_with(&format!("{kind}:")), "{findings}");
}

#[test]
#[ignore = "needs nvcc and cuBLAS"]
fn each_program_is_right_and_clean_and_its_fault_is_found() {
    PROGRAMS.into_par_iter().for_each(|(program, ..)| {
        let ran = build_and_run(program, "-arch=sm_80");
        assert_eq!(ran.is(0, "ok").stderr, "", "{program}");
        assert_eq!(ran.stdout.contains("thread 5:  1.50 text 0x10000000000 z %\n"), program == "calls_printf");
        // In a build with no PTX of its own, as for a Thor.
        shows_the_fault(&build_and_run(program, "-DFAULT -gencode arch=compute_110,code=sm_110"), program);
    });
}

#[test]
#[ignore = "needs nvcc"]
fn other_ways_of_building_work() {
    let ways = [
        ("half_bf16_fp8", "-arch=native --use_fast_math"),
        ("barriers_groups", "-arch=sm_121"),
        ("dependent_launch", "-arch=sm_110"),
        ("intrinsics_on_host", "-arch=sm_110a"),
        ("calls_printf", "-arch=sm_90 -rdc=true"),
        ("softmax_rows", "-arch=sm_110 -rdc=true -dlto"),
        ("mma_ldmatrix", "-arch=sm_80 -G"),
        ("streams_events_graph", "-arch=sm_80 --default-stream per-thread --compress-mode speed"),
    ];
    ways.into_par_iter().for_each(|(program, flags)| _ = build_and_run(program, flags).is(0, "ok"));
}

#[test]
#[ignore = "needs nvcc, make and cmake"]
fn make_and_cmake_link_the_stand_in_where_they_ask_for_the_static_runtime() {
    let (program, path) = ("transpose_2d", source("transpose_2d"));
    let makefile = format!(
        "test:\n\tnvcc -DFAULT -c '{path}' -o test.o\n\
         \tc++ test.o -L$(dir $(shell command -v nvcc))../lib -L/usr/local/cuda/lib64 -lcudart_static -o test\n\t./test\n"
    );
    let lists = format!(
        "cmake_minimum_required(VERSION 3.24)\nproject(p CXX CUDA)\nenable_testing()\nadd_library(k SHARED \"{path}\")\n\
         target_compile_definitions(k PRIVATE FAULT main=run)\nadd_executable(t main.cpp)\n\
         target_link_libraries(t k)\nadd_test(t t)\n"
    );
    let main = "int run(); int main() { return run(); }";
    let sandbox = Sandbox::with(&[("Makefile", &makefile), ("CMakeLists.txt", &lists), ("main.cpp", main)]);
    shows_the_fault(&Ran::from(&mut exec(&sandbox, "-- make -s -i -C project")), program);
    // Configured without the lab, as a build folder that was there before it would be.
    let mut configure = std::process::Command::new("cmake");
    configure.args(["-B", "build", "-DCMAKE_CUDA_ARCHITECTURES=110-real"]).current_dir(sandbox.path("project"));
    Ran::from(&mut configure).is(0, "");
    Ran::from(&mut exec(&sandbox, "-- cmake --build project/build")).is(0, "");
    shows_the_fault(&Ran::from(&mut exec(&sandbox, "-- ctest --test-dir project/build")), program);
}

#[test]
#[ignore = "needs nvcc"]
fn a_program_that_was_built_outside_or_calls_what_is_missing_does_not_run() {
    let texture =
        "int main() { cudaTextureObject_t t; return cudaCreateTextureObject(&t, nullptr, nullptr, nullptr); }";
    let sandbox = Sandbox::with(&[("texture.cu", texture)]);
    let mut outside = std::process::Command::new("nvcc");
    Ran::from(outside.args(["texture.cu", "-o", "outside"]).current_dir(sandbox.path("project"))).is(0, "");
    Ran::from(&mut exec(&sandbox, "-- project/outside")).is(77, "Build the program under `lab exec`");
    Ran::from(&mut exec(&sandbox, "-- nvcc project/texture.cu -o inside")).is(0, "");
    Ran::from(&mut exec(&sandbox, "-- ./inside")).is(77, "unsupported: the call cudaCreateTextureObject");
}

/// `h200.bin` is what the program wrote on that card.
#[test]
#[ignore = "needs nvcc, and exllamav3 1.7.4 in the folder EXLLAMAV3"]
fn exllamav3s_kernels_give_a_gpus_results_within_their_rounding() {
    let (sandbox, folder) = (Sandbox::with(&[]), format!("{TESTS}/exllamav3"));
    let mut build =
        exec(&sandbox, "-- nvcc -std=c++17 -arch=sm_90 --use_fast_math --expt-relaxed-constexpr -w -o kernels");
    build.arg(format!("-I{}/exllamav3_ext/quant", std::env::var("EXLLAMAV3").unwrap()));
    Ran::from(build.args([format!("-I{folder}/no_torch"), format!("{folder}/kernels.cu")])).is(0, "");
    let ran = Ran::from(exec(&sandbox, "-- ./kernels compare").arg(format!("{folder}/h200.bin")));
    assert_eq!(ran.is(0, "ok experts of 4 tokens").stderr, "");
}

/// These run the engine's real inline PTX, dependent launches and graphs.
#[test]
#[ignore = "needs NVRTC"]
fn the_labs_own_gates_are_green_and_clean_on_the_simulated_card() {
    let commands = ["doctor --conformance", "gate rope", "gate router", "gate production-path"];
    commands.into_par_iter().for_each(|words| {
        let sandbox = Sandbox::with(&[]);
        let mut command = exec(&sandbox, "--");
        command.arg(env!("CARGO_BIN_EXE_lab")).args(words.split(' ')).args(["--device", "cuda"]);
        Ran::from(command.env_remove("CUDA_VISIBLE_DEVICES")).is(0, "NVIDIA Thor (simulated)");
    });
}

#[test]
#[ignore = "needs nvcc 13"]
fn wrong_calls_give_a_gpus_errors() {
    let sandbox = Sandbox::with(&[]);
    Ran::from(exec(&sandbox, "-- nvcc -arch=sm_90 -o errors").arg(format!("{TESTS}/api_errors.cu"))).is(0, "");
    let ran = Ran::from(&mut exec(&sandbox, "--gpu h200 --no-checks -- ./errors"));
    assert_eq!(ran.is(0, "").stdout, fs::read_to_string(format!("{TESTS}/api_errors.h200.txt")).unwrap());
}
