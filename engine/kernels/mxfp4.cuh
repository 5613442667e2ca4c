// MXFP4 weights, as a format of formats.cuh: E2M1, with a power of two for each 32 inputs of each output.
//
// A lane's word 4s + i holds pairs 2i and 2i + 1 of strip s: four weights of even inputs in its low half, and their odd
// neighbours in its high half. Its last word holds the scales of its four outputs, each as the high byte of an fp16.
#pragma once
#include "formats.cuh"

struct Mxfp4 {
    static constexpr u32 ID = 3;
    static constexpr int WORDS = 9;
    static constexpr bool HAS_BLOCK_SCALES = false;

    // The bits of E2M1, moved into an fp16 number, are 2⁻¹⁴ of its value; the scale makes up for that.
    static __device__ __forceinline__ u32 widen_high_nibbles(u32 nibbles) {
        return (nibbles & 0x80008000u) | (nibbles >> 3 & 0x0E000E00u);
    }

    template <int ROWS>
    static __device__ __forceinline__ void decode(const Slab<WORDS>& slab, int strip, u32 (&weights)[8][2]) {
#pragma unroll
        for (int i = 0; i < 16; i++) {
            u32 scale = (slab.words[8] << 8 * (2 * strip + i % 2) >> 24) * 0x01000100u;
            weights[i / 2][i % 2] = mul_f16x2(widen_high_nibbles(slab.words[4 * strip + i / 4] << 4 * (i % 4)), scale);
        }
    }
};
