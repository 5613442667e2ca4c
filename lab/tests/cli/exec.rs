//! `lab exec` with no CUDA installed: PTX, run through the driver by small programs.

use std::process::Command;

use crate::sandbox::{Ran, Sandbox};

pub const TESTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../crates/simulator/tests");

/// A sandbox with a program built as `name`.
pub fn with_program(name: &str, source: &str) -> Sandbox {
    let sandbox = Sandbox::with(&[]);
    let mut compiler = Command::new("c++");
    compiler.args(["-std=c++17", "-O1", &format!("{TESTS}/{source}"), "-ldl", "-o"]).arg(sandbox.path(name));
    Ran::from(&mut compiler).is(0, "");
    sandbox
}

/// A sandbox shares no cache, and building the stand-ins takes seconds.
pub const CACHE: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/exec-cache");

pub fn exec(sandbox: &Sandbox, words: &str) -> Command {
    let mut command = sandbox.command(&format!("exec {words}"));
    command.env("LAB_CACHE", CACHE);
    command
}

/// A kernel for two blocks of 64 threads. `%own` is a thread's word in a fresh buffer of 128, which the host then reads, and
/// `%near` its word in a shared array. `%across` is the other block's first word. Line N of `code` is `k.cu:N`.
pub fn kernel(code: &str) -> String {
    let lines = code.lines().zip(1..).map(|(line, number)| format!(".loc 1 {number} 0\n{line}\n"));
    format!(
        ".version 8.0 .target sm_80 .address_size 64 .file 1 \"k.cu\" .global .u32 tickets;
        .visible .entry k(.param .u64 buffer) {{
            .reg .b32 %t, %i, %v, %near; .reg .b64 %first, %own, %across; .reg .pred %p; .shared .align 4 .b8 array[256];
            mov.u32 %t, %tid.x; mov.u32 %i, %ctaid.x; mad.lo.u32 %i, %i, 64, %t;
            ld.param.u64 %first, [buffer]; mad.wide.u32 %own, %i, 4, %first;
            not.b32 %v, %i; and.b32 %v, %v, 64; mad.wide.u32 %across, %v, 4, %first;
            mov.u32 %near, array; mad.lo.u32 %near, %t, 4, %near;
            {} }}",
        String::from_iter(lines)
    )
}

fn run_kernel(sandbox: &Sandbox, options: &str, code: &str) -> Ran {
    sandbox.write("k.ptx", &kernel(code));
    Ran::from(&mut exec(sandbox, &format!("{options} -- ./launch k.ptx")))
}

#[test]
fn each_fault_is_found_with_its_kind_and_line_and_its_repair_is_clean() {
    let sandbox = with_program("launch", "launch.cpp");
    let swap = "xor.b32 %near, %near, 4; ld.shared.u32 %v, [%near];";
    let far_swap = "xor.b32 %near, %near, 128; ld.shared.u32 %v, [%near];";
    // Thread 0 takes a ticket, and only that of the later block goes on.
    let last_block =
        "setp.ne.u32 %p, %t, 0; @%p exit; atom.global.add.u32 %v, [tickets], 1; setp.eq.u32 %p, %v, 0; @%p exit;";
    let others = "setp.eq.u32 %p, %t, 33; @%p ld.global.u32 %v, [%across];";
    // The part between the bars repairs the fault.
    let cases = [
        ("race:", format!("st.shared.u32 [%near], %t; |bar.warp.sync -1;|\n{swap}")),
        ("race:", format!("st.shared.u32 [%near], %t; |bar.sync 0;|\n{far_swap}")),
        ("race:", format!("st.shared.u32 [%near], %t; bar.sync 0; {far_swap} |bar.sync 0;|\nst.shared.u32 [array], 99;")),
        ("race:", "mov.u32 %v, %ctaid.x; |mov.u32 %v, 7;|\nst.global.u32 [%first], %v;".into()),
        ("race:", "st.global.u32 [%own], %t; cp.async.ca.shared.global [%near], [%own], 4; |cp.async.wait_all;|\nld.shared.u32 %v, [%near];".into()),
        ("race:", "st.shared.u32 [%near], 0; bar.sync 0; xor.b32 %i, %near, 64; ld.shared.u32 %v, [%i]; and.b32 %v, %t, 16; shl.b32 %v, 0xffff, %v; |mov.b32 %v, -1;| bar.warp.sync %v;\nst.shared.u32 [%near], 1;".into()),
        // Data behind a ticket needs a fence, even if it bypasses the cache.
        ("race:", format!("st.global.cg.u32 [%own], 0; |membar.gl;| bar.sync 0; {last_block}\nld.global.cg.u32 %near, [%across]; st.global.u32 [%own], %near;")),
        // Loads before a ticket need none, but they need the barrier.
        ("race:", format!("{others} |bar.sync 0;| {last_block}\nst.global.u32 [%own], 1;")),
        // Only an atomic on the same kind of memory can make a load a mere peek.
        ("race:", "red.shared.max.u32 [array], %t; |bar.sync 0;|\nld.shared.u32 %v, [array]; st.global.u32 [%own], 0; red.global.or.b32 [%own], 1;".into()),
        ("fault:", ".local .align 4 .b8 own[20]; mov.u64 %own, own; |sub.u64 %own, %own, 4;|\nst.local.u32 [%own+20], 1;".into()),
        ("fault:", "|sub.u64 %own, %own, 4;|\nst.global.u32 [%own+4], %t;".into()),
        ("fault:", "|add.u32 %near, %near, 4;|\nst.shared.u32 [%near+-4], %t;".into()),
        ("fault:", "|sub.u64 %own, %own, 2;|\nst.global.u32 [%own+2], %t;".into()),
        ("fault:", "|mov.u32 %t, 0;| setp.eq.u32 %p, %t, 0; @%p bra ON; bar.warp.sync -1; exit;\nON: bar.sync 0;".into()),
        ("uninit:", "|st.global.u32 [%own], 1;|\nld.global.u32 %v, [%own];\nmax.s32 %v, %v, 5; st.global.u32 [%own], %v;".into()),
        ("uninit:", "\nld.shared.u32 %v, [%near];\n|mul.lo.u32 %v, %v, 0;| st.global.u32 [%own], %v;".into()),
        ("uninit:", "|st.global.u32 [%own], 0;|\nred.global.add.f32 [%own], 1.0;".into()),
        ("uninit:", "setp.eq.u32 %p, %t, 3; |setp.eq.u32 %p, %t, 4;| @%p exit;\nshfl.sync.idx.b32 %v, %t, 3, 31, -1; st.global.u32 [%own], %v;".into()),
        ("uninit:", ".local .align 4 .b8 own[8]; st.local.u32 [own], 1; |st.local.u32 [own+4], 1;|\nld.local.u32 %v, [own+4];\nst.global.u32 [%own], %v;".into()),
    ];
    for (kind, code) in cases {
        let faulty = run_kernel(&sandbox, "", &String::from_iter(code.split('|').step_by(2)));
        assert!(faulty.is(4, "k.cu:2").stderr.starts_with(kind), "{code}: {}", faulty.stderr);
        assert_eq!(run_kernel(&sandbox, "", &code.replace('|', "")).is(0, "sum").stderr, "", "{code}");
    }
}

