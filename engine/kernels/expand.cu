// Expands linear layers into plain fp16 weights, for a library's GEMM.
//
//   W = scale · diag(suh)·H · T · H·diag(svh)      EXL3
//   W = scale · gain · T                           the other formats
//
// A block serves one group of one panel. H is a 2-point transform for each of an index's seven bits, in any order. On
// each side, the tensor cores take four of those bits, and the other three are between a lane's own registers.
#include "gemm.cuh"

struct ExpandArgs {
    const Panel* panels;
    f16* weights;  // (outputs, groups · 128)
    u32 first_output;
    float scale;
};

// The eight rows that a load takes together then fall in different banks.
constexpr u32 TILE_PITCH = GROUP + 8;
constexpr u32 SIGNS = 0x80008000u;

// Columns 2q and 2q + 1 of row g of the 8-point transform H₈. The 16-point one is [H₈, H₈; H₈, −H₈].
__device__ __forceinline__ u32 hadamard_pair() {
    const u32 pair = lane_id() & 4 ? 0xBC003C00u : 0x3C003C00u;
    return __popc(lane_id() % 4 & lane_id() / 8) % 2 ? pair ^ SIGNS : pair;
}

// The same of the identity.
__device__ __forceinline__ u32 identity_pair() {
    if (lane_id() % 4 != lane_id() / 8) return 0;
    return lane_id() & 4 ? 0x3C000000u : 0x00003C00u;
}

// The 8-point transform along the first index.
__device__ __forceinline__ void butterflies(float (&values)[8][4]) {
#pragma unroll
    for (u32 distance = 1; distance < 8; distance *= 2) {
#pragma unroll
        for (u32 i = 0; i < 16; i++) {
            const u32 first = i / 4 / distance * 2 * distance + i / 4 % distance;
            const float lower = values[first][i % 4], upper = values[first + distance][i % 4];
            values[first][i % 4] = lower + upper, values[first + distance][i % 4] = lower - upper;
        }
    }
}

// Transforms a strip along its 128 inputs, which stay in their places. Each half of them is as `formats.cuh` has it.
__device__ __forceinline__ void transform_strip(u32 (&pairs)[2][8][2]) {
    float sums[2][8][4] = {};
#pragma unroll
    for (u32 i = 0; i < 8; i++) {
        const u32(*two)[2] = pairs[i / 4] + i % 4 * 2;
        const u32 a[4] = {two[0][0], two[0][1], two[1][0], two[1][1]};
        mma_f16(sums[0][i], a, hadamard_pair(), hadamard_pair());
        mma_f16(sums[1][i], a, hadamard_pair(), hadamard_pair() ^ SIGNS);
    }
    butterflies(sums[0]);
    butterflies(sums[1]);
#pragma unroll
    for (u32 i = 0; i < 32; i++) {
        const float* sum = sums[i / 2 % 2][i / 4] + i % 2 * 2;
        pairs[i / 16][i / 2 % 8][i % 2] = pack_f16x2(sum[0], sum[1]);
    }
}

// Of each 16 pairs of a row, pair 4r + p is stored as pair 4p + r. A lane of `finish_tile` then gets 8 inputs in a run.
__device__ __forceinline__ void store_strip(f16* first_row, const u32 (&pairs)[2][8][2]) {
    f16* lane_place = first_row + lane_id() / 4 * TILE_PITCH + lane_id() / 2 % 2 * 32 + lane_id() % 2 * 4;
#pragma unroll
    for (u32 i = 0; i < 16; i++) {
        const u32 h = i % 2, p = i / 2 % 4, half = i / 8;
        *reinterpret_cast<uint2*>(lane_place + 8 * h * TILE_PITCH + half * SLAB_INPUTS + 8 * p) =
            make_uint2(pairs[half][p][h], pairs[half][p + 4][h]);
    }
}

