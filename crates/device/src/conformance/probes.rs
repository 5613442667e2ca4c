//! Every piece of `ptx.cuh` and every emulated intrinsic: a body for `probe.cu`, and the same in plain Rust.

use super::values::{Input, Rule, halves, pair, to_f16};
use half::f16;
use std::array::from_fn;

pub type Words = [u32; 12];
pub type Warp = [Words; 32];
type Expected = Box<dyn Fn(&Warp, usize) -> [u32; 4]>;

pub struct Probe {
    pub name: &'static str,
    pub body: String,
    pub input: Input,
    pub rule: Rule,
    /// A lane's outputs, from its warp's inputs.
    pub expected: Expected,
}

fn probe<const N: usize>(
    name: &'static str,
    (input, rule): (Input, Rule),
    body: impl Into<String>,
    expected: impl Fn(&Warp, usize) -> [u32; N] + 'static,
) -> Probe {
    let expected = Box::new(move |warp: &Warp, lane| {
        let mut words = [0; 4];
        words[..N].copy_from_slice(&expected(warp, lane));
        words
    });
    Probe { name, body: body.into(), input, rule, expected }
}

/// A probe whose lanes do not interact.
fn scalar<const N: usize>(
    name: &'static str,
    kind: (Input, Rule),
    body: &str,
    expected: fn(Words) -> [u32; N],
) -> Probe {
    probe(name, kind, body, move |warp, lane| expected(warp[lane]))
}

fn unary(name: &'static str, kind: (Input, Rule), expected: fn(f64) -> f64) -> Probe {
    probe(name, kind, format!("r[0] = bits({name}(f[0]));"), move |warp, lane| {
        [(expected(float(warp[lane][0]).into()) as f32).to_bits()]
    })
}

const BITS: (Input, Rule) = (Input::Bits, Rule::Bits);
const HALVES: (Input, Rule) = (Input::Halves, Rule::Halves);
const FLOATS: (Input, Rule) = (Input::Floats, Rule::Floats);

pub fn all() -> Vec<Probe> {
    [half_precision(), integers(), floats(), warps(), tensor_cores(), memory()].into_iter().flatten().collect()
}

fn float(bits: u32) -> f32 {
    f32::from_bits(bits)
}

fn wide(pair: u32) -> [f64; 2] {
    halves(pair).map(|bits| f16::from_bits(bits).to_f64())
}

/// Rounds to the spacing of halves first, since `f16::from_f64` may round twice.
fn per_half<const N: usize>(a: [u32; N], operation: fn(f64, f64, f64) -> f64) -> [u32; 1] {
    let [lo, hi] = from_fn(|i| {
        let exact = operation(wide(a[0])[i], wide(a[1])[i], wide(a[2])[i]);
        let spacing = 2f64.powi(((exact.to_bits() >> 52 & 0x7ff) as i32 - 1023).clamp(-14, 16) - 10);
        to_f16(((exact / spacing).round_ties_even() * spacing) as f32)
    });
    [pair(lo, hi)]
}

fn add_halves(a: u32, b: u32) -> [u32; 1] {
    let ([a_low, a_high], [b_low, b_high]) = (halves(a), halves(b));
    per_half([pair(a_low, b_low), pair(a_high, b_high), 0], |low, high, _| low + high)
}

