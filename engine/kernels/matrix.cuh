// A weight matrix on the device, and the transforms on either side of its product.
//
//   y = ((x ⊙ suh)·H · T · H) ⊙ svh + bias      EXL3, where H is the 128-point Hadamard transform
//   y = x·T · gain + bias                       FP8 and 16-bit weights
//
// A group is 128 inputs and a panel is 128 outputs. One warp transforms one of either, four values a lane.
#pragma once
#include "warp.cuh"

constexpr u32 GROUP = 128;
constexpr float HADAMARD_GAIN = 0.0883883476f;  // 1/√128

struct Matrix {
    const u32* words;  // laid out as formats.cuh describes
    const f16* suh;
    const f16* svh;
    const f16* block_scales;  // FP8 only: [panel][group]
    const float* bias;        // null if there is none
    u32 inputs, outputs;      // before padding
    u32 groups, panels;
    u32 format;
    u32 is_exl3;
    float gain;
    u32 unused;
};

__device__ __forceinline__ float4 hadamard(float4 v) {
    float4 pairs = make_float4(v.x + v.y, v.x - v.y, v.z + v.w, v.z - v.w);
    v = make_float4(pairs.x + pairs.z, pairs.y + pairs.w, pairs.x - pairs.z, pairs.y - pairs.w);
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) {
        float4 other = make_float4(__shfl_xor_sync(ALL_LANES, v.x, distance), __shfl_xor_sync(ALL_LANES, v.y, distance),
                                   __shfl_xor_sync(ALL_LANES, v.z, distance), __shfl_xor_sync(ALL_LANES, v.w, distance));
        v = add_scaled(other, v, lane_id() & distance ? -1.0f : 1.0f);
    }
    return scaled(v, HADAMARD_GAIN);
}

__device__ __forceinline__ u32 lane_column(u32 group) { return group * GROUP + 4 * lane_id(); }

__device__ __forceinline__ float4 transform_input(float4 x, const Matrix& matrix, u32 column) {
    return matrix.is_exl3 ? hadamard(mul(x, load4(matrix.suh + column))) : x;
}

__device__ __forceinline__ float4 transformed_group(const f16* row, const Matrix& matrix, u32 group) {
    u32 column = lane_column(group);
    return transform_input(load4_within(row, column, matrix.inputs), matrix, column);
}

__device__ __forceinline__ float4 transform_output(float4 product, const Matrix& matrix, u32 column) {
    if (!matrix.is_exl3) return scaled(product, matrix.gain);
    float4 scales = load4(matrix.svh + column);
    return mul(hadamard(product), scales);
}

// The products of several blocks that each took a share of the inputs, added in a fixed order.
__device__ __forceinline__ float4 sum_splits(const float* first, u32 splits, u64 stride) {
    float4 sum = splat(0.0f);
    // Eight loads go out before the first is needed.
    for (u32 batch = 0; batch < splits; batch += 8) {
        float4 parts[8];
#pragma unroll
        for (u32 i = 0; i < 8; i++)
            parts[i] = batch + i < splits ? load_fresh(reinterpret_cast<const float4*>(first + (batch + i) * stride)) : splat(0.0f);
#pragma unroll
        for (u32 i = 0; i < 8; i++) sum = add(sum, parts[i]);
    }
    return sum;
}
