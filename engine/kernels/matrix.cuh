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

// A panel of one of the linear layers that share a launch.
struct Panel {
    Matrix matrix;
    u32 index;  // within its layer
    u32 layer;
    u32 input_offset, output_offset;
};

// Several rows go through each round together, so that one's shuffles hide the wait for another's.
template <int ROWS> __device__ __forceinline__ void hadamard(float4 (&rows)[ROWS]) {
#pragma unroll
    for (float4& v : rows) {
        float4 pairs = make_float4(v.x + v.y, v.x - v.y, v.z + v.w, v.z - v.w);
        v = scaled(make_float4(pairs.x + pairs.z, pairs.y + pairs.w, pairs.x - pairs.z, pairs.y - pairs.w),
                   HADAMARD_GAIN);
    }
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) {
#pragma unroll
        for (float4& v : rows) {
            float4 other =
                make_float4(__shfl_xor_sync(ALL_LANES, v.x, distance), __shfl_xor_sync(ALL_LANES, v.y, distance),
                            __shfl_xor_sync(ALL_LANES, v.z, distance), __shfl_xor_sync(ALL_LANES, v.w, distance));
            v = add_scaled(other, v, lane_id() & distance ? -1.0f : 1.0f);
        }
    }
}

__device__ __forceinline__ u32 lane_column(u32 group) { return group * GROUP + 4 * lane_id(); }

__device__ __forceinline__ float4 transform_input(float4 x, const Matrix& matrix, u32 column) {
    if (!matrix.is_exl3) return x;
    float4 row[1] = {mul(x, load4(matrix.suh + column))};
    hadamard(row);
    return row[0];
}

__device__ __forceinline__ float4 transformed_group(const f16* row, const Matrix& matrix, u32 group) {
    u32 column = lane_column(group);
    return transform_input(load4_within(row, column, matrix.inputs), matrix, column);
}

template <int ROWS>
__device__ __forceinline__ void transform_outputs(float4 (&products)[ROWS], const Matrix& matrix, u32 column) {
    float4 scales = matrix.is_exl3 ? load4(matrix.svh + column) : splat(matrix.gain);
    if (matrix.is_exl3) hadamard(products);
#pragma unroll
    for (float4& product : products) product = mul(product, scales);
}

__device__ __forceinline__ float4 transform_output(float4 product, const Matrix& matrix, u32 column) {
    float4 row[1] = {product};
    transform_outputs(row, matrix, column);
    return row[0];
}

// The products of several blocks that each took a share of the inputs, added in a fixed order. The loads of BATCH
// splits of every row go out before the first is needed.
template <int BATCH, int ROWS>
__device__ __forceinline__ void sum_splits(float4 (&sums)[ROWS], const float* const (&firsts)[ROWS], u32 splits,
                                           u64 stride) {
#pragma unroll
    for (float4& sum : sums) sum = splat(0.0f);
    for (u32 batch = 0; batch < splits; batch += BATCH) {
        float4 parts[BATCH * ROWS];
#pragma unroll
        for (u32 i = 0; i < BATCH * ROWS; i++) {
            u32 split = batch + i / ROWS;
            parts[i] = split < splits ? load_fresh(reinterpret_cast<const float4*>(firsts[i % ROWS] + split * stride))
                                      : splat(0.0f);
        }
#pragma unroll
        for (u32 i = 0; i < BATCH * ROWS; i++) {
            float4& sum = sums[i % ROWS];
            sum = add(sum, parts[i]);
        }
    }
}
