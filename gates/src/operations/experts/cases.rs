//! The seeded cases of the expert block: the smallest shapes that cross each boundary.

use exl3_checkpoint::Marker;
use exl3_checkpoint::random::{Format, Random};
use exl3_engine::limits;

use super::scenario::{Ranks, Scenario};
use super::{combinations, engine, real_weights};
use crate::harness::{Case, Result, Setup};
use crate::operations::gemm::Tile::{Resident, Streamed};
use crate::operations::gemm::{MCG_3, SPLIT_K, SplitK, mcg};
use crate::operations::layers::{overflow_bias, overflow_fp16_sums, overflow_inputs};

pub fn of_moe_fused(setup: &Setup) -> Result<Vec<Case>> {
    let mut all: Vec<_> = few_rows().into_iter().map(engine::against_oracle).collect();
    all.extend(real_weights::cases(setup)?);
    all.extend([one_gate_only(), many_rows()].concat().into_iter().map(engine::against_oracle));
    all.extend(overflows().map(engine::overflowing));
    all.extend(beyond_other_subjects().into_iter().map(|it| engine::against_oracle(it).engine_only()));
    all.extend(at_the_limits());
    all.extend(full_size(setup).into_iter().map(engine::against_oracle));
    Ok(all)
}

pub fn of_moe_arms(setup: &Setup) -> Result<Vec<Case>> {
    Ok([few_rows(), many_rows(), full_size(setup)].concat().into_iter().map(engine::arm_against_arm).collect())
}

/// Those that need only the two smallest tiles.
fn few_rows() -> Vec<Scenario> {
    let resident = |name| Scenario::new(name, &[2, 1, 3, 2], 2, Resident);
    let streamed = |name| Scenario::new(name, &[9, 0, 1, 8, 2], 2, Streamed(8));
    let shared = |width| Some((width, MCG_3));
    let two_experts = |name| Scenario::new(name, &[2, 1], 1, Resident);
    let one_token = |name| Scenario::new(name, &[1, 0, 1, 1, 1, 0, 1, 1], 6, Resident);
    vec![
        Scenario { hidden: 256, intermediate: 512, split_k: SPLIT_K, ..two_experts("two-experts-three-tokens") },
        Scenario { limit: 10.0, deviation: 12.0, shared: shared(128), ..resident("past-the-clamp") },
        Scenario { limit: 1.0, deviation: 2.0, shared: shared(128), ..resident("limit-of-one") },
        Scenario { limit: 0.0, deviation: 8.0, ..resident("no-limit") },
        Scenario::new("idle-experts-and-a-repeated-id", &[0, 4, 0, 2, 0], 2, Resident),
        Scenario { hidden: 256, shared: shared(128), ..one_token("one-token") },
        Scenario { hidden: 198, intermediate: 139, ..resident("padded-widths") },
        Scenario { ranks: Ranks::Joined(2), split_k: SPLIT_K, ..resident("ranks-that-join") },
        Scenario { ranks: Ranks::Apart(2), shared: shared(128), ..one_token("ranks-that-do-not-join") },
        Scenario { hidden: 256, shared: shared(384), split_k: SPLIT_K, ..resident("wide-shared-expert") },
        Scenario { intermediate: 384, shared: shared(256), split_k: SPLIT_K, ..resident("narrow-shared-expert") },
        Scenario { hidden: 1152, split_k: SPLIT_K, ..Scenario::new("nine-splits", &[1], 1, Resident) },
        Scenario {
            hidden: 384,
            change: |mlp, random| [&mut mlp.w1, &mut mlp.w3].into_iter().for_each(|it| overflow_fp16_sums(it, random)),
            ..resident("sums-past-fp16")
        },
        Scenario { hidden: 256, shared: shared(128), ..streamed("tile-8") },
        Scenario { hidden: 198, intermediate: 138, split_k: SPLIT_K, ..streamed("tile-8-split") },
        // One more than the warps in a block of the gather and activation kernels.
        Scenario { hidden: 1152, intermediate: 1152, ..Scenario::new("nine-panels", &[5], 1, Streamed(8)) },
    ]
}

/// Those that `moe-arms` leaves out: they would compile the largest tile again, or do not tell the arms apart.
pub(super) fn one_gate_only() -> Vec<Scenario> {
    let first_and_last_of_1024 = [&[2][..], &[0; 1022], &[2]].concat();
    let exl3 = |bits, marker| Format::Exl3 { bits, marker };
    vec![
        Scenario {
            formats: [exl3(2.0, None), exl3(2.5, Some(Marker::Mul1)), MCG_3],
            shared: Some((256, Format::Fp8)),
            ..Scenario::new("mixed-formats-and-fp8-shared-expert", &[3, 4, 5], 2, Streamed(8))
        },
        Scenario {
            biased: true,
            intermediate: 139,
            split_k: SPLIT_K,
            ..Scenario::new("bias", &[2, 1, 2, 3], 2, Resident)
        },
        // With the other padded cases, these end at each place in a lane's four columns.
        Scenario { intermediate: 137, split_k: SPLIT_K, ..Scenario::new("137-wide", &[2, 1], 1, Resident) },
        Scenario { intermediate: 140, split_k: SPLIT_K, ..Scenario::new("140-wide", &[2, 1], 1, Resident) },
        // One more than the planning block has threads. One token would get no plan.
        Scenario { shared: Some((128, MCG_3)), ..Scenario::new("1025-units", &first_and_last_of_1024, 2, Resident) },
    ]
}

