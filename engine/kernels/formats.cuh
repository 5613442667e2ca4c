// Weight formats: from packed words in registers to tensor-core operands.
//
// A slab is one warp's 64 inputs × 32 outputs, as two strips of 16 outputs. In each strip, lane 4g + q holds
// inputs 16q … 16q + 15 of outputs g and g + 8. For EXL3 that is 32 consecutive positions of one tile, so every
// shift below is a constant. `pack.rs` stores slabs as [panel][slab][warp][vector][lane].
//
// A format's `decode` fills weights[p][h] with inputs 2p and 2p + 1 of output g + 8h, as two fp16 numbers.
#pragma once
#include "matrix.cuh"

enum Codebook { THREE_INST, MCG, MUL1 };

template <int WORDS> struct Slab {
    static constexpr int VECTOR = WORDS % 4 == 0 ? 4 : WORDS % 2 == 0 ? 2 : 1;
    u32 words[WORDS];
    u32 scale;

    __device__ __forceinline__ void load(const u32* first_vector) {
#pragma unroll
        for (int i = 0; i < WORDS; i += VECTOR) {
            const u32* from = first_vector + 32 * i;
            if constexpr (VECTOR == 4) {
                uint4 four = load_streaming(reinterpret_cast<const uint4*>(from));
                words[i] = four.x, words[i + 1] = four.y, words[i + 2] = four.z, words[i + 3] = four.w;
            } else if constexpr (VECTOR == 2) {
                uint2 two = load_streaming(reinterpret_cast<const uint2*>(from));
                words[i] = two.x, words[i + 1] = two.y;
            } else {
                words[i] = load_streaming(from);
            }
        }
    }
};

template <Codebook CODEBOOK, int ROWS>
__device__ __forceinline__ void look_up(u32 (&pairs)[2], const u32 (&windows)[4]) {
    u32 four[4];
    if constexpr (CODEBOOK == MUL1) {
        // 0x6400 + n is the fp16 number 1024 + n. Summing the bytes on the tensor cores too made decoding slower.
#pragma unroll
        for (int i = 0; i < 4; i++) four[i] = __dp4a(windows[i] * 0x83DCD12Du, 0x01010101u, 0x6400u);
        fma_in_warp<ROWS>(pairs, four, 0x1EEE1EEEu, 0xC931C931u);
    } else {
        constexpr u32 MULTIPLIER = CODEBOOK == MCG ? 0xCBAC1FEDu : 89226354u;
        constexpr u32 ADDEND = CODEBOOK == MCG ? 0u : 64248484u;
#pragma unroll
        for (int i = 0; i < 4; i++) four[i] = and_xor<0x8FFF8FFFu, 0x3B603B60u>(windows[i] * MULTIPLIER + ADDEND);
        add_halves_in_warp<ROWS>(pairs, four);
    }
}

// LENGTH is the number of 16-bit words in a tile: 16 times the rate.
template <int LENGTH, Codebook CODEBOOK> struct Trellis {
    static constexpr u32 ID = LENGTH + CODEBOOK;
    static constexpr int WORDS = LENGTH / 8;
    static constexpr bool HAS_BLOCK_SCALES = false;

    // The 16 bits that end `back` bits before the end of `bits`.
    static __device__ __forceinline__ u32 window(u32 bits, int back) {
        // The other codebooks saturate the logic unit, and a left shift can run on the multiplier instead.
        if (CODEBOOK != MUL1 && back % 8 != 0) return __byte_perm(bits << (16 - back), 0, 0x4432);
        return (bits >> back) & 0xffffu;
    }

    template <int ROWS>
    static __device__ __forceinline__ void decode(const Slab<WORDS>& slab, int strip, u32 (&weights)[8][2]) {
        // A strip is WORDS half-words. views[i] is its half-word i with the one before, which for the first is
        // the last of the previous run in the tile's ring.
        u32 views[WORDS];
#pragma unroll
        for (int i = 1; i < WORDS; i++) {
            int half = strip * WORDS + i;
            views[i] =
                half % 2 ? slab.words[half / 2] : __byte_perm(slab.words[half / 2], slab.words[half / 2 - 1], 0x5432);
        }
        u32 before = __shfl_sync(ALL_LANES, views[WORDS - 1], (lane_id() + 28) % 32);
        views[0] = __byte_perm(slab.words[strip * WORDS / 2], before, strip * WORDS % 2 ? 0x5410 : 0x5432);
#pragma unroll
        for (int pair = 0; pair < 8; pair++) {
            u32 windows[4];
#pragma unroll
            for (int i = 0; i < 4; i++) {
                const int position = pair % 4 * 8 + i / 2 * 4 + pair / 4 * 2 + i % 2,
                          end = (position + 1) * LENGTH / 16;
                windows[i] = window(views[(end - 1) / 16], -end & 15);
            }
            look_up<CODEBOOK, ROWS>(weights[pair], windows);
        }
    }
};

// E4M3. Its bits, moved into an fp16 number, are 2⁻⁸ of its value; the block scale makes up for that.
struct Fp8 {
    static constexpr u32 ID = 1;
    static constexpr int WORDS = 16;
    static constexpr bool HAS_BLOCK_SCALES = true;

    static __device__ __forceinline__ u32 widen_high_bytes(u32 bytes) {
        return (bytes & 0x80008000u) | (bytes >> 1 & 0x3F803F80u);
    }

    template <int ROWS>
    static __device__ __forceinline__ void decode(const Slab<WORDS>& slab, int strip, u32 (&weights)[8][2]) {
        u32 scale = __byte_perm(slab.scale, slab.scale, 0x1010);
#pragma unroll
        for (int pair = 0; pair < 8; pair++) {
            u32 bytes = slab.words[8 * strip + pair];
            weights[pair][0] = mul_f16x2(widen_high_bytes(bytes << 8), scale);
            weights[pair][1] = mul_f16x2(widen_high_bytes(bytes), scale);
        }
    }
};

// F16, BF16 and F32 weights, as fp16 numbers times the matrix's gain.
struct Half {
    static constexpr u32 ID = 2;
    static constexpr int WORDS = 32;
    static constexpr bool HAS_BLOCK_SCALES = false;

    template <int ROWS>
    static __device__ __forceinline__ void decode(const Slab<WORDS>& slab, int strip, u32 (&weights)[8][2]) {
#pragma unroll
        for (int pair = 0; pair < 8; pair++) {
            weights[pair][0] = slab.words[16 * strip + 2 * pair];
            weights[pair][1] = slab.words[16 * strip + 2 * pair + 1];
        }
    }
};
