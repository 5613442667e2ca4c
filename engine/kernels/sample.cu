// Chooses the next token: the highest logit, after adding Gumbel noise times the temperature.
//
// That draws exactly from softmax(logits / temperature). The noise is a hash of the seed and the token id, so a
// draw does not depend on the batch. The lowest id wins a tie.
#include "warp.cuh"

struct Draw {
    u32 seed_low, seed_high;
    float temperature;  // zero is greedy
};

struct SampleArgs {
    const float* logits;  // (rows, vocabulary)
    const Draw* draws;
    u32* tokens;  // the vocabulary's size where a logit is NaN or +∞
    u32 vocabulary;
    u32 unused;
};

__device__ __forceinline__ float gumbel(const Draw& draw, u32 token) {
    u64 state = (u64(draw.seed_high) << 32 | draw.seed_low) + (token + 1ull) * 0x9E3779B97F4A7C15ull;
    state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9ull;
    state = (state ^ state >> 27) * 0x94D049BB133111EBull;
    // The winners come from values near zero, where f32 keeps all 32 bits.
    float uniform = fminf((float(u32(state >> 32)) + 0.5f) * 0x1p-32f, 0x1.fffffep-1f);
    return -logf(-log1pf(-uniform));
}

__device__ __forceinline__ void keep_warp_best(u32& key, u32& token) {
    u32 top_key = __reduce_max_sync(ALL_LANES, key);
    token = __reduce_min_sync(ALL_LANES, key == top_key ? token : ~0u);
    key = top_key;
}

// Grid: (rows).
__global__ void __launch_bounds__(1024) sample(const SampleArgs args) {
    __shared__ u32 warp_keys[32], warp_tokens[32];
    await_inputs();
    const Draw draw = args.draws[blockIdx.x];
    const float* logits = row_at(args.logits, blockIdx.x, args.vocabulary);
    u32 best_key = 0, best = 0;
    for (u32 batch = threadIdx.x; batch < args.vocabulary; batch += 16 * blockDim.x) {
        float values[16];
#pragma unroll
        for (u32 i = 0; i < 16; i++)
            values[i] = batch + i * blockDim.x < args.vocabulary ? logits[batch + i * blockDim.x] : minus_infinity();
#pragma unroll
        for (u32 i = 0; i < 16; i++) {
            u32 token = batch + i * blockDim.x;
            float value = draw.temperature > 0.0f ? fmaf(draw.temperature, gumbel(draw, token), values[i]) : values[i];
            u32 key = values[i] < -minus_infinity() ? sort_key(value) : ~0u;
            if (key > best_key) best_key = key, best = token;
        }
    }
    keep_warp_best(best_key, best);
    if (lane_id() == 0) warp_keys[warp_id()] = best_key, warp_tokens[warp_id()] = best;
    __syncthreads();
    if (warp_id() > 0) return;
    best_key = warp_keys[lane_id() % warp_count()], best = warp_tokens[lane_id() % warp_count()];
    keep_warp_best(best_key, best);
    if (is_first_lane()) args.tokens[blockIdx.x] = best_key == ~0u ? args.vocabulary : best;
}
