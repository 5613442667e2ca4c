// What the DSpark drafter needs besides the trunk's operations.
//
//   h   = mean of the streams that leave a layer            a tap
//   e_i = markov_w1[d_i],  c_{i+1} = σ(proj · (z_i ‖ e_i))  a link of the chain, given its last token d_i
//   Λ_i = U_i + markov_w2 · e_i                             the logits of the next
#include "warp.cuh"

struct TapArgs {
    const float* streams;  // (rows, 4, hidden), before the layer's last update is merged
    const float* update;   // (rows, hidden)
    const float* mixing;   // (rows, 20): post, then C by rows
    float* taps;           // (rows, pitch)
    u32 hidden, pitch;
};

// Grid: (rows, hidden / threads). Each term of the merge counts by the mean of its four coefficients.
__global__ void draft_tap(const TapArgs args) {
    await_inputs();
    const u32 row = blockIdx.x, channel = blockIdx.y * blockDim.x + threadIdx.x;
    if (channel >= args.hidden) return;
    const auto share = [&](u32 term) {
        const float4 into = load4(row_at(args.mixing, row, 20) + 4 * term);
        return 0.25f * (into.x + into.y + into.z + into.w);
    };
    float mean = share(0) * row_at(args.update, row, args.hidden)[channel];
#pragma unroll
    for (u32 i = 0; i < 4; i++) mean += share(1 + i) * row_at(args.streams, 4 * row + i, args.hidden)[channel];
    row_at(args.taps, row, args.pitch)[channel] = mean;
}

struct Link {
    u32 token;
    float confidence;  // in the token after it
};

struct LinkArgs {
    const u32* tokens;        // one for each chain
    const f16* table;         // (vocabulary + 1, rank)
    const float* z;           // (chains, z_pitch)
    const float* projection;  // hidden + rank
    f16* embedded;            // (chains, rank)
    Link* links;              // one for each chain
    u32 hidden, z_pitch, rank;
    u32 unused;
};

// Grid: (chains).
__global__ void draft_link(const LinkArgs args) {
    await_inputs();
    const u32 token = args.tokens[blockIdx.x];
    float logit = 0.0f;
    for (u32 i = threadIdx.x; i < args.rank; i += blockDim.x) {
        const f16 value = row_at(args.table, token, args.rank)[i];
        row_at(args.embedded, blockIdx.x, args.rank)[i] = value;
        logit += to_f32(value) * args.projection[args.hidden + i];
    }
    for (u32 i = threadIdx.x; i < args.hidden; i += blockDim.x)
        logit += row_at(args.z, blockIdx.x, args.z_pitch)[i] * args.projection[i];
    logit = block_sum(logit);
    if (is_first_thread()) args.links[blockIdx.x] = Link{token, 1.0f / (1.0f + expf(-logit))};
}

struct AddArgs {
    const float* base;  // (chains, base_pitch)
    float* logits;      // (chains, vocabulary): the Markov term, and then the sum
    u32 vocabulary, base_pitch;
};

// Grid: (chains, vocabulary / threads).
__global__ void draft_add(const AddArgs args) {
    await_inputs();
    const u32 token = blockIdx.y * blockDim.x + threadIdx.x;
    if (token < args.vocabulary)
        row_at(args.logits, blockIdx.x, args.vocabulary)[token] +=
            row_at(args.base, blockIdx.x, args.base_pitch)[token];
}
