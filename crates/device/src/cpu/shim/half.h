// Conversions for the CPU twins of the half-precision instructions. Halves are kept as bits and rounded explicitly,
// since compilers disagree on where `_Float16` arithmetic rounds.

namespace cpu {

#if defined(__F16C__)

// A pair of halves as the first two floats.
CPU_INLINE Floats widen(unsigned pair) {
    Floats wide;
    asm("vmovd %1, %0; vcvtph2ps %0, %0" : "=x"(wide) : "r"(pair));
    return wide;
}

CPU_INLINE unsigned narrow(Floats wide) {
    Words halves;
    asm("vcvtps2ph $0, %1, %0" : "=x"(halves) : "x"(wide));
    return halves[0];
}

#else

#if defined(__aarch64__)

CPU_INLINE float widen_one(unsigned short bits) {
    float wide;
    asm("fmov %s0, %w1; fcvt %s0, %h0" : "=w"(wide) : "r"((unsigned)bits));
    return wide;
}

CPU_INLINE unsigned narrow_one(float wide) {
    float half;
    asm("fcvt %h0, %s1" : "=w"(half) : "w"(wide));
    return __builtin_bit_cast(unsigned, half) & 0xffff;
}

#else

CPU_INLINE float widen_one(unsigned short bits) {
    const unsigned sign = (bits & 0x8000u) << 16, magnitude = (bits & 0x7fffu) << 13;
    if (magnitude >= 0x7c00u << 13) return __builtin_bit_cast(float, sign | magnitude | 0x7f800000u);
    return __builtin_bit_cast(float, sign | magnitude) * 0x1p112f;
}

CPU_INLINE unsigned narrow_one(float wide) {
    const unsigned bits = __builtin_bit_cast(unsigned, wide), sign = bits >> 16 & 0x8000u;
    const float size = __builtin_fabsf(wide);
    if (size != size) return 0x7fffu;
    if (size >= 65520.0f) return sign | 0x7c00u;
    // Floats near one half are spaced like subnormal halves, so the addition does the rounding.
    if (size < 0x1p-14f) return sign | (__builtin_bit_cast(unsigned, size + 0.5f) - 0x3f000000u);
    const unsigned rebased = (bits & 0x7fffffffu) - (112u << 23);
    return sign | (rebased + 0xfffu + (rebased >> 13 & 1)) >> 13;
}

#endif

CPU_INLINE Floats widen(unsigned pair) { return Floats{widen_one(pair), widen_one(pair >> 16)}; }
CPU_INLINE unsigned narrow(Floats wide) { return narrow_one(wide[0]) | narrow_one(wide[1]) << 16; }

#endif

// a + b, with an inexact result moved to its odd neighbour, so that narrowing it rounds only once.
CPU_INLINE Floats add_to_odd(Floats a, Floats b) {
    const Floats sum = a + b, b_part = sum - a, error = (a - (sum - b_part)) + (b - b_part);
    const Words inexact = (Words)((error < 0) | (error > 0)) & 1;
    const Words too_large = ((Words)sum ^ (Words)error) >> 31 & inexact;
    return (Floats)(((Words)sum - too_large) | inexact);
}

CPU_INLINE float flush(float value) {
    return __builtin_fabsf(value) < 0x1p-126f ? __builtin_copysignf(0.0f, value) : value;
}

}  // namespace cpu
