//! Cases in which the weights are expanded for a library's GEMM, and in which they must not be.

use exl3_checkpoint::Linear;
use exl3_checkpoint::random::{Format, Random};
use exl3_engine::limits;

use super::scenario::{Expansion, Scenario, WHOLE_EXPANSION};
use crate::harness::Case;
use crate::operations::gemm::MCG_3;
use crate::operations::layers::{add_bias, overflow_fp16_sums, pack_signs, shrink_weights, zero_some_output_scales};

fn base(outputs: &[usize]) -> Scenario {
    let layers = outputs.iter().map(|&outputs| (outputs, MCG_3)).collect();
    Scenario { layers, expansion: WHOLE_EXPANSION, ..Scenario::new(MCG_3, &[5]) }
}

pub fn case(name: &str, scenario: Scenario) -> Case {
    scenario.case(&format!("expanded-{name}")).engine_only()
}

fn shrink_second_layer(layer: &mut Linear, random: &mut Random) {
    if layer.name.ends_with('1') { shrink_weights(layer, random) } else { overflow_fp16_sums(layer, random) }
}

pub fn of_exl3() -> Vec<Case> {
    let two_panels = Expansion::InSlices(2 * 128 * 256 * 2);
    let declined = |outputs| Scenario { inputs: 128, expansion: Expansion::Declined, ..base(outputs) };
    vec![
        case("plain", Scenario { half_output: true, ..base(&[256]) }),
        case("layers-in-slices", Scenario { inputs: 200, gap: 72, expansion: two_panels, ..base(&[136, 128, 248]) }),
        case("grouped", Scenario { grouped: true, gap: 8, expansion: two_panels, ..base(&[136; 3]) }),
        case("packed-signs", Scenario { change: pack_signs, ..base(&[128]) }),
        case("zeros-in-svh", Scenario { change: zero_some_output_scales, ..base(&[128]) }),
        case("tiny-weights", Scenario { change: shrink_weights, ..base(&[128]) }),
        case("not-with-a-bias", Scenario { change: add_bias, ..declined(&[128]) }),
        case("not-at-odd-widths", declined(&[128, 132])),
        case("not-at-an-odd-pitch", Scenario { gap: 4, ..declined(&[128]) }),
        case("not-in-uneven-groups", Scenario { grouped: true, ..declined(&[128, 256]) }),
        case("not-at-distant-scales", Scenario { change: shrink_second_layer, ..declined(&[128, 128]) }),
    ]
}

/// With several formats in one matrix.
pub fn of_formats(name: &str, formats: &[Format]) -> Case {
    case(name, Scenario { layers: formats.iter().map(|&format| (256, format)).collect(), ..base(&[]) })
}

pub fn at_the_limits() -> [Case; 2] {
    let shaped = |inputs, outputs| Scenario { inputs, rows: vec![1], ..base(outputs) };
    let past_16_bits = Expansion::InSlices((65_536 + 128) * 128 * 2);
    [
        Case::at_limits([limits::HIDDEN], |name, [inputs]| case(name, shaped(inputs, &[128]))),
        case("outputs-past-16-bits", Scenario { expansion: past_16_bits, ..shaped(128, &[65_536 + 128, 128]) }),
    ]
}
