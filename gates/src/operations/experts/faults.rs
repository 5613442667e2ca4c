//! Known ways to get the expert block wrong.

use exl3_checkpoint::{Linear, Mlp};
use exl3_oracle::{Rounding, Rows, moe};

use super::problem::Block;
use crate::harness::values::{best_factor, scaled};
use crate::operations::linear::faults::Steps;
use crate::problem::{Arithmetic, Fault};

/// Of gate, up and the limit.
type Activation = fn(f64, f64, f64) -> f64;

const NO_CLAMP: Activation = |gate, up, _| silu(gate) * up;
const MISPLACED_CLAMPS: [(&str, Activation); 7] = [
    ("the clamp is missing", NO_CLAMP),
    ("the clamp comes after SiLU, and not before it", |gate, up, limit| {
        silu(gate).min(limit) * up.clamp(-limit, limit)
    }),
    ("the clamp comes after the product", |gate, up, limit| (silu(gate) * up).clamp(-limit, limit)),
    ("the clamp is missing on the gate", |gate, up, limit| silu(gate) * up.clamp(-limit, limit)),
    ("the clamp is missing on up", |gate, up, limit| silu(gate.min(limit)) * up),
    ("the clamp on up has no lower bound", |gate, up, limit| silu(gate.min(limit)) * up.min(limit)),
    ("the clamp bounds the gate from below too", |gate, up, limit| {
        silu(gate.clamp(-limit, limit)) * up.clamp(-limit, limit)
    }),
];

fn silu(gate: f64) -> f64 {
    moe::swiglu(gate, 1.0, 0.0)
}

/// How a subject computes one expert.
#[derive(Clone, Copy)]
struct Ffn {
    layers: Steps,
    activation: Activation,
}

impl Ffn {
    const RIGHT: Self = Self { layers: Steps::RIGHT, activation: moe::swiglu };

    fn apply(self, mlp: &Mlp, limit: f64, x: &Rows, rounding: Rounding) -> Rows {
        let layer = |layer: &Linear, x: &Rows| rounding.rows(self.layers.apply(layer, x, rounding));
        let up = layer(&mlp.w3, x);
        let intermediate = layer(&mlp.w1, x).map_rows(|row, gates| {
            gates.iter_mut().zip(up.row(row)).for_each(|(gate, &up)| *gate = (self.activation)(*gate, up, limit));
        });
        layer(&mlp.w2, &rounding.rows(intermediate))
    }
}

pub fn of<'a>(block: &'a Block, actual: &'a [Rows]) -> Vec<Fault<'a>> {
    let of_experts = |about: &str, routed: Ffn, shared: Ffn| {
        Fault::of_formula(about, block, actual, move |arithmetic: Arithmetic| {
            let apply = |ffn: Ffn, mlp: &Mlp, x: &Rows| ffn.apply(mlp, block.limit, x, arithmetic.rounding());
            let Block { experts, x, chosen, weights, .. } = block;
            let sum = moe::weighted_sum(experts, x, chosen, weights, |mlp, x| apply(routed, mlp, x));
            vec![arithmetic.outputs.rows(block.shared.iter().fold(sum, |sum, mlp| sum.plus(&apply(shared, mlp, x))))]
        })
    };
    let of_parts = |about: &str, routed: f64, shared: f64| {
        Fault::of_formula(about, block, actual, move |arithmetic: Arithmetic| {
            let sum =
                scaled(block.routed_part(arithmetic), routed).plus(&scaled(block.shared_part(arithmetic), shared));
            vec![arithmetic.outputs.rows(sum)]
        })
    };
    let of_weights = |about: &str, power: i32| {
        let weights = block.weights.clone().map_rows(|_, row| row.iter_mut().for_each(|it| *it = it.powi(power)));
        Fault::of_inputs(about, Block { weights, ..block.clone() }, actual)
    };
    let activated = |activation| Ffn { activation, ..Ffn::RIGHT };

    let mut faults = Vec::new();
    if block.limit != 0.0 {
        faults.extend(MISPLACED_CLAMPS.map(|(about, wrong)| of_experts(about, activated(wrong), activated(wrong))));
    }
    if block.limit != 0.0 && block.shared.is_some() {
        faults.push(of_experts("the clamp is missing in the shared expert", Ffn::RIGHT, activated(NO_CLAMP)));
        faults.push(of_experts("the clamp is missing in the routed experts", activated(NO_CLAMP), Ffn::RIGHT));
    }
    let swapped = activated(|gate, up, limit| moe::swiglu(up, gate, limit));
    faults.push(of_experts("gate and up are swapped", swapped, swapped));
    faults.push(of_weights("the expert weights, with the routed scale, are not applied", 0));
    faults.push(of_weights("the expert weights, with the routed scale, are applied twice", 2));
    if block.shared.is_some() {
        faults.push(of_parts("the shared expert is missing", 1.0, 0.0));
        faults.push(of_parts("the shared expert is added twice", 1.0, 2.0));
        let (routed, shared) = (block.routed_part(Arithmetic::EXACT), block.shared_part(Arithmetic::EXACT));
        let factor_of = |part: &Rows, rest: &Rows| best_factor(&scaled(rest.clone(), -1.0).plus(&actual[0]), part);
        let (of_routed, of_shared) = (factor_of(&routed, &shared), factor_of(&shared, &routed));
        faults.push(
            of_parts("a scale is applied twice or not at all to the routed experts", of_routed, 1.0).by(of_routed),
        );
        faults.push(of_parts("a scale is wrongly applied to the shared expert", 1.0, of_shared).by(of_shared));
    }
    let mlps = block.experts.iter().flat_map(|expert| &expert.ranks).chain(&block.shared);
    let layers: Vec<_> = mlps.flat_map(|mlp| [&mlp.w1, &mlp.w2, &mlp.w3]).collect();
    for (about, layers) in Steps::wrong_for(&layers) {
        let ffn = Ffn { layers, ..Ffn::RIGHT };
        faults.push(of_experts(&about, ffn, ffn));
    }
    faults
}
