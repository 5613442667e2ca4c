// Copies a step's last rows into their sequences' rings: window keys, and the compressors' open blocks.
//
// It runs after the kernels that read the rings, since a long step overwrites rows that its first tokens need.
#include "rows.cuh"

struct RememberArgs {
    Recent<f16> keys;
    Recent<float> projected;
    const Row* rows;
};

template <class T> __device__ __forceinline__ void keep_row(const Recent<T>& recent, const Row& row) {
    if (row.after >= recent.ring_rows) return;
    const uint4* from = reinterpret_cast<const uint4*>(recent.behind(row, blockIdx.x, 0));
    uint4* to = reinterpret_cast<uint4*>(recent.in_ring(row.sequence, row.position));
    for (u32 i = threadIdx.x; i < recent.width * sizeof(T) / sizeof(uint4); i += blockDim.x) to[i] = from[i];
}

// Grid: (rows, 2), or (rows, 1) in a layer with no compressor.
__global__ void remember(const RememberArgs args) {
    await_inputs();
    const Row row = args.rows[blockIdx.x];
    if (blockIdx.y == 0)
        keep_row(args.keys, row);
    else
        keep_row(args.projected, row);
}