fn half_precision() -> Vec<Probe> {
    let (narrowing, widening) = ((Input::Floats, Rule::Halves), (Input::Halves, Rule::Floats));
    let unpack = "float2 v = unpack_f16x2(a[0]); r[0] = bits(v.x), r[1] = bits(v.y);";
    let of_codebook = "u32 v[4], two[2]; for (int i = 0; i < 4; ++i) v[i] = and_xor<0x8fff8fff, 0x3b603b60>(a[i]); \
                       add_halves_in_warp<8>(two, v); r[0] = two[0], r[1] = two[1];";
    let of_byte_sums = "u32 v[4], two[2]; for (int i = 0; i < 4; ++i) v[i] = 0x6400 + a[i] % 1021; \
                        fma_in_warp<8>(two, v, 0x1eee1eee, 0xc931c931); r[0] = two[0], r[1] = two[1];";
    vec![
        scalar("to_f16", narrowing, "r[0] = to_f16(f[0]).bits;", |a| [to_f16(float(a[0])).into()]),
        scalar("to_f32", widening, "r[0] = bits(to_f32(f16{(u16)a[0]}));", |a| [(wide(a[0])[0] as f32).to_bits()]),
        scalar("pack_f16x2", narrowing, "r[0] = pack_f16x2(f[0], f[1]);", |a| {
            [pair(to_f16(float(a[0])), to_f16(float(a[1])))]
        }),
        scalar("unpack_f16x2", widening, unpack, |a| wide(a[0]).map(|value| (value as f32).to_bits())),
        scalar("add_halves", HALVES, "r[0] = add_halves(a[0], a[1]);", |a| add_halves(a[0], a[1])),
        scalar("add_halves_in_warp", HALVES, of_codebook, |a| {
            let v = a.map(|word| word & 0x8fff_8fff ^ 0x3b60_3b60);
            [0, 2].map(|i| add_halves(v[i], v[i + 1])[0])
        }),
        scalar("fma_in_warp", HALVES, of_byte_sums, |a| {
            let v = a.map(|word| 0x6400 + (word % 1021) as u16);
            [0, 2].map(|i| per_half([pair(v[i], v[i + 1]), 0x1eee_1eee, 0xc931_c931], |a, b, c| a * b + c)[0])
        }),
        scalar("mul_f16x2", HALVES, "r[0] = mul_f16x2(a[0], a[1]);", |a| per_half(a, |a, b, _| a * b)),
        scalar("fma_f16x2", HALVES, "r[0] = fma_f16x2(a[0], a[1], a[2]);", |a| per_half(a, |a, b, c| a * b + c)),
        // Products with 1.5 are often ties, which the smallest addend must break.
        scalar("fma_f16x2 at ties", HALVES, "r[0] = fma_f16x2(a[0], 0x3e003e00, 0x80010001);", |mut a| {
            (a[1], a[2]) = (0x3e00_3e00, 0x8001_0001);
            per_half(a, |a, b, c| a * b + c)
        }),
    ]
}

fn joined(lo: u32, hi: u32) -> u64 {
    u64::from(hi) << 32 | u64::from(lo)
}

fn integers() -> Vec<Probe> {
    let funnel = "r[0] = __funnelshift_l(a[0], a[1], a[2]), r[1] = __funnelshift_r(a[0], a[1], a[2]);";
    let high = "u64 v = __umul64hi((u64)a[1] << 32 | a[0], (u64)a[3] << 32 | a[2]); \
                r[0] = v, r[1] = v >> 32, r[2] = __umulhi(a[0], a[1]);";
    let extremes = "r[0] = min(a[0], a[1]), r[1] = max((int)a[0], (int)a[1]), r[2] = min((int)a[0], a[1]);";
    vec![
        scalar(
            "and_xor",
            BITS,
            "r[0] = and_xor<0x8fff8fff, 0x3b603b60>(a[0]);",
            |a| [a[0] & 0x8fff_8fff ^ 0x3b60_3b60],
        ),
        scalar("__byte_perm", BITS, "r[0] = __byte_perm(a[0], a[1], a[2]);", |a| {
            [u32::from_le_bytes(from_fn(|i| joined(a[0], a[1]).to_le_bytes()[a[2] as usize >> (4 * i) & 7]))]
        }),
        scalar("__funnelshift_l, _r", BITS, funnel, |a| {
            [(joined(a[0], a[1]) << (a[2] % 32) >> 32) as u32, (joined(a[0], a[1]) >> (a[2] % 32)) as u32]
        }),
        scalar("__dp4a", BITS, "r[0] = __dp4a(a[0], a[1], a[2]);", |a| {
            [(0..4).map(|i| (a[0] >> (8 * i) & 255) * (a[1] >> (8 * i) & 255)).fold(a[2], u32::wrapping_add)]
        }),
        scalar("__umul64hi, __umulhi", BITS, high, |a| {
            let product = u128::from(joined(a[0], a[1])) * u128::from(joined(a[2], a[3]));
            [(product >> 64) as u32, (product >> 96) as u32, ((u64::from(a[0]) * u64::from(a[1])) >> 32) as u32]
        }),
        scalar("__popc, __clz, __ffs", BITS, "r[0] = __popc(a[0]), r[1] = __clz(a[0]), r[2] = __ffs(a[0]);", |a| {
            [a[0].count_ones(), a[0].leading_zeros(), (a[0].trailing_zeros() + 1) % 33]
        }),
        scalar("min, max", BITS, extremes, |a| [a[0].min(a[1]), (a[0] as i32).max(a[1] as i32) as u32, a[0].min(a[1])]),
    ]
}

