// What a block of attention does with one tile of keys: a product, a softmax, and a second product.
//
// In both products, each of the four warps has a quarter of the 512 channels for all of the block's heads, so what it
// reads of a key serves them all. In between, warp i takes the softmax of octet i of the heads.
#pragma once
#include "attention_keys.cuh"
#include "rope.cuh"

constexpr u32 QUARTER = HEAD_WIDTH / 4;
constexpr float SCORE_SCALE = 0.0441941738f * LOG2_E;  // 1/√512, for base-2 exponentials

// Warps trade values lane for lane. Lane 4g + q has head g of an octet, against keys 8n + 2q and 8n + 2q + 1.
template <int OCTETS> struct Workspace {
    f16 stages[2][KEY_TILE * KEY_PITCH];
    const f16* addresses[4][KEY_TILE];
    float2 scores[OCTETS][4][4][32];    // [octet][n][quarter][lane]
    u32 weights[OCTETS / 2][2][32][4];  // laid out as the second product's first operands
    float fades[OCTETS][32];            // what the sums so far are to be multiplied by
    float reciprocals[OCTETS][32];      // and the finished sums
};

// A warp's channels of the queries and of the sums. The tensor cores take two octets at a time.
template <int OCTETS> struct Quarter {
    u32 queries[OCTETS / 2][8][4];
    float sums[OCTETS / 2][16][4] = {};

    __device__ __forceinline__ static u32 first_channel() { return warp_id() * QUARTER; }
    __device__ __forceinline__ static u32 lane_channel() { return first_channel() + lane_id() % 4 * 2; }

    // The sums of two channels, from lane_channel() + 8n on.
    __device__ __forceinline__ float* pair(u32 octet, u32 n) { return sums[octet / 2][n] + octet % 2 * 2; }

    __device__ __forceinline__ void load(u32 octet, const f16* query) {
#pragma unroll
        for (u32 n = 0; n < 16; n++)
            queries[octet / 2][n / 2][n % 2 * 2 + octet % 2] =
                *reinterpret_cast<const u32*>(query + lane_channel() + 8 * n);
    }

    __device__ __forceinline__ void score(Workspace<OCTETS>& shared, const f16* keys) const {
        const f16* lane_key = keys + lane_id() % 8 * KEY_PITCH + first_channel() + lane_id() / 8 * 8;
#pragma unroll
        for (u32 half = 0; half < 2; half++) {
            float parts[OCTETS / 2][2][4] = {};
#pragma unroll
            for (u32 i = 0; i < 8; i++) {
                const u32 n = i % 2, step = i - n;
                u32 b[4];
                load_matrices(b, lane_key + (16 * half + 8 * n) * KEY_PITCH + 16 * step);
#pragma unroll
                for (u32 m = 0; m < OCTETS / 2; m++) {
                    mma_f16(parts[m][n], queries[m][step], b[0], b[1]);
                    mma_f16(parts[m][n], queries[m][step + 1], b[2], b[3]);
                }
            }
#pragma unroll
            for (u32 i = 0; i < 2 * OCTETS; i++) {
                const u32 n = i % 2, octet = i / 2;
                const float* part = parts[octet / 2][n] + octet % 2 * 2;
                shared.scores[octet][2 * half + n][warp_id()][lane_id()] = make_float2(part[0], part[1]);
            }
        }
    }

    __device__ __forceinline__ void scale(const float (&factors)[OCTETS][32]) {
#pragma unroll
        for (u32 octet = 0; octet < OCTETS; octet++) {
            const float factor = factors[octet][lane_id()];
#pragma unroll
            for (u32 n = 0; n < 16; n++) pair(octet, n)[0] *= factor, pair(octet, n)[1] *= factor;
        }
    }

    __device__ __forceinline__ void accumulate(const Workspace<OCTETS>& shared, const f16* keys) {
        const f16* lane_key = keys + lane_id() % 16 * KEY_PITCH + first_channel() + lane_id() / 16 * 8;
        scale(shared.fades);
#pragma unroll
        for (u32 half = 0; half < 2; half++) {
            uint4 weights[OCTETS / 2];
#pragma unroll
            for (u32 m = 0; m < OCTETS / 2; m++)
                weights[m] = *reinterpret_cast<const uint4*>(shared.weights[m][half][lane_id()]);
#pragma unroll
            for (u32 n = 0; n < 16; n += 2) {
                u32 b[4];
                load_matrices_transposed(b, lane_key + 16 * half * KEY_PITCH + 8 * n);
#pragma unroll
                for (u32 m = 0; m < OCTETS / 2; m++) {
                    const u32 a[4] = {weights[m].x, weights[m].y, weights[m].z, weights[m].w};
                    mma_f16(sums[m][n], a, b[0], b[1]);
                    mma_f16(sums[m][n + 1], a, b[2], b[3]);
                }
            }
        }
    }

    __device__ __forceinline__ void turn_back(const u64* frequencies, u32 position) {
        if (first_channel() != HEAD_WIDTH - QUARTER) return;
#pragma unroll
        for (u32 n = 8; n < 16; n++) {
            const u64 frequency = frequencies[4 * (n - 8) + lane_id() % 4];
#pragma unroll
            for (u32 octet = 0; octet < OCTETS; octet++) {
                float* both = pair(octet, n);
                const float2 turned = rotate_pair(make_float2(both[0], both[1]), frequency, -i64(position));
                both[0] = turned.x, both[1] = turned.y;
            }
        }
    }

    template <class T> __device__ __forceinline__ void store(u32 octet, T* vector) {
#pragma unroll
        for (u32 n = 0; n < 16; n++) store2(vector + lane_channel() + 8 * n, pair(octet, n)[0], pair(octet, n)[1]);
    }
};

// The softmax so far, of the octet that has this warp's number.
struct RunningSoftmax {
    float highest = minus_infinity();
    float lane_total = 0.0f;

    template <int OCTETS> __device__ __forceinline__ void include(Workspace<OCTETS>& shared, u32 keys_left) {
        float scores[8], raised = highest;
#pragma unroll
        for (u32 i = 0; i < 8; i++) {
            const auto quarter = [&](u32 warp) {
                const float2 two = shared.scores[warp_id()][i / 2][warp][lane_id()];
                return i % 2 ? two.y : two.x;
            };
            float& score = scores[i];
            score = ((quarter(0) + quarter(1)) + (quarter(2) + quarter(3))) * SCORE_SCALE;
            if (i / 2 * 8 + lane_id() % 4 * 2 + i % 2 >= keys_left) score = minus_infinity();
            raised = fmaxf(raised, score);
        }
        raised = fmaxf(raised, __shfl_xor_sync(ALL_LANES, raised, 1));
        raised = fmaxf(raised, __shfl_xor_sync(ALL_LANES, raised, 2));
        const float fade = fast_exp2(highest - raised);
        highest = raised;
        lane_total *= fade;
#pragma unroll
        for (u32 n = 0; n < 4; n++) {
            float first = fast_exp2(scores[2 * n] - raised), second = fast_exp2(scores[2 * n + 1] - raised);
            lane_total += first + second;
            shared.weights[warp_id() / 2][n / 2][lane_id()][n % 2 * 2 + warp_id() % 2] = pack_f16x2(first, second);
        }
        shared.fades[warp_id()][lane_id()] = fade;
    }

    __device__ __forceinline__ float total() const {
        const float of_two = lane_total + __shfl_xor_sync(ALL_LANES, lane_total, 1);
        return of_two + __shfl_xor_sync(ALL_LANES, of_two, 2);
    }
};
