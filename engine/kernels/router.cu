// Chooses each token's experts and weighs them.
//
//   p_e = √softplus(logit_e);  chosen = table[token], or the top k of p_e + bias_e;  ρ_e = scale · p_e / Σ_chosen p
//
// One warp serves one token, and lane j ends up with its j-th choice. The lowest id wins a tie.
#include "rows.cuh"

struct RouterArgs {
    const float* logits;  // (tokens, experts)
    const float* bias;    // null where the table chooses
    const u32* table;     // (vocabulary, top_k)
    const Row* rows;
    u32* ids;  // (tokens, top_k)
    float* weights;
    u32 experts, top_k;
    float scale;
    u32 unused;
};

// p / e^(shift / 2). Far below zero softplus is the exponential, which would underflow without the shift.
__device__ __forceinline__ float affinity(float logit, float shift) {
    if (logit < -20.0f) return expf(0.5f * (logit - shift));
    return sqrtf(fmaxf(logit, 0.0f) + log1pf(expf(-fabsf(logit))));
}

__device__ __forceinline__ u32 choose_by_score(const RouterArgs& args, const float* logits) {
    u32* keys = dynamic_shared<u32>();
    for (u32 expert = threadIdx.x; expert < args.experts; expert += blockDim.x)
        keys[expert] = sort_key(affinity(logits[expert], 0.0f) + args.bias[expert]);
    __syncthreads();
    if (warp_id() > 0) return 0;

    u32 chosen = 0;
    for (u32 choice = 0; choice < args.top_k; choice++) {
        u32 best_key = 0, best = 0;
        for (u32 expert = lane_id(); expert < args.experts; expert += 32)
            if (keys[expert] > best_key) best_key = keys[expert], best = expert;
        u32 top_key = __reduce_max_sync(ALL_LANES, best_key);
        u32 winner = __reduce_min_sync(ALL_LANES, best_key == top_key ? best : args.experts);
        if (lane_id() == winner % 32) keys[winner] = 0;
        if (lane_id() == choice) chosen = winner;
    }
    return chosen;
}

// Grid: (tokens). All warps score the experts, and the first goes on alone.
__global__ void route(const RouterArgs args) {
    if (args.bias) prefetch(args.bias, args.experts);
    await_inputs();
    const float* logits = row_at(args.logits, blockIdx.x, args.experts);
    u32 choice = min(lane_id(), args.top_k - 1);
    u32 expert =
        args.bias ? choose_by_score(args, logits) : row_at(args.table, args.rows[blockIdx.x].token, args.top_k)[choice];
    if (warp_id() > 0) return;

    bool is_choice = lane_id() < args.top_k;
    float logit = is_choice ? logits[expert] : minus_infinity();
    float highest = warp_max(logit);
    float p = affinity(logit, highest < -20.0f ? highest : 0.0f);
    float total = warp_sum(p);
    if (is_choice) {
        args.ids[blockIdx.x * args.top_k + choice] = expert;
        args.weights[blockIdx.x * args.top_k + choice] = args.scale * p / total;
    }
}
