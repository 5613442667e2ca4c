//! Each check is silent on a correct kernel, and speaks when one line of it is broken.

use crate::*;
use exl3_device::Error;

/// The edit must give this kind of error, with these words, whatever order the threads run in.
#[track_caller]
fn assert_caught(name: &str, [find, replace]: [&str; 2], kind: fn(String) -> Error, words: &str) {
    for seed in 0..4 {
        let error = run(&open(&edited(find, replace), Options { seed, ..checked() }), name).unwrap_err();
        assert_eq!(std::mem::discriminant(&error), std::mem::discriminant(&kind(String::new())), "{error}");
        assert!(error.to_string().contains(words) && error.to_string().contains(name), "{error}");
    }
}

/// Where a reader can overtake the first writer, the order decides whether it is a race or an unwritten read.
#[track_caller]
fn assert_unordered(name: &str, [find, replace]: [&str; 2]) {
    for seed in 0..4 {
        let error = run(&open(&edited(find, replace), Options { seed, ..checked() }), name).unwrap_err();
        assert!(matches!(error, Error::Race(_) | Error::Uninit(_)), "{error}");
    }
}

#[test]
fn correct_kernels_give_their_results_in_every_order_with_and_without_checks() {
    let map = |count, value: fn(u32) -> u32| (0..count).map(value).collect::<Vec<_>>();
    let cases = [
        ("add<3>", map(256, |i| i + 3)),
        ("copy_vectors", counting()),
        ("reverse_twice", counting()),
        ("swap_lanes", map(256, |i| i ^ 1)),
        ("staged_copy", counting()),
        ("last_block_sums", map(64, |i| 4 * i + 384)),
        ("tree_sums", map(64, |i| 4 * i + 384)),
        ("histogram", vec![16; 16]),
        ("early_exit", map(128, |i| i ^ 1)),
        ("look_up", map(256, |i| [2, 3, 5, 7][i as usize % 4])),
        ("idle", vec![u32::MAX; 256]),
    ];
    for seed in 0..16 {
        let device = open(KERNELS, Options { seed, checks: seed % 2 == 0, threads: 3, ..checked() });
        for (name, expected) in &cases {
            assert_eq!(run(&device, name).unwrap()[..expected.len()], *expected, "{name}, seed {seed}");
        }
        device.check_guards().unwrap();
    }
}

#[test]
fn a_missing_barrier_is_caught() {
    assert_unordered("reverse_twice", ["__syncthreads();  // written", ""]);
    assert_caught("reverse_twice", ["__syncthreads();  // read", ""], Error::Race, "nothing to order it");
    assert_unordered("swap_lanes", ["__syncwarp();", ""]);
}

#[test]
fn atomics_race_with_plain_accesses() {
    assert_unordered("histogram", ["__syncthreads();  // cleared", ""]);
    assert_caught("histogram", ["__syncthreads();  // counted", ""], Error::Race, "shared array of 16 bytes");
    assert_caught("histogram", ["atomicAdd(&bins[p.in[global_index()] % 4], 1)", "bins[0] += 1"], Error::Race, "");
}

#[test]
fn an_asynchronous_copy_must_be_waited_for_and_then_published() {
    assert_caught("staged_copy", ["wait_copies<0>();", ""], Error::Race, "asynchronous copy");
    assert_caught("staged_copy", ["wait_copies<1>", "wait_copies<2>"], Error::Race, "asynchronous copy");
    assert_caught("staged_copy", ["commit_copies();", ""], Error::Race, "asynchronous copy");
    assert_unordered("staged_copy", ["__syncthreads();  // first half", ""]);
}

#[test]
fn blocks_race_unless_a_fence_and_an_atomic_order_them() {
    assert_caught("add<1>", ["p.out[global_index()] = p.in", "p.out[threadIdx.x] = p.in"], Error::Race, "of block");
    for fence in ["__threadfence();  // release", "__threadfence();  // acquire"] {
        assert_caught("last_block_sums", [fence, ""], Error::Race, "after the write by");
    }
    assert_unordered("last_block_sums", ["__syncthreads();  // all have fenced", ""]);
    assert_unordered("last_block_sums", ["arrives_last(p.counters, 4)", "arrives_last(p.counters, 3)"]);
    assert_caught("tree_sums", ["__threadfence();  // tree", "if (level) __threadfence();"], Error::Race, "");
    assert_caught("last_block_sums", ["load_fresh", "load_streaming"], Error::Race, "as a constant");
}

#[test]
fn a_block_may_not_overwrite_what_another_reads() {
    let edit = ["p.in[global_index()] + ADD;", "p.in[0]; if (global_index() == 128) ((u32*)p.in)[0] = 1;"];
    assert_caught("add<1>", edit, Error::Race, "byte 0 of a buffer");
}