template <class Format> __device__ __forceinline__ void fill_tile(f16* tile, const Panel& panel) {
    Slab<Format::WORDS> slabs[2];
#pragma unroll
    for (u32 half = 0; half < 2; half++)
        PanelReader<Format>(panel.matrix, panel.index).load(slabs[half], blockIdx.x, half);
#pragma unroll
    for (u32 strip = 0; strip < 2; strip++) {
        u32 pairs[2][8][2];
#pragma unroll
        for (u32 half = 0; half < 2; half++)
            Format::template decode<ResidentInput::TILE>(slabs[half], strip, pairs[half]);
        if (panel.matrix.is_exl3) transform_strip(pairs);
        store_strip(tile + (32 * warp_id() + 16 * strip) * TILE_PITCH, pairs);
    }
}

// A warp transforms 32 inputs along the tile's outputs, and scales them. A lane has outputs g, g + 8, and so on.
__device__ __forceinline__ void finish_tile(const ExpandArgs& args, const Panel& panel, const f16* tile) {
    const Matrix& matrix = panel.matrix;
    const u32 input = blockIdx.x * GROUP + 32 * warp_id() + lane_id() % 4 * 8;
    const u32 output = panel.index * GROUP + lane_id() / 4;
    const u32 pair = hadamard_pair(), one = identity_pair();
    const uint4 a = matrix.is_exl3 ? make_uint4(pair, pair, pair, pair ^ SIGNS) : make_uint4(one, 0, 0, one);
    float4 column_scales[2] = {splat(1.0f), splat(1.0f)};
    if (matrix.is_exl3) column_scales[0] = load4(matrix.suh + input), column_scales[1] = load4(matrix.suh + input + 4);
    float row_scales[16];
#pragma unroll
    for (u32 i = 0; i < 16; i++)
        row_scales[i] = args.scale * (matrix.is_exl3 ? to_f32(matrix.svh[output + 8 * i]) / GROUP : matrix.gain);

    u32 runs[16][4];
#pragma unroll
    for (u32 p = 0; p < 4; p++) {
        float sums[8][4] = {};
#pragma unroll
        for (u32 i = 0; i < 8; i += 2) {
            u32 b[4];
            load_matrices_transposed(b, tile + (16 * i + lane_id()) * TILE_PITCH + 32 * warp_id() + 8 * p);
            mma_f16(sums[i], {a.x, a.y, a.z, a.w}, b[0], b[1]);
            mma_f16(sums[i + 1], {a.x, a.y, a.z, a.w}, b[2], b[3]);
        }
        if (matrix.is_exl3) butterflies(sums);
        const float4 four = column_scales[p / 2];
        const float2 scales = p % 2 ? make_float2(four.z, four.w) : make_float2(four.x, four.y);
#pragma unroll
        for (u32 i = 0; i < 16; i++) {
            const float* sum = sums[i / 2] + i % 2 * 2;
            runs[i][p] = pack_f16x2(sum[0] * scales.x * row_scales[i], sum[1] * scales.y * row_scales[i]);
        }
    }

    await_inputs();
    const u32 pitch = matrix.groups * GROUP;
    f16* first_row = row_at(args.weights, panel.output_offset + output - args.first_output, pitch) + input;
#pragma unroll
    for (u32 i = 0; i < 16; i++)
        if (output + 8 * i < matrix.outputs)
            *reinterpret_cast<uint4*>(row_at(first_row, 8 * i, pitch)) =
                make_uint4(runs[i][0], runs[i][1], runs[i][2], runs[i][3]);
}

// Grid: (groups, panels). A fourth block on each multiprocessor would spill registers, and is no faster.
template <class... Formats> __global__ void __launch_bounds__(32 * GEMM_WARPS, 3) expand(const ExpandArgs args) {
    __shared__ __align__(16) f16 tile[GROUP * TILE_PITCH];
    const Panel panel = args.panels[blockIdx.y];
    if (panel.matrix.is_exl3) {
        prefetch(panel.matrix.suh + blockIdx.x * GROUP, GROUP);
        prefetch(panel.matrix.svh + panel.index * GROUP, GROUP);
    }
    ((panel.matrix.format == Formats::ID ? fill_tile<Formats>(tile, panel) : void()), ...);
    __syncthreads();
    finish_tile(args, panel, tile);
}