/// An infinite input reaches the clamp as NaN, since the output transform mixes signs. An infinite bias stays infinite.
fn overflows() -> [Scenario; 4] {
    let plain = |name| Scenario { deviation: 8.0, ..Scenario::new(name, &[2, 1], 1, Resident) };
    let biased = |name| Scenario { biased: true, ..plain(name) };
    [
        Scenario { change: |mlp, _| overflow_inputs(&mut mlp.w1), ..plain("gate-input-overflows") },
        Scenario { change: |mlp, _| overflow_inputs(&mut mlp.w3), ..plain("up-input-overflows") },
        Scenario { change: |mlp, _| overflow_bias(&mut mlp.w1), ..biased("gate-is-infinite") },
        Scenario { change: |mlp, _| overflow_bias(&mut mlp.w3), ..biased("up-is-infinite") },
    ]
}

fn beyond_other_subjects() -> Vec<Scenario> {
    let resident = |name, loads: &[usize]| Scenario::new(name, loads, 2, Resident);
    let mut scenarios = vec![
        Scenario { routed_scale: 1e4, limit: 0.0, deviation: 8.0, ..resident("output-past-fp16", &[2, 2]) },
        Scenario {
            ranks: Ranks::Apart(9),
            shared: Some((128, MCG_3)),
            ..Scenario::new("one-token-in-289-slots", &[1; 32], 32, Resident)
        },
        Scenario { hidden: 256, split_k: SPLIT_K, ..Scenario::new("200-rows-in-a-round", &[200, 56], 4, Streamed(64)) },
        // The last bias ends a panel before the grid does, and the down projection has an odd number of tiles.
        Scenario {
            hidden: 384,
            intermediate: 384,
            shared: Some((256, MCG_3)),
            biased: true,
            split_k: SPLIT_K,
            ..resident("narrow-shared-expert-with-bias", &[2, 1, 3, 2])
        },
    ];
    scenarios.extend(combinations::scenarios());
    scenarios
}

fn many_rows() -> Vec<Scenario> {
    let both_ways = |name: &str, loads: &[usize], top_k, rows| {
        let plain = Scenario::new(name, loads, top_k, Streamed(rows));
        let split = Scenario { name: format!("{name}-split"), hidden: 256, split_k: SPLIT_K, ..plain.clone() };
        [Scenario { hidden: 256, intermediate: 256, ..plain }, split]
    };
    let mut scenarios = Vec::from(both_ways("tile-16", &[17, 16, 1, 6], 2, 16));
    scenarios.extend(both_ways("tile-64", &[65, 0, 15], 2, 64));
    scenarios.extend(both_ways("127-128-129-rows", &[127, 128, 129], 2, 128));
    // More slots than the planning block has threads, and several tiles of one expert.
    let loads = [130, 3, 257, 128, 127, 128, 128, 2];
    scenarios.push(Scenario { shared: Some((128, MCG_3)), ..Scenario::new("1032-slots", &loads, 7, Streamed(128)) });
    scenarios
}

fn at_the_limits() -> [Case; 6] {
    let case = engine::against_oracle;
    let last_of = |experts: usize, loads: &[usize]| [&vec![0; experts - loads.len()], loads].concat();
    [
        Case::at_limits([limits::EXPERTS], |name, [experts]| {
            case(Scenario { biased: true, ..Scenario::new(name, &last_of(experts, &[1; 5]), 1, Streamed(8)) })
        }),
        Case::at_limits([limits::HIDDEN], |name, [hidden]| {
            case(Scenario { hidden, split_k: SplitK::For(1), ..Scenario::new(name, &[5], 1, Streamed(8)) })
        }),
        Case::at_limits([limits::INTERMEDIATE], |name, [intermediate]| {
            case(Scenario { intermediate, split_k: SplitK::For(1), ..Scenario::new(name, &[1], 1, Resident) })
        }),
        Case::at_limits([limits::UNITS, limits::EXPERTS_PER_TOKEN], |name, [units, top_k]| {
            let loads = last_of(units / 4, &vec![1; 3 * top_k]);
            case(Scenario { ranks: Ranks::Apart(4), ..Scenario::new(name, &loads, top_k, Resident) })
        }),
        // One expert takes every row.
        Case::at_limits([limits::CHUNK], |name, [rows]| case(Scenario::new(name, &[rows], 1, Streamed(128)))),
        // More than 2¹⁶ slots, which would take the cpu device minutes.
        Case::at_limits([limits::CHUNK, limits::EXPERTS_PER_TOKEN], |name, [rows, top_k]| {
            case(Scenario { split_k: SplitK::Native, ..Scenario::new(name, &vec![rows; top_k], top_k, Streamed(128)) })
        }),
    ]
}

/// V4-Flash's shapes in both layouts, with 32 experts, at a number of tokens for each tile.
fn full_size(setup: &Setup) -> Vec<Scenario> {
    let tiles = [(1, Resident), (6, Streamed(8)), (16, Streamed(8)), (48, Streamed(16)), (128, Streamed(64))];
    let tiles = tiles.into_iter().chain([(512, Streamed(128)), (2048, Streamed(128))]).filter(|_| setup.full_size);
    let mut random = Random::new(setup.seed);
    let in_both_layouts = |(tokens, tile)| {
        let mut loads = [0; 32];
        (0..6 * tokens).for_each(|_| loads[random.below(32)] += 1);
        let layouts = [("converter", mcg(5.0), 1), ("sliced", Format::Fp8, 4)];
        layouts.map(|(layout, shared, ranks)| Scenario {
            hidden: 4096,
            intermediate: 2048 / ranks,
            ranks: Ranks::Joined(ranks),
            shared: Some((2048, shared)),
            limit: 10.0,
            split_k: SplitK::Native,
            ..Scenario::new(&format!("v4-flash-{layout}-{tokens}-tokens"), &loads, 6, tile)
        })
    };
    tiles.flat_map(in_both_layouts).collect()
}
