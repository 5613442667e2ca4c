//! Buffers, graphs, the log and compilation, on the cpu device.

use crate::*;
use exl3_device::{ARCHES, Error, LogEntry, compile_for, doctor};

fn logging() -> Options {
    Options { log: true, ..Options::default() }
}

#[test]
fn targets_parse_and_a_missing_gpu_is_an_error() {
    assert_eq!(
        ["auto", "cpu", "cuda", "cuda:2"].map(|text| text.parse::<Target>().unwrap()),
        [Target::Auto, Target::Cpu, Target::Cuda(0), Target::Cuda(2)]
    );
    assert!("cuda:x".parse::<Target>().is_err());
    assert!(matches!(Device::open(Target::Cuda(999), source(KERNELS), logging()), Err(Error::NoDevice(_))));
    let auto = Device::open(Target::Auto, source(KERNELS), logging()).unwrap();
    assert_eq!(Some(auto.info().kind), doctor().default);
}

#[test]
fn buffers_are_aligned_poisoned_and_bounded() {
    let device = open(KERNELS, checked());
    let (a, b) = (device.alloc::<u16>(5).unwrap(), device.upload(&[1u16, 2, 3]).unwrap());
    assert_eq!(a.ptr().address() % 256, 0);
    a.copy_from(1, &b, 1..3).unwrap();
    a.fill_bytes(4..5, 1).unwrap();
    assert_eq!(a.read().unwrap(), [0xffff, 2, 3, 0xffff, 0x0101]);
    for refused in
        [a.write(4, &[0, 0]), a.copy_from(3, &b, 0..3), a.copy_from(1, &a, 0..2), a.read_range(0..6).map(drop)]
    {
        assert!(matches!(refused, Err(Error::Invalid(_))));
    }
    assert_eq!(device.upload::<u16>(&[]).unwrap().read().unwrap(), []);
}

#[test]
fn memory_is_counted_and_running_out_is_an_error() {
    let device = open(KERNELS, Options { memory_limit: Some(1000), ..Options::default() });
    let held = device.alloc::<u32>(200).unwrap();
    assert_eq!(device.alloc::<u32>(100).unwrap_err(), Error::OutOfMemory { bytes: 400 });
    drop(held);
    let memory = device.memory().unwrap();
    assert_eq!((memory.allocated, memory.peak, memory.total), (0, 800, 1000));
    assert!(matches!(open(KERNELS, checked()).alloc::<u64>(1 << 45), Err(Error::OutOfMemory { .. })));
}

#[test]
fn a_sparse_buffer_is_checked_past_four_gibibytes() {
    let device = open(KERNELS, checked());
    let (sparse, far) = (device.alloc_sparse::<u32>(2 << 30).unwrap(), (2 << 30) - 512);
    sparse.write(far, &counting()).unwrap();
    let params = Params { input: sparse.ptr().add(far), output: sparse.ptr().add(far + 256), ..Params::default() };
    device.launch(&kernel("add<0>"), LAUNCH, &params).unwrap();
    assert_eq!(sparse.read_range(far + 256..far + 512).unwrap(), counting());
    let wrapped = Params { input: sparse.ptr().add(far - (1 << 30)), ..params };
    assert!(matches!(device.launch(&kernel("add<0>"), LAUNCH, &wrapped), Err(Error::Uninit(_))));
}

#[test]
fn impossible_launches_are_refused_and_empty_ones_do_nothing() {
    let (device, add, params) = (open(KERNELS, logging()), kernel("add<1>"), Params::default());
    let launches = [Launch { block: 48, ..LAUNCH }, Launch { shared_bytes: 100 << 10, ..LAUNCH }];
    for launch in launches.into_iter().chain([Launch { grid: [1, 65536, 1], ..LAUNCH }]) {
        assert!(matches!(device.launch(&add, launch, &params), Err(Error::Invalid(_))));
    }
    assert!(device.launch(&add, LAUNCH, &0u64).unwrap_err().to_string().contains("32 bytes"));
    device.launch(&add, Launch { grid: [4, 0, 1], ..LAUNCH }, &params).unwrap();
    assert_eq!(device.take_log(), []);
}

#[test]
fn a_failed_compilation_gives_the_log() {
    let device = open(&edited("+ ADD", "+ undeclared"), logging());
    let error = device.prepare(&[kernel("add<1>")]).unwrap_err();
    assert!(matches!(error, Error::Compile { log, .. } if log.contains("undeclared") && log.contains("kernels.cu:")));
    assert!(matches!(device.prepare(&[Kernel::new("absent.cu", "add<1>")]), Err(Error::Compile { .. })));
    let oversized = open(&edited("tile[64]", "tile[13000]"), logging());
    assert!(matches!(oversized.prepare(&[kernel("reverse_twice")]), Err(Error::Compile { .. })));
}

