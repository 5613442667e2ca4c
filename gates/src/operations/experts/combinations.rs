//! With the other cases, these bring every two of arm, format, codebook, mixed rates, limit and bias together.
//!
//! Each list of formats compiles both arms anew, so there are few lists, and each is run in two ways.

use exl3_checkpoint::random::Format;
use exl3_checkpoint::{Dtype, Marker};

use super::engine::FUSED_ROWS;
use super::scenario::Scenario;
use crate::operations::gemm::Tile::Streamed;
use crate::operations::gemm::mcg;

const BF16: Format = Format::Dense(Dtype::Bf16);

pub fn scenarios() -> Vec<Scenario> {
    let mul1 = |bits| Format::Exl3 { bits, marker: Some(Marker::Mul1) };
    let three_inst = |bits| Format::Exl3 { bits, marker: None };
    let lists = [
        ("every-codebook", [three_inst(4.0), mcg(4.0), mul1(4.0)], Format::Fp8),
        ("half-rate", [mul1(2.5), mul1(2.5), BF16], BF16),
        ("mixed-rates", [mul1(3.5), three_inst(2.0), Format::Fp8], BF16),
    ];
    // The idle experts keep the fused arm at its smallest tile, which is the quickest to compile.
    let one_busy_expert = [&[FUSED_ROWS + 1, 3][..], &[0; 22]].concat();
    let in_both_ways = |(name, formats, shared): (&str, _, _)| {
        let base = |way: &str, loads: &[usize]| Scenario {
            formats,
            shared: Some((128, shared)),
            ..Scenario::new(&format!("{name}-{way}"), loads, 1, Streamed(8))
        };
        [
            Scenario { limit: 0.0, deviation: 4.0, biased: true, ..base("bias-and-no-limit", &[2, 1, 1, 2]) },
            Scenario { limit: 1.0, deviation: 2.0, ..base("on-both-arms", &one_busy_expert) },
        ]
    };
    lists.into_iter().flat_map(in_both_ways).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use exl3_checkpoint::{Linear, Mlp};

    use super::*;
    use crate::operations::experts::cases::one_gate_only;
    use crate::operations::layers::codebook_name;
    use crate::problem::{Generator, format_of};

    const FACTORS: [&[&str]; 6] = [
        &["fused", "per-expert"],
        &["whole rate", "half rate", "FP8", "16-bit"],
        &["3inst", "mcg", "mul1"],
        &["one rate", "mixed rates"],
        &["limit", "no limit"],
        &["bias", "no bias"],
    ];

    fn can_meet(one: &str, other: &str) -> bool {
        !matches!(
            (one, other),
            ("fused", "bias") | ("FP8" | "16-bit", "3inst" | "mcg" | "mul1") | ("half rate", "3inst" | "mcg")
        )
    }

    /// For each matrix that gets rows, its level of each factor.
    fn levels(scenario: &Scenario) -> Vec<[&'static str; 6]> {
        let block = scenario.draw(&mut Generator::new(0));
        let routed = block.experts.iter().zip(&scenario.loads).map(|(expert, &rows)| (&expert.ranks[0], rows));
        let units: Vec<_> =
            routed.chain(block.shared.iter().map(|mlp| (mlp, block.x.count()))).filter(|it| it.1 > 0).collect();
        fn layers(mlp: &Mlp) -> [&Linear; 3] {
            [&mlp.w1, &mlp.w2, &mlp.w3]
        }
        let rate = |layer| if let Format::Exl3 { bits, .. } = format_of(layer) { Some(bits.to_bits()) } else { None };
        let rates: BTreeSet<_> = units.iter().flat_map(|(mlp, _)| layers(mlp)).filter_map(rate).collect();
        let mut levels = Vec::new();
        for (mlp, rows) in units {
            let has_bias = layers(mlp).iter().any(|layer| layer.bias.is_some());
            for layer in layers(mlp) {
                let (format, codebook) = match format_of(layer) {
                    Format::Exl3 { bits, marker } => (usize::from(bits.fract() > 0.0), codebook_name(marker)),
                    Format::Fp8 | Format::Mxfp4 => (2, "none"),
                    Format::Dense(_) => (3, "none"),
                };
                levels.push([
                    FACTORS[0][usize::from(has_bias || rows > FUSED_ROWS)],
                    FACTORS[1][format],
                    codebook,
                    FACTORS[3][usize::from(rates.len() > 1)],
                    FACTORS[4][usize::from(scenario.limit == 0.0)],
                    FACTORS[5][usize::from(layer.bias.is_none())],
                ]);
            }
        }
        levels
    }

    #[test]
    fn every_pair_that_production_can_launch_is_in_some_case() {
        let met: BTreeSet<_> = scenarios().iter().chain(&one_gate_only()).flat_map(levels).collect();
        let mut unmet = Vec::new();
        for (first, second) in (0..FACTORS.len()).flat_map(|second| (0..second).map(move |first| (first, second))) {
            let pairs = FACTORS[first].iter().flat_map(|one| FACTORS[second].iter().map(move |other| (*one, *other)));
            let is_met = |&(one, other): &(&str, &str)| met.iter().any(|it| it[first] == one && it[second] == other);
            unmet.extend(pairs.filter(|pair| can_meet(pair.0, pair.1) && !is_met(pair)));
        }
        assert_eq!(unmet, []);
    }
}