fn flush(value: f64) -> f64 {
    if (value as f32).is_subnormal() { 0f64.copysign(value) } else { value }
}

fn floats() -> Vec<Probe> {
    let extremes = "r[0] = bits(fminf(f[0], f[1])), r[1] = bits(fmaxf(f[0], f[1])), \
                    r[2] = bits(min(f[0], f[1])), r[3] = bits(max(f[0], f[1]));";
    let fused = "r[0] = bits(fmaf(f[0], f[1], f[2])), r[1] = bits(f[0] * f[1] + f[2]), r[2] = bits(f[0] / f[1]), \
                 r[3] = __float_as_int(copysignf(__int_as_float(a[0]), f[1]));";
    let turns = "float s, c; sincospif(f[0], &s, &c); r[0] = bits(s), r[1] = bits(c);";
    let (exponents, anywhere) = (Input::Between(-160.0, 130.0), |ulps| (Input::Floats, Rule::Ulps(ulps)));
    vec![
        scalar("fminf, fmaxf", FLOATS, extremes, |a| {
            let numbers = || [float(a[0]), float(a[1])].into_iter().filter(|value| !value.is_nan());
            let both = [numbers().min_by(f32::total_cmp), numbers().max_by(f32::total_cmp)];
            from_fn::<_, 4, _>(|i| both[i % 2].unwrap_or(f32::NAN).to_bits())
        }),
        scalar("fmaf, unfused arithmetic, copysignf", FLOATS, fused, |a| {
            let [x, y, z, ..] = a.map(float);
            [x.mul_add(y, z), x * y + z, x / y, x.copysign(y)].map(f32::to_bits)
        }),
        unary("fabsf", FLOATS, f64::abs),
        unary("floorf", FLOATS, f64::floor),
        unary("ceilf", FLOATS, f64::ceil),
        unary("rintf", FLOATS, f64::round_ties_even),
        unary("sqrtf", FLOATS, f64::sqrt),
        unary("rsqrtf", anywhere(3), |x| x.sqrt().recip()),
        unary("expf", (exponents, Rule::Ulps(3)), f64::exp),
        unary("exp2f", (exponents, Rule::Ulps(3)), f64::exp2),
        unary("logf", anywhere(2), f64::ln),
        unary("log2f", anywhere(2), f64::log2),
        unary("log1pf", anywhere(2), f64::ln_1p),
        unary("fast_exp2", (exponents, Rule::Ulps(3)), |x| flush(x.exp2())),
        unary("fast_reciprocal", anywhere(2), |x| flush(flush(x).recip())),
        scalar("sincospif", (Input::Between(-4.0, 4.0), Rule::Ulps(2)), turns, |a| {
            let sine = |x: f64| if x % 1.0 == 0.0 { 0.0 } else { (x * std::f64::consts::PI).sin() as f32 };
            let x = f64::from(float(a[0])) % 2.0;
            [sine(x).to_bits(), sine(x + 0.5).to_bits()]
        }),
    ]
}

/// Shuffles by a seeded amount, in groups of 32 and of 8. `source` gives a lane from lane, amount and width.
fn shuffle(name: &'static str, source: fn(usize, usize, usize) -> usize) -> Probe {
    let body = format!("r[0] = {name}(ALL, a[0], a[1] % 32), r[1] = bits({name}(ALL, f[0], a[1] % 32, 8));");
    probe(name, BITS, body, move |warp, lane| {
        [32, 8].map(|width| warp[source(lane, warp[lane][1] as usize % 32, width)][0])
    })
}