#[test]
fn a_graph_runs_only_when_replayed_and_is_logged() {
    let (device, add) = (open(KERNELS, logging()), kernel("add<1>"));
    let values = device.zeros(256).unwrap();
    let step = || device.launch(&add, LAUNCH, &Params::between(&values, &values));
    device.take_log();
    let graph = device.capture(|| step().and(step())).unwrap();
    assert_eq!(values.read().unwrap(), [0; 256]);
    graph.replay().unwrap();
    step().unwrap();
    let code_hash = device.code_hash(&add).unwrap();
    let launch = |replayed| LogEntry::Launch { kernel: add.clone(), grid: LAUNCH.grid, block: 64, code_hash, replayed };
    assert_eq!(device.take_log(), [LogEntry::Download { bytes: 1024 }, launch(true), launch(true), launch(false)]);
    assert!(matches!(device.capture(|| values.write(0, &[1])), Err(Error::Invalid(_))));
    step().unwrap();
    assert_eq!(values.read().unwrap(), [4; 256]);
}

#[test]
fn a_profile_expands_graphs_and_keeps_copies_and_frees_in_order() {
    let device = open(KERNELS, checked());
    let values = device.zeros(256).unwrap();
    let add =
        |name, input| device.launch(&kernel(name), LAUNCH, &Params { input, ..Params::between(&values, &values) });
    let graph = device.capture(|| add("add<1>", values.ptr())).unwrap();
    let work = || {
        add("add<3>", device.zeros(256)?.ptr())?;
        graph.replay()?;
        values.write(0, &[10])?;
        graph.replay()
    };
    let names: Vec<_> = device.profile(work).unwrap().into_iter().map(|(kernel, ..)| kernel.name).collect();
    assert_eq!(names, ["add<3>", "add<1>", "add<1>"]);
    assert_eq!(values.read_range(0..2).unwrap(), [11, 5]);
    assert!(matches!(device.profile(|| add("add<1>", Ptr::null())), Err(Error::Fault(_))));
    assert!(matches!(device.time(|| add("add<1>", Ptr::null())), Err(Error::Fault(_))));
}

#[test]
fn one_build_holds_variants_and_marks_the_places_that_ran() {
    let text = edited("+ ADD", "+ (cpu::variant() == 7 ? (cpu::mark(65535), 100) : (cpu::mark(3), ADD))");
    for options in [checked(), Options::default()] {
        let device = open(&text, options);
        assert_eq!((run(&device, "add<1>").unwrap()[0], device.take_marks().unwrap()), (1, vec![3]));
        device.set_variant(7).unwrap();
        assert_eq!((run(&device, "add<1>").unwrap()[0], device.take_marks().unwrap()), (100, vec![65535]));
    }
}

/// `hash` gives the code hash of `reverse_twice` in a text.
fn assert_hash_follows_code_alone(hash: impl Fn(&str) -> u64) {
    let original = hash(KERNELS);
    assert_eq!(hash(&edited("    u32 value = p.in", "    // moved\n\n\n      u32 value = p.in")), original);
    assert_eq!(hash(&edited("halves[64]", "halves[128]")), original, "another kernel changed");
    assert_ne!(hash(&edited("round < 2", "round < 3")), original);
    assert_ne!(hash(&edited("__syncthreads();  // read", "")), original);
}

#[test]
fn the_code_hash_follows_the_code_alone() {
    for options in [checked(), Options::default()] {
        assert_hash_follows_code_alone(|text| open(text, options.clone()).code_hash(&kernel("reverse_twice")).unwrap());
    }
}

#[test]
fn an_edit_to_an_included_file_is_recompiled() {
    let result = |amount: &str| {
        let mut files = source(&format!("#include \"outer.cuh\"\n{KERNELS}")).files().clone();
        files.insert("outer.cuh".into(), " #  include \"inner.cuh\" // why\n".into());
        files.insert("inner.cuh".into(), format!("constexpr int AMOUNT = {amount};\n"));
        run(&Device::open(Target::Cpu, Source::new(files), logging()).unwrap(), "add<AMOUNT>").unwrap()[0]
    };
    assert_eq!([result("5"), result("6")], [5, 6]);
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_reports_resources_errors_and_a_stable_code_hash() {
    let compile = |arch, text: &str| compile_for(arch, &source(text), &kernel("reverse_twice"));
    for limits in ARCHES {
        let resources = compile(limits.arch, KERNELS).unwrap();
        assert!((4..64).contains(&resources.registers), "{}", resources.log);
        // On sm_90, the array is padded to where `wgmma` needs dynamic shared memory to start.
        let shared_bytes = if limits.arch == 90 { 1024 } else { 256 };
        assert_eq!((resources.static_shared_bytes, resources.spill_bytes), (shared_bytes, 0), "{}", resources.log);
        assert_eq!(limits.exceeded_by(&resources, 1024, 98 << 10), None);
        assert!(limits.exceeded_by(&resources, 64, limits.max_shared_bytes as u32).is_some());
    }
    for arch in [90, 110] {
        assert_hash_follows_code_alone(|text| compile(arch, text).unwrap().code_hash);
    }
    assert!(compile_for(90, &source(KERNELS), &kernel("add<3>")).unwrap().symbol.contains("addILi3E"));
    let broken = compile(90, &edited("round < 2", "undeclared"));
    assert!(matches!(broken, Err(Error::Compile { log, .. }) if log.contains("undeclared")));
    assert!(matches!(compile(7, KERNELS), Err(Error::NoDevice(_))));
}
