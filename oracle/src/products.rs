//! Dot products, where the oracle spends its time. The order of every sum is fixed, so all machines agree.

use rayon::prelude::*;

use crate::{Precision, Rows};

/// Partial sums kept for each product, so that the compiler may use vectors.
const LANES: usize = 4;
const TOKENS_A_TASK: usize = 32;

/// `out[t][j] = x[t] · w[j]`
pub(crate) fn matrix_product(x: &Rows, w: &Rows, sums: Precision) -> Rows {
    assert_eq!(x.width(), w.width(), "the input's width is not the layer's");
    let (x, w): (Vec<_>, Vec<_>) = (x.iter().collect(), w.iter().collect());
    let mut out = Rows::zeros(x.len(), w.len());
    let tasks = out.values_mut().par_chunks_mut(TOKENS_A_TASK * w.len()).zip(x.par_chunks(TOKENS_A_TASK));
    tasks.for_each(|(out, x)| dots(x, &w, out, sums));
    out
}

/// `out[i · b.len() + j] = a[i] · b[j]`
pub(crate) fn dots(a: &[&[f64]], b: &[&[f64]], out: &mut [f64], sums: Precision) {
    if sums != Precision::F64 {
        let products = a.iter().flat_map(|a| b.iter().map(move |b| sums.dot(a, b)));
        return out.iter_mut().zip(products).for_each(|(out, product)| *out = product);
    }
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx") {
        #[target_feature(enable = "avx")]
        fn wide(a: &[&[f64]], b: &[&[f64]], out: &mut [f64]) {
            dots_in_groups(a, b, out);
        }
        // SAFETY: the processor has AVX.
        return unsafe { wide(a, b, out) };
    }
    dots_in_groups(a, b, out);
}

/// Four rows of `a` share each load from `b`. A short last group repeats a row.
#[inline(always)]
fn dots_in_groups(a: &[&[f64]], b: &[&[f64]], out: &mut [f64]) {
    for (group, rows) in a.chunks(4).enumerate() {
        let four = [0, 1, 2, 3].map(|i| rows[i.min(rows.len() - 1)]);
        for (j, b_row) in b.iter().enumerate() {
            for (i, sum) in four_dots(four, b_row).into_iter().take(rows.len()).enumerate() {
                out[(4 * group + i) * b.len() + j] = sum;
            }
        }
    }
}

#[inline(always)]
fn four_dots(a: [&[f64]; 4], b: &[f64]) -> [f64; 4] {
    let (runs, rest) = b.as_chunks::<LANES>();
    let run = |i: usize| a[i][..b.len()].as_chunks::<LANES>().0;
    let mut sums = [[0.0; LANES]; 4];
    for ((((b, a0), a1), a2), a3) in runs.iter().zip(run(0)).zip(run(1)).zip(run(2)).zip(run(3)) {
        for (sum, a) in sums.iter_mut().zip([a0, a1, a2, a3]) {
            *sum = [sum[0] + a[0] * b[0], sum[1] + a[1] * b[1], sum[2] + a[2] * b[2], sum[3] + a[3] * b[3]];
        }
    }
    // Hidden from the optimiser, which would otherwise vectorise across the rows and shuffle every load.
    let sums = std::hint::black_box(sums);
    std::array::from_fn(|i| {
        let tail = rest.iter().zip(&a[i][b.len() - rest.len()..]).map(|(b, a)| a * b);
        sums[i].into_iter().chain(tail).sum()
    })
}