fn column(warp: &Warp, word: usize) -> impl Iterator<Item = u32> {
    warp.iter().map(move |words| words[word])
}

fn ballot(warp: &Warp, vote: impl Fn(u32) -> bool) -> u32 {
    column(warp, 0).enumerate().map(|(lane, value)| u32::from(vote(value)) << lane).sum()
}

fn warps() -> Vec<Probe> {
    let votes = "r[0] = __ballot_sync(ALL, a[0] & 2), r[1] = __any_sync(ALL, a[0] == 1) != 0, \
                 r[2] = __all_sync(ALL, a[0] != 1) != 0, r[3] = __syncthreads_or(a[0] == 31) != 0;";
    let extremes = "r[0] = __reduce_max_sync(ALL, a[0]), r[1] = __reduce_min_sync(ALL, a[0]), \
                    r[2] = __reduce_max_sync(ALL, (int)a[0]), r[3] = __reduce_min_sync(ALL, (int)a[0]);";
    let sums = "r[0] = __reduce_add_sync(ALL, a[0]), r[1] = __reduce_add_sync(ALL, (int)a[1]);";
    vec![
        shuffle("__shfl_sync", |lane, source, width| lane / width * width + source % width),
        shuffle("__shfl_up_sync", |lane, by, width| if by <= lane % width { lane - by } else { lane }),
        shuffle("__shfl_down_sync", |lane, by, width| if lane % width + by < width { lane + by } else { lane }),
        shuffle(
            "__shfl_xor_sync",
            |lane, by, width| if (lane ^ by) / width <= lane / width { lane ^ by } else { lane },
        ),
        probe("votes", BITS, votes, |warp, _| {
            let any = |wanted| u32::from(column(warp, 0).any(|value| value == wanted));
            [ballot(warp, |value| value & 2 != 0), any(1), 1 - any(1), any(31)]
        }),
        probe("__match_any_sync", BITS, "r[0] = __match_any_sync(ALL, a[0] % 11);", |warp, lane| {
            [ballot(warp, |value| value % 11 == warp[lane][0] % 11)]
        }),
        probe("__reduce_add_sync", BITS, sums, |warp, _| {
            [0, 1].map(|word| column(warp, word).fold(0, u32::wrapping_add))
        }),
        probe("__reduce_max_sync, __reduce_min_sync", BITS, extremes, |warp, _| {
            let (values, signed) = (|| column(warp, 0), |value: &u32| *value as i32);
            [values().max(), values().min(), values().max_by_key(signed), values().min_by_key(signed)]
                .map(Option::unwrap_or_default)
        }),
    ]
}

fn mma(name: &'static str, kind: (Input, Rule)) -> Probe {
    let body = "float c[4] = {f[6], f[7], f[8], f[9]}; const u32 left[4] = {a[0], a[1], a[2], a[3]}; \
                mma_f16(c, left, a[4], a[5]); for (int i = 0; i < 4; ++i) r[i] = bits(c[i]);";
    probe(name, kind, body, move |warp, lane| {
        let element = |group: usize, k: usize, word: usize| wide(warp[4 * (group % 8) + k % 8 / 2][word])[k % 2];
        from_fn::<_, 4, _>(|i| {
            let (row, column) = (lane / 4 + 8 * (i / 2), 2 * (lane % 4) + i % 2);
            let products = (0..16).map(|k| element(row, k, row / 8 + 2 * (k / 8)) * element(column, k, 4 + k / 8));
            (products.fold(f64::from(float(warp[lane][6 + i])), |sum, product| sum + product) as f32).to_bits()
        })
    })
}

