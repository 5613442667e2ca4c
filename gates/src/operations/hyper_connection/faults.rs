//! Known ways to get the mixing of the streams wrong.

use exl3_oracle::Rows;

use super::problem::{Mix, Parameters, STREAMS, Update};
use crate::operations::layers::filled;
use crate::problem::{Arithmetic, Fault, Problem};

const TRANSPOSED: &str = "the mixing matrix C is transposed";

pub fn of<'a>(mix: &'a Mix, actual: &'a [Rows]) -> Vec<Fault<'a>> {
    // `solved` is answered rightly, and `change` then alters each row of the next mixing.
    let fault = |about: &str, solved: Mix, change: fn(&mut [f64])| {
        Fault::of_formula(about, mix, actual, move |arithmetic: Arithmetic| {
            let answer = solved.outputs().into_iter().zip(solved.answer(arithmetic, actual));
            answer
                .map(|(output, rows)| {
                    rows.map_rows(|_, row| {
                        if output.name == "next_mixing" {
                            change(row)
                        }
                    })
                })
                .collect()
        })
    };
    let one_round = Parameters { hc_sinkhorn_iters: 1, ..mix.parameters };
    let mut faults = vec![
        fault(TRANSPOSED, mix.clone(), transpose),
        fault("post lacks its factor of 2", mix.clone(), |row| row[..STREAMS].iter_mut().for_each(|post| *post /= 2.0)),
        fault("Sinkhorn stops after its first round", Mix { parameters: one_round, ..mix.clone() }, |_| {}),
        fault("the norm's weight is missing", Mix { norm: filled(&mix.norm, 1.0), ..mix.clone() }, |_| {}),
    ];
    if let Some(Update { y, mixing }) = mix.update.clone() {
        let update = Some(Update { y, mixing: mixing.map_rows(|_, row| transpose(row)) });
        let solved = Mix { update, ..mix.clone() };
        faults.extend([fault(TRANSPOSED, solved.clone(), |_| {}), fault(TRANSPOSED, solved, transpose)]);
    }
    faults
}

fn transpose(mixing: &mut [f64]) {
    for i in 0..STREAMS {
        (0..i).for_each(|j| mixing[STREAMS..].swap(i * STREAMS + j, j * STREAMS + i));
    }
}
