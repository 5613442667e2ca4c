// Rotary positions: the last 64 values of a vector turn as 32 adjacent pairs.
//
// A frequency is given in units of 2⁻⁶⁴ of a turn a position, so whole turns overflow away exactly. An f32 angle
// would be off by hundredths of a radian at position 393,216.
#pragma once
#include "warp.cuh"

constexpr u32 ROPE_PAIRS = 32;
constexpr u32 ROPE_WIDTH = 2 * ROPE_PAIRS;

__device__ __forceinline__ float2 rotate_pair(float2 pair, u64 frequency, i64 position) {
    u64 phase = frequency * u64(position);
    float sine, cosine;
    sincospif(float(int(phase >> 32)) * 0x1p-31f, &sine, &cosine);
    return make_float2(fmaf(pair.x, cosine, -pair.y * sine), fmaf(pair.x, sine, pair.y * cosine));
}

// Four values from `column` on, of a vector of `width`.
__device__ __forceinline__ float4 rotate(float4 values, u32 column, u32 width, const u64* frequencies, i64 position) {
    if (column < width - ROPE_WIDTH) return values;
    const u64* own = frequencies + (column - (width - ROPE_WIDTH)) / 2;
    float2 first = rotate_pair(make_float2(values.x, values.y), own[0], position);
    float2 second = rotate_pair(make_float2(values.z, values.w), own[1], position);
    return make_float4(first.x, first.y, second.x, second.y);
}
