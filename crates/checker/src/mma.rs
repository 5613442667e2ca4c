//! The m16n8k16 product of a whole warp.
//!
//! One register across the 32 lanes is an 8 × 8 matrix in row-major order: four are the quarters of A, and two the
//! halves of Bᵀ. Products of 16-bit values are exact in f32, so the fused and plain paths give the same bits.

use crate::warp::Exchange;
use half::f16;

pub fn has_avx2() -> bool {
    #[cfg(target_arch = "x86_64")]
    return is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") && is_x86_feature_detected!("f16c");
    #[cfg(not(target_arch = "x86_64"))]
    false
}

pub fn multiply(exchange: &mut Exchange) {
    #[cfg(target_arch = "x86_64")]
    if has_avx2() {
        // SAFETY: the features were just detected.
        return unsafe { multiply_avx2(exchange) };
    }
    multiply_portable(exchange);
}

fn multiply_portable(exchange: &mut Exchange) {
    use half::slice::HalfFloatSliceExt;
    let mut tiles = [[[0f32; 8]; 8]; 6];
    let (halves, wide) = (exchange.input.as_flattened(), tiles.as_flattened_mut().as_flattened_mut());
    bytemuck::cast_slice::<_, f16>(halves).convert_to_f32_slice(wide);
    let b: [[f32; 8]; 16] = std::array::from_fn(|k| std::array::from_fn(|n| tiles[4 + k / 8][n][k % 8]));
    for (row, sums) in exchange.sums.iter_mut().enumerate() {
        let mut products = [0f32; 8];
        for (k, b) in b.iter().enumerate() {
            let a = tiles[row / 8 + k / 8 * 2][row % 8][k % 8];
            products.iter_mut().zip(b).for_each(|(product, b)| *product += a * b);
        }
        sums.iter_mut().zip(products).for_each(|(sum, product)| *sum += product);
    }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2,fma,f16c")]
fn multiply_avx2(exchange: &mut Exchange) {
    use bytemuck::{cast, cast_ref};
    use std::arch::x86_64::*;
    let tiles: &[[__m128i; 8]; 6] = cast_ref(&exchange.input);
    let mut a = [[[0f32; 8]; 8]; 4];
    for (wide, row) in a.as_flattened_mut().iter_mut().zip(tiles.as_flattened()) {
        *wide = cast(_mm256_cvtph_ps(*row));
    }
    // Kept in memory, where a broadcast is a plain load and not a shuffle.
    let a = std::hint::black_box(&a);
    let mut b = [_mm256_setzero_ps(); 16];
    for half in 0..2 {
        // Three perfect shuffles transpose an 8 × 8 matrix.
        let mut rows = tiles[4 + half];
        for _ in 0..3 {
            let old = rows;
            for i in 0..4 {
                rows[2 * i] = _mm_unpacklo_epi16(old[i], old[i + 4]);
                rows[2 * i + 1] = _mm_unpackhi_epi16(old[i], old[i + 4]);
            }
        }
        for k in 0..8 {
            b[8 * half + k] = _mm256_cvtph_ps(rows[k]);
        }
    }
    for (half, sums) in exchange.sums.chunks_exact_mut(8).enumerate() {
        let mut products = [_mm256_setzero_ps(); 8];
        for (k, b) in b.into_iter().enumerate() {
            for (product, row) in products.iter_mut().zip(&a[half + k / 8 * 2]) {
                *product = _mm256_fmadd_ps(_mm256_set1_ps(row[k % 8]), b, *product);
            }
        }
        for (sum, product) in sums.iter_mut().zip(products) {
            *sum = cast(_mm256_add_ps(cast(*sum), product));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mix;

    #[test]
    fn the_portable_product_has_the_same_bits_as_the_vector_one() {
        let mut fast = Exchange { sums: [[0.25; 8]; 16], ..Exchange::default() };
        for (seed, word) in (0..).zip(fast.input.as_flattened_mut()) {
            *word = mix(seed) as u32 & 0x8fff_8fff | 0x3000_3000;
        }
        let mut portable = fast.clone();
        multiply(&mut fast);
        multiply_portable(&mut portable);
        assert_eq!(fast.sums, portable.sums);
        assert_ne!(fast.sums, [[0.25; 8]; 16]);
    }
}
