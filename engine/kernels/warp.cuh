// What every kernel needs: lane numbers, warp and block sums, and loads and stores of several values.
#pragma once
#include "ptx.cuh"

constexpr u32 ALL_LANES = 0xffffffffu;
constexpr float LOG2_E = 1.44269504f;

__device__ __forceinline__ u32 lane_id() { return threadIdx.x % 32; }
__device__ __forceinline__ u32 warp_id() { return threadIdx.x / 32; }
__device__ __forceinline__ u32 warp_count() { return blockDim.x / 32; }
__device__ __forceinline__ bool is_first_lane() { return lane_id() == 0; }
__device__ __forceinline__ bool is_first_thread() { return threadIdx.x == 0; }
__device__ __forceinline__ float minus_infinity() { return __uint_as_float(0xff800000u); }

// Whatever a kernel does before this overlaps the previous kernel. It may read weights and, with `load_fresh`, what the
// kernels before that one wrote: they had ended when it released this one.
__device__ __forceinline__ void await_inputs() {
    wait_for_previous_kernel();
    release_next_kernel();
}

__device__ __forceinline__ float warp_sum(float value) {
#pragma unroll
    for (int distance = 16; distance > 0; distance /= 2) value += __shfl_xor_sync(ALL_LANES, value, distance);
    return value;
}

__device__ __forceinline__ float warp_max(float value) {
#pragma unroll
    for (int distance = 16; distance > 0; distance /= 2)
        value = fmaxf(value, __shfl_xor_sync(ALL_LANES, value, distance));
    return value;
}

// Halves the values that a lane holds: lanes `distance` apart get the sum of their `lower`, and of their `upper`.
__device__ __forceinline__ float fold(float lower, float upper, int distance) {
    bool is_upper = lane_id() & distance;
    return (is_upper ? upper : lower) + __shfl_xor_sync(ALL_LANES, is_upper ? lower : upper, distance);
}

// Every thread gets the total. A kernel may call this once.
__device__ __forceinline__ float block_sum(float value) {
    __shared__ float warp_totals[32];
    value = warp_sum(value);
    if (is_first_lane()) warp_totals[warp_id()] = value;
    __syncthreads();
    return warp_sum(lane_id() < warp_count() ? warp_totals[lane_id()] : 0.0f);
}

// An integer that sorts as the float does.
__device__ __forceinline__ u32 sort_key(float value) {
    u32 bits = __float_as_uint(value);
    return bits >> 31 ? ~bits : bits | 0x80000000u;
}

// The even share of `count` items that falls to `part` of `parts`.
struct Span {
    u32 first, end;
};

__device__ __forceinline__ Span share_of(u32 count, u32 part, u32 parts) {
    return Span{count * part / parts, count * (part + 1) / parts};
}

// Rows are counted in 32 bits, and their elements in 64.
template <class T> __device__ __forceinline__ T* row_at(T* first, u32 row, u32 pitch) {
    return first + u64(row) * pitch;
}

__device__ __forceinline__ float4 splat(float value) { return make_float4(value, value, value, value); }
__device__ __forceinline__ float4 add(float4 a, float4 b) {
    return make_float4(a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w);
}
__device__ __forceinline__ float4 mul(float4 a, float4 b) {
    return make_float4(a.x * b.x, a.y * b.y, a.z * b.z, a.w * b.w);
}
__device__ __forceinline__ float4 scaled(float4 a, float factor) { return mul(a, splat(factor)); }

__device__ __forceinline__ float4 add_scaled(float4 sum, float4 a, float factor) {
    return make_float4(fmaf(a.x, factor, sum.x), fmaf(a.y, factor, sum.y), fmaf(a.z, factor, sum.z),
                       fmaf(a.w, factor, sum.w));
}

__device__ __forceinline__ float sum_of_squares(float4 a) {
    return fmaf(a.x, a.x, a.y * a.y) + fmaf(a.z, a.z, a.w * a.w);
}

__device__ __forceinline__ float4 load4(const float* from) { return *reinterpret_cast<const float4*>(from); }
__device__ __forceinline__ void store4(float* to, float4 values) { *reinterpret_cast<float4*>(to) = values; }

__device__ __forceinline__ float4 load4(const f16* from) {
    uint2 pairs = *reinterpret_cast<const uint2*>(from);
    float2 low = unpack_f16x2(pairs.x), high = unpack_f16x2(pairs.y);
    return make_float4(low.x, low.y, high.x, high.y);
}

__device__ __forceinline__ void store4(f16* to, float4 values) {
    *reinterpret_cast<uint2*>(to) = make_uint2(pack_f16x2(values.x, values.y), pack_f16x2(values.z, values.w));
}

__device__ __forceinline__ void store2(float* to, float x, float y) {
    *reinterpret_cast<float2*>(to) = make_float2(x, y);
}
__device__ __forceinline__ void store2(f16* to, float x, float y) { *reinterpret_cast<u32*>(to) = pack_f16x2(x, y); }

__device__ __forceinline__ float load_fresh(const float* from) {
    return __uint_as_float(load_fresh(reinterpret_cast<const u32*>(from)));
}

__device__ __forceinline__ float load1(const float* from) { return *from; }
__device__ __forceinline__ float load1(const f16* from) { return to_f32(*from); }
__device__ __forceinline__ void store1(float* to, float value) { *to = value; }
__device__ __forceinline__ void store1(f16* to, float value) { *to = to_f16(value); }

template <class T> __device__ __forceinline__ bool is_whole_vector(const T* row, u32 column, u32 width) {
    return column + 4 <= width && reinterpret_cast<u64>(row) % (4 * sizeof(T)) == 0;
}

// For rows of any width and alignment. Columns past `width` read as zero.
template <class T> __device__ __forceinline__ float4 load4_within(const T* row, u32 column, u32 width) {
    if (is_whole_vector(row, column, width)) return load4(row + column);
    float values[4];
#pragma unroll
    for (u32 i = 0; i < 4; i++) values[i] = column + i < width ? load1(row + column + i) : 0.0f;
    return make_float4(values[0], values[1], values[2], values[3]);
}

template <class T> __device__ __forceinline__ void store4_within(T* row, u32 column, u32 width, float4 vector) {
    if (is_whole_vector(row, column, width)) return store4(row + column, vector);
    const float values[4] = {vector.x, vector.y, vector.z, vector.w};
#pragma unroll
    for (u32 i = 0; i < 4; i++)
        if (column + i < width) store1(row + column + i, values[i]);
}

// Asks for weights ahead of their use, with the whole block. For norms, scales and biases that is 2% of a decode step.
template <class T> __device__ __forceinline__ void prefetch(const T* values, u32 count) {
    constexpr u32 LINE = 128 / sizeof(T);
#pragma unroll 1
    for (u32 i = LINE * threadIdx.x; i < count; i += LINE * blockDim.x) prefetch_l2(values + i);
}
