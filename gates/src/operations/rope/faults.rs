//! Known ways to get norms and rotary positions wrong.

use exl3_oracle::{Precision, Rows};

use super::problem::{Heads, Parameters};
use crate::problem::{Arithmetic, Fault};

/// Of a position and a frequency.
type Angle = fn(f64, f64) -> f64;
/// The two channels of a pair, given its number, the head's width and how many channels turn.
type Pair = fn(usize, usize, usize) -> [usize; 2];

const ANGLE: Angle = |position, frequency| position * frequency;
const PAIR: Pair = |i, width, turned| [width - turned + 2 * i, width - turned + 2 * i + 1];
const ROTATIONS: [(&str, Angle, Pair); 5] = [
    ("the position is off by one", |position, frequency| (position + 1.0) * frequency, PAIR),
    ("it rotates the wrong way", |position, frequency| -position * frequency, PAIR),
    ("the angles are computed in f32", |position, it| Precision::F32.value(position * Precision::F32.value(it)), PAIR),
    ("it pairs channels half the rotated width apart, and not neighbours", ANGLE, |i, width, turned| {
        [width - turned + i, width - turned / 2 + i]
    }),
    ("it rotates a head's first channels, and not its last", ANGLE, |i, _, _| [2 * i, 2 * i + 1]),
];

pub fn of<'a>(heads: &'a Heads, actual: &'a [Rows]) -> Vec<Fault<'a>> {
    let given = heads.parameters;
    let with = |about: &str, parameters| Fault::of_inputs(about, Heads { parameters, ..heads.clone() }, actual);
    let mut faults = vec![
        with("the norm is missing", Parameters { norm_eps: None, ..given }),
        with("the norm's epsilon is missing", Parameters { norm_eps: given.norm_eps.map(|_| 0.0), ..given }),
        Fault::of_inputs("the norm's weight is missing", Heads { weight: None, ..heads.clone() }, actual),
    ];
    faults.extend(given.table.mistaken().into_iter().map(|(about, table)| with(about, Parameters { table, ..given })));
    faults.extend(ROTATIONS.map(|(about, angle, pair)| {
        Fault::of_formula(about, heads, actual, move |arithmetic: Arithmetic| {
            vec![arithmetic.activations.rows(rotated(heads, angle, pair))]
        })
    }));
    faults
}

fn rotated(heads: &Heads, angle: Angle, pair: Pair) -> Rows {
    let Parameters { head_dim, table, .. } = heads.parameters;
    let frequencies = table.rotary().frequencies;
    heads.normed().map_rows(|row, values| {
        for (i, &frequency) in frequencies.iter().enumerate() {
            let (sin, cos) = angle(heads.positions[row] as f64, frequency).sin_cos();
            let [a, b] = pair(i, head_dim, table.rope_dim);
            for head in values.chunks_mut(head_dim) {
                (head[a], head[b]) = (head[a] * cos - head[b] * sin, head[a] * sin + head[b] * cos);
            }
        }
    })
}
