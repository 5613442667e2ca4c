// Rows of 64 inputs in shared memory, laid out for the tensor cores.
#pragma once
#include "warp.cuh"

constexpr u32 SLAB_INPUTS = 64;

// Each of eight rows has its 16-byte runs in an order of its own, so that a run of all eight falls in different banks.
template <class T> __device__ __forceinline__ T* swizzled(T* slab, u32 eight, u32 local_row, u32 run) {
    return slab + (local_row * SLAB_INPUTS + (run ^ local_row) * 8) + 8 * eight * SLAB_INPUTS;
}

// Lane 4g + q gets pair q of four runs of row g.
__device__ __forceinline__ void load_swizzled(u32 (&pairs)[4], const f16* slab, u32 eight, u32 half) {
    load_matrices(pairs, swizzled(slab, eight, lane_id() % 8, 4 * half + lane_id() / 8));
}
