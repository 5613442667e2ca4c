//! The kernels timed are the kernels gated.

use std::collections::BTreeSet;

use exl3_engine::inventory::every_kernel;
use exl3_gates::GATES;
use exl3_gates::harness::Setup;

/// A function with its first template argument, which is its tile where it has one.
fn shape(name: &str) -> String {
    name.split(", ").next().unwrap().to_owned()
}

#[test]
fn every_tile_shape_of_the_engine_must_be_launched_for_some_gate_of_one_operation_to_be_green() {
    let source = exl3_engine::kernel_source();
    let mut required = BTreeSet::new();
    for gate in GATES.iter().filter(|gate| !gate.whole_model) {
        let cases = (gate.cases)(&Setup::default()).unwrap();
        required.extend((gate.launches)(&source).iter().map(|name| shape(name)));
        required.extend(cases.iter().flat_map(|case| case.required_launches()).map(|name| shape(name)));
    }
    let shapes: BTreeSet<_> = every_kernel().iter().map(|entry| shape(&entry.kernel.name)).collect();
    assert!(shapes.contains("linear<StreamedInput<128>"), "{shapes:?}");
    assert_eq!(Vec::from_iter(shapes.difference(&required)), [""; 0]);
}
