// RMS norm and rotary position, for queries and keys.
//
//   output = R_position (weight ⊙ x / √(mean(x²) + ε)),  where norm, weight and rotation are each optional
//
// A launch serves two runs of vectors in every row. One warp serves one vector.
#include "rope.cuh"
#include "rows.cuh"

struct Vectors {
    const void* input;
    f16* output;  // may be the input
    const float* weight;
    u32 input_pitch, output_pitch;
    u32 width, count;
    u32 is_normalized, is_rotated;
};

struct NormalizeArgs {
    Vectors first, second;
    const Row* rows;
    const u64* frequencies;
    float epsilon;
    u32 unused;
};

// A lane's columns from `first` on, asked for all at once. Those past `end` are its first again. A loop that is
// merely unrolled waits for each load in turn.
template <int BATCH, class T>
__device__ __forceinline__ void load_batch(float4 (&values)[BATCH], const T* vector, u32 first, u32 end) {
#pragma unroll
    for (u32 i = 0; i < BATCH; i++) values[i] = load4(vector + (first + 128 * i < end ? first + 128 * i : first));
}

// Grid: (rows, vectors / warps).
template <class T> __global__ void normalize_rotate(const NormalizeArgs args) {
    constexpr u32 BATCH = 2 * sizeof(T);  // all of a query, or of its low-rank form
    u32 vector = blockIdx.y * warp_count() + warp_id();
    bool is_first = vector < args.first.count;
    const Vectors run = is_first ? args.first : args.second;
    if (!is_first) vector -= args.first.count;
    if (args.first.weight) prefetch(args.first.weight, args.first.width);
    if (args.second.weight) prefetch(args.second.weight, args.second.width);
    prefetch(args.frequencies, ROPE_PAIRS);
    await_inputs();
    if (vector >= run.count) return;

    const T* input = row_at(static_cast<const T*>(run.input), blockIdx.x, run.input_pitch) + vector * run.width;
    f16* output = row_at(run.output, blockIdx.x, run.output_pitch) + vector * run.width;
    u32 position = args.rows[blockIdx.x].position;
    float factor = 1.0f;
    float4 values[BATCH], weights[BATCH];
    if (run.is_normalized) {
        float squares = 0.0f;
#pragma unroll 1
        for (u32 first = 4 * lane_id(); first < run.width; first += 128 * BATCH) {
            load_batch(values, input, first, run.width);
#pragma unroll
            for (u32 i = 0; i < BATCH; i++) squares += first + 128 * i < run.width ? sum_of_squares(values[i]) : 0.0f;
        }
        factor = rsqrtf(warp_sum(squares) / float(run.width) + args.epsilon);
    }
    const u32 unrotated = run.is_rotated ? run.width - ROPE_WIDTH : run.width;
#pragma unroll 1
    for (u32 first = 4 * lane_id(); first < unrotated; first += 128 * BATCH) {
        load_batch(values, input, first, unrotated);
        if (run.weight) {
            load_batch(weights, run.weight, first, unrotated);
#pragma unroll
            for (u32 i = 0; i < BATCH; i++) values[i] = mul(values[i], weights[i]);
        }
#pragma unroll
        for (u32 i = 0; i < BATCH; i++)
            if (first + 128 * i < unrotated) store4(output + first + 128 * i, scaled(values[i], factor));
    }

    // This lane's next column, since no other may write what it has read.
    const u32 column = unrotated + (4 * lane_id() - unrotated) % 128;
    if (column >= run.width) return;
    const float4 last = mul(load4(input + column), run.weight ? load4(run.weight + column) : splat(1.0f));
    store4(output + column, rotate(scaled(last, factor), column, run.width, args.frequencies, position));
}