fn tensor_cores() -> Vec<Probe> {
    // Seventeen terms below 1, each of which the hardware may truncate at about 2⁻²³ of the largest.
    let rounded = Rule::Absolute(4e-6);
    vec![
        mma("mma_f16 on integers", (Input::WholeFragments, Rule::Ulps(0))),
        mma("mma_f16", (Input::Fragments, rounded)),
        probe("load_matrices", BITS, "load_matrices(r, rows + (lane ^ 5));", |warp, lane| {
            from_fn::<_, 4, _>(|matrix| warp[(8 * matrix + lane / 4) ^ 5][lane % 4])
        }),
        probe("load_matrices_transposed", BITS, "load_matrices_transposed(r, rows + lane);", |warp, lane| {
            let element = |row: usize| halves(warp[row + 2 * (lane % 4)][lane / 8])[lane / 4 % 2];
            [0, 8, 16, 24].map(|first| pair(element(first), element(first + 1)))
        }),
    ]
}

fn memory() -> Vec<Probe> {
    let copies = "uint4* to = dynamic_shared<uint4>(); copy_async(to + lane, in + 4); commit_copies(); \
        copy_async(rows + lane, in + 8); commit_copies(); wait_copies<1>(); __syncwarp(); \
        r[0] = to[lane ^ 1].x, r[1] = to[lane ^ 1].w; wait_copies<0>(); r[2] = rows[lane].x, r[3] = rows[lane].w;";
    let streaming = "prefetch_l2(in + 2); uint2 v = load_streaming((const uint2*)in + 1); \
        uint4 w = load_streaming((const uint4*)in + 1); \
        r[0] = load_streaming(in + 1), r[1] = v.x - v.y, r[2] = w.x - w.y, r[3] = w.z - w.w;";
    let fresh = "float4 w = load_fresh((const float4*)in + 1); \
        r[0] = load_fresh(in + 1), r[1] = bits(w.x) - bits(w.y), r[2] = bits(w.z) - bits(w.w);";
    let atomics = |name, cells: &str| {
        let body = format!(
            "atomicAdd({cells}, a[0]), atomicMax((int*){cells} + 1, (int)a[0] >> 1), \
             atomicOr({cells} + 2, 1u << a[0] % 32), atomicAdd((float*){cells} + 3, (float)(a[0] % 256)); \
             __threadfence(); __syncthreads(); for (int i = 0; i < 4; ++i) r[i] = ((volatile u32*){cells})[i];"
        );
        probe(name, BITS, body, |warp, _| {
            column(warp, 0).fold([0; 4], |[sum, most, mask, total]: [u32; 4], a| {
                let total = float(total) + (a % 256) as f32;
                [sum.wrapping_add(a), (most as i32).max(a as i32 >> 1) as u32, mask | 1 << (a % 32), total.to_bits()]
            })
        })
    };
    let arrivals =
        "r[1] = __reduce_add_sync(ALL, count_arrival(warp_out, 4)); __syncthreads(); r[0] = load_fresh(warp_out);";
    let returned = "r[0] = atomicExch(&rows[lane].x, a[4]), r[1] = atomicMin(&rows[lane].x, a[5]), \
                    r[2] = atomicAdd((int*)&rows[lane].x, 1), r[3] = rows[lane].x;";
    vec![
        probe("asynchronous copies", BITS, copies, |warp, lane| {
            [warp[lane ^ 1][4], warp[lane ^ 1][7], warp[lane][8], warp[lane][11]]
        }),
        scalar("load_streaming", BITS, streaming, |a| {
            [a[1], a[2].wrapping_sub(a[3]), a[4].wrapping_sub(a[5]), a[6].wrapping_sub(a[7])]
        }),
        scalar("load_fresh", BITS, fresh, |a| [a[1], a[4].wrapping_sub(a[5]), a[6].wrapping_sub(a[7])]),
        probe("count_arrival", BITS, arrivals, |_, _| [32 % 5, 6 * (1 + 2 + 3 + 4) + 1]),
        atomics("shared atomics", "cells"),
        atomics("global atomics", "warp_out"),
        scalar("what atomics return", BITS, returned, |a| [a[0], a[4], a[4].min(a[5]), a[4].min(a[5]).wrapping_add(1)]),
    ]
}