#[test]
fn kernels_must_wait_for_their_predecessor() {
    let edit = ["wait_for_previous_kernel();  // add", "p.out[global_index()] = 0;"];
    assert_caught("add<1>", edit, Error::Race, "writes 4 bytes");
    assert_caught("idle", ["wait_for_previous_kernel();  // idle", ""], Error::Race, "no thread called");
    run(&open(&edited(edit[0], edit[1]), Options { plain_launches: true, ..checked() }), "add<1>").unwrap();
}

#[test]
fn before_the_wait_a_kernel_may_read_constants_and_older_results_but_not_its_inputs() {
    let early_read = "if (load_fresh(p.in) == 999) __trap(); wait_for_previous_kernel();";
    let device = open(&edited("wait_for_previous_kernel();  // add", early_read), checked());
    let [uploaded, first, second] = [(); 3].map(|()| device.zeros(256).unwrap());
    let constant = device.upload_constant(&counting()).unwrap();
    let add = |from, to| device.launch(&kernel("add<1>"), LAUNCH, &Params::between(from, to));
    let is_early = |outcome| matches!(outcome, Err(Error::Race(what)) if what.contains("before wait_for_previous"));
    add(&constant, &first).unwrap();
    device.synchronize().unwrap();
    assert!(is_early(add(&first, &second)));
    uploaded.write(0, &counting()).unwrap();
    assert!(is_early(add(&uploaded, &second)));
    add(&first, &second).unwrap();
    assert!(matches!(add(&first, &constant), Err(Error::Fault(what)) if what.contains("constant buffer")));
}

#[test]
fn a_prefetch_is_never_a_finding() {
    let wait = "wait_for_previous_kernel();  // add";
    let device = open(&edited(wait, &format!("prefetch_l2(p.in + 256); prefetch_l2(p.counters); {wait}")), checked());
    assert_eq!(run(&device, "add<0>").unwrap(), counting());
    device.synchronize().unwrap();
}

#[test]
fn a_result_may_not_depend_on_the_order_of_blocks() {
    let own_first = [
        "u32 sum = 0;\n    for (u32 i = threadIdx.x; i < 256; i += 64) sum += load",
        "u32 sum = blockIdx.x;\n    for (u32 i = threadIdx.x; i < 256; i += 64) sum += load",
    ];
    assert_caught("last_block_sums", own_first, Error::Race, "depends on the order");
    let own_place = [
        "sum += load_fresh(p.scratch + i);\n    p.out[threadIdx.x]",
        "sum += load_fresh(p.scratch + i);\n    p.out[global_index()]",
    ];
    assert_caught("last_block_sums", own_place, Error::Race, "depends on the order");
}

#[test]
fn a_vector_stored_just_past_a_local_array_is_caught() {
    let store = "uint4 four[4]; for (u32 i = 0; i <= 4; i++) four[i] = make_uint4(i, i, i, i); \
                 if (four[threadIdx.x % 4].x > 3) __trap(); wait_for_previous_kernel();";
    assert_caught("add<1>", ["wait_for_previous_kernel();  // add", store], Error::Fault, "array");
}

#[test]
fn reads_of_unwritten_memory_are_caught() {
    assert_caught("add<1>", ["p.in[global_index()] + ADD", "p.scratch[0]"], Error::Uninit, "of a buffer");
    assert_caught("staged_copy", ["p.in + 64 * blockIdx.x", "p.scratch"], Error::Uninit, "reads 16 bytes");
    // Shared memory is unwritten in each block, whatever an earlier block left there.
    let first_block_only = "if (p.in[global_index()] / 64 != 2) tile[threadIdx.x] = value;";
    assert_caught("reverse_twice", ["tile[threadIdx.x] = value;", first_block_only], Error::Uninit, "block [2, 0, 0]");
}

#[test]
fn copies_and_partial_uploads_write_only_their_own_bytes() {
    let device = open(KERNELS, checked());
    let (partial, copy, output) =
        (device.alloc(1024).unwrap(), device.alloc(1024).unwrap(), device.alloc(256).unwrap());
    let params = Params { input: copy.ptr().cast(), output: output.ptr(), ..Params::default() };
    partial.write(0, &[1u8; 1023]).unwrap();
    copy.copy_from(0, &partial, 0..1024).unwrap();
    let launch = || device.launch(&kernel("add<1>"), LAUNCH, &params);
    assert!(matches!(launch(), Err(Error::Uninit(what)) if what.contains("byte 1020")));
    copy.fill_bytes(1023..1024, 0).unwrap();
    launch().unwrap();
}