#[test]
fn a_finding_leaves_the_programs_own_result_alone() {
    let sandbox = with_program("launch", "launch.cpp");
    let overrun = "st.global.u32 [%own+4], 2;";
    let report = run_kernel(&sandbox, "--json", overrun).is(4, "sum 254").json();
    assert_eq!((&report["command_exit"], report["findings"].as_array().unwrap().len()), (&0.into(), 1));
    run_kernel(&sandbox, "--no-checks", overrun).is(0, "sum 254");
    run_kernel(&sandbox, "", "trap;").is(2, "error 719");
    run_kernel(&sandbox, "--no-checks", "st.global.u32 [0], 1;").is(2, "error 700");
}

#[test]
fn what_cannot_be_run_is_named_and_exits_77_only_if_it_is_reached() {
    let sandbox = with_program("launch", "launch.cpp");
    for instruction in ["wgmma.fence.sync.aligned;", "add.new.u32 %v, %t, %t;", "add.u32 %v, %t, %t, %t;"] {
        let name = instruction.split([' ', ';']).next().unwrap();
        run_kernel(&sandbox, "", &format!("\n{instruction}"))
            .is(77, &format!("unsupported: k.cu:2: k: the instruction {name}"));
        run_kernel(&sandbox, "", &format!("setp.eq.u32 %p, %t, 99; @%p {instruction}")).is(0, "sum 0");
    }
    let wait = "WAIT: ld.volatile.global.u32 %v, [%first]; setp.eq.u32 %p, %v, 0; @%p bra WAIT;";
    run_kernel(&sandbox, "", wait).is(77, "unsupported: k.cu:1: k: a wait for memory");
    // A script cannot hide it.
    sandbox.write("hide.sh", "./launch k.ptx 2>/dev/null; exit 0");
    Ran::from(&mut exec(&sandbox, "-- sh hide.sh")).is(77, "unsupported:");
}

#[test]
fn a_command_with_no_cuda_keeps_its_exit_code_and_can_link() {
    let sandbox = Sandbox::with(&[("main.c", "int main() { return 9; }"), ("go.sh", "cc main.c -o main && ./main")]);
    Ran::from(&mut exec(&sandbox, "-d project -- sh go.sh")).is(9, "");
    Ran::from(&mut exec(&sandbox, "-- ./missing")).is(1, "cannot run ./missing");
    Ran::from(&mut exec(&sandbox, "--gpu abacus -- true")).is(1, "thor");
}

/// `h200.txt` is what the program printed on that card.
#[test]
fn every_form_gives_a_gpus_bits_or_is_an_approximation_within_its_bound() {
    let sandbox = with_program("run", "instructions/run.cpp");
    let cases = format!("{TESTS}/instructions/cases.txt");
    let ran = Ran::from(exec(&sandbox, "--gpu h200 --no-checks -- ./run").arg(cases));
    let on_gpu = std::fs::read_to_string(format!("{TESTS}/instructions/h200.txt")).unwrap();
    assert_eq!(ran.is(0, "mma.sync").stdout.lines().count(), on_gpu.lines().count());
    let agrees = |(here, there): &(&str, &str)| match there.split_once(" far ") {
        Some((_, form)) => *here == format!("   0 far {form}"),
        None => here == there,
    };
    let differing = Vec::from_iter(ran.stdout.lines().zip(on_gpu.lines()).filter(|pair| !agrees(pair)));
    assert!(differing.is_empty(), "{differing:#?}");
}
