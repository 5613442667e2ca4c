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

// Grid: (rows, vectors / warps).
template <class T> __global__ void normalize_rotate(const NormalizeArgs args) {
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
    if (run.is_normalized) {
        float squares = 0.0f;
#pragma unroll 8
        for (u32 column = 4 * lane_id(); column < run.width; column += 128)
            squares += sum_of_squares(load4(input + column));
        factor = rsqrtf(warp_sum(squares) / float(run.width) + args.epsilon);
    }
    // Loads come in fours, ahead of the stores that might alias them.
    for (u32 batch = 4 * lane_id(); batch < run.width; batch += 512) {
        float4 values[4];
#pragma unroll
        for (u32 i = 0; i < 4; i++) {
            u32 column = batch + 128 * i;
            if (column < run.width)
                values[i] =
                    mul(scaled(load4(input + column), factor), run.weight ? load4(run.weight + column) : splat(1.0f));
        }
#pragma unroll
        for (u32 i = 0; i < 4; i++) {
            u32 column = batch + 128 * i;
            if (column < run.width)
                store4(output + column,
                       run.is_rotated ? rotate(values[i], column, run.width, args.frequencies, position) : values[i]);
        }
    }
}