#[test]
fn stray_addresses_are_faults_and_not_crashes() {
    let load = "p.in[global_index()] + ADD";
    assert_caught("add<1>", [load, "p.in[global_index() + 1]"], Error::Fault, "block [3, 0, 0], thread 63 reads");
    assert_caught("add<1>", [load, "p.in[(int)global_index() - 1]"], Error::Fault, "byte -4 of a buffer of 1024");
    assert_caught("add<1>", [load, "((u32*)nullptr)[threadIdx.x]"], Error::Fault, "null pointer");
    assert_caught("add<1>", [load, "p.in[1ull << 50]"], Error::Fault, "no live buffer");
    assert_caught("add<1>", [load, "(__trap(), 0)"], Error::Fault, "__trap");
    assert_caught("copy_vectors", ["i < 64", "i < 65"], Error::Fault, "out of bounds");
}

#[test]
fn a_freed_buffer_cannot_be_used() {
    let device = open(KERNELS, checked());
    let output = device.alloc(256).unwrap();
    let params = Params::between(&device.zeros(256).unwrap(), &output);
    assert!(matches!(device.launch(&kernel("add<1>"), LAUNCH, &params), Err(Error::Fault(_))));
}

#[test]
fn overruns_of_shared_and_local_arrays_are_faults() {
    assert_caught("reverse_twice", ["tile[63 -", "tile[64 -"], Error::Fault, "out of bounds");
    assert_caught("swap_lanes", ["slots[threadIdx.x ^ 1]", "slots[64]"], Error::Fault, "shared array of 128 bytes");
    assert_caught("staged_copy", ["dynamic_shared<u32>()", "dynamic_shared<u32>() + 4"], Error::Fault, "byte 256");
    let local = "wait_for_previous_kernel(); u32 r[4] = {}; r[threadIdx.x] = 1; p.scratch[global_index()] = r[0];";
    assert_caught("add<1>", ["wait_for_previous_kernel();  // add", local], Error::Fault, "out of bounds");
}

#[test]
fn misaligned_vectors_are_faults() {
    assert_caught("copy_vectors", ["*(const uint4*)(p.in + 4", "*(const uint4*)(p.in + 2"], Error::Fault, "misaligned");
    assert_caught(
        "copy_vectors",
        ["32) *(uint4*)(p.out +", "2) *(uint4*)(p.scratch + 1 +"],
        Error::Fault,
        "misaligned",
    );
    assert_caught(
        "copy_vectors",
        ["g((const uint4*)(p.in + 4", "g((const uint4*)(p.in + 2"],
        Error::Fault,
        "misaligned",
    );
    assert_caught("staged_copy", ["copy_async(stage +", "copy_async(p.scratch +"], Error::Fault, "wrong kind");
}

#[test]
fn undefined_arithmetic_is_caught() {
    let cases = [
        ("1u << threadIdx.x", "shifted"),
        ("(int)threadIdx.x + 0x7fffffff", "overflowed"),
        ("7 / threadIdx.x", "divided"),
        ("(u32)(threadIdx.x * 1e20f)", "converted"),
        ("__shfl_sync(0xffff, 1, 0)", "full mask"),
    ];
    for (expression, words) in cases {
        assert_caught("add<1>", ["p.in[global_index()] + ADD", expression], Error::Undefined, words);
    }
    assert_caught("early_exit", ["threadIdx.x >= 32", "threadIdx.x >= 31"], Error::Undefined, "exited");
}

#[test]
fn a_barrier_that_some_threads_never_reach_is_a_deadlock() {
    let barrier = "__syncthreads();  // written";
    assert_caught(
        "reverse_twice",
        [barrier, "if (threadIdx.x < 32) __syncthreads(); else __syncthreads();"],
        Error::Deadlock,
        "never",
    );
    assert_caught(
        "reverse_twice",
        [barrier, "if (threadIdx.x) __syncthreads(); else __syncwarp();"],
        Error::Deadlock,
        "",
    );
}

#[test]
fn guard_bands_remember_an_overrun_of_a_freed_buffer() {
    let overrun = edited("p.out[global_index()] = p.in", "p.out[global_index() + 1] = p.in");
    let device = open(&overrun, Options { checks: false, ..checked() });
    run(&device, "add<1>").unwrap();
    assert!(matches!(device.check_guards(), Err(Error::Guard(what)) if what.contains("byte 1024")));
    device.check_guards().unwrap();
    let (input, output) = (device.zeros(256).unwrap(), device.alloc(256).unwrap());
    let short = Params { output: output.ptr().add(1), ..Params::between(&input, &output) };
    device.launch(&kernel("add<1>"), LAUNCH, &short).unwrap();
    assert!(matches!(device.check_guards(), Err(Error::Guard(_))));
}

#[test]
fn the_seed_chooses_the_order_of_blocks_warps_and_lanes() {
    let order = |seed| run(&open(KERNELS, Options { seed, threads: 1, ..Options::default() }), "take_turns").unwrap();
    assert_eq!(order(1), order(1));
    let firsts: Vec<_> = (0..8).map(|seed| order(seed)[0]).collect();
    for level in [0xc0, 0x20, 0x1f] {
        assert!(firsts.iter().any(|first| first & level != firsts[0] & level), "{firsts:?}");
    }
}
