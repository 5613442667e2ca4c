// Starts all four streams of each row as its token's embedding.
#include "rows.cuh"

struct bf16 {
    u16 bits;
};

__device__ __forceinline__ float load1(const bf16* from) { return __uint_as_float(u32(from->bits) << 16); }

struct EmbedArgs {
    const void* table;  // (vocabulary, hidden), in the checkpoint's own type
    const Row* rows;
    float* streams;  // (rows, 4, hidden)
    u32 hidden;
    u32 unused;
};

// Grid: (rows, hidden / threads).
template <class T> __global__ void embed(const EmbedArgs args) {
    await_inputs();
    u32 channel = blockIdx.y * blockDim.x + threadIdx.x;
    if (channel >= args.hidden) return;
    float value = load1(row_at(static_cast<const T*>(args.table), args.rows[blockIdx.x].token, args.hidden) + channel);
#pragma unroll
    for (u32 stream = 0; stream < 4; stream++)
        row_at(args.streams, blockIdx.x * 4 + stream, args.hidden)[channel] = value;
}
