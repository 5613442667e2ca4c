// out (16 x n) = x (16 x k) . w, with 4-bit weights hashed into halves: the mix of instructions of an EXL3 linear.
// A block of 8 warps takes 128 columns, and stages x 128 columns at a time.
#include "ptx.cuh"

struct Params {
    const f16* x;
    const u32* weights;  // one word for each lane and 16 x 16 tile
    float* out;
    u32 k, n;
};

__device__ __forceinline__ u32 decode_pair(u32 word, int shift) {
    const u32 a = and_xor<0x8fff8fff, 0x3b603b60>((__funnelshift_r(word, word, shift) & 0xffff) * 0xcbac1fedu);
    const u32 b = and_xor<0x8fff8fff, 0x3b603b60>((__funnelshift_r(word, word, shift + 4) & 0xffff) * 0xcbac1fedu);
    return add_halves(a, b);
}

__global__ void gemm(Params p) {
    __shared__ __align__(16) f16 staged[16][136];
    const u32 lane = threadIdx.x % 32, tile = blockIdx.x * 8 + threadIdx.x / 32;
    float sums[2][4] = {};
    wait_for_previous_kernel();
    for (u32 start = 0; start < p.k; start += 128) {
        const u32 row = threadIdx.x / 16, column = threadIdx.x % 16 * 8;
        copy_async(&staged[row][column], p.x + row * p.k + start + column);
        commit_copies();
        wait_copies<0>();
        __syncthreads();
        for (u32 k = 0; k < 128; k += 16) {
            u32 a[4];
            load_matrices(a, &staged[lane % 16][k + lane / 16 * 8]);
            const u32 word = load_streaming(p.weights + (tile * (p.k / 16) + (start + k) / 16) * 32 + lane);
#pragma unroll
            for (int half = 0; half < 2; ++half)
                mma_f16(sums[half], a, decode_pair(word, 16 * half), decode_pair(word, 16 * half + 8));
        }
        __syncthreads();
    }
#pragma unroll
    for (int i = 0; i < 8; ++i)
        p.out[(lane / 4 + i / 2 % 2 * 8) * p.n + tile * 16 + i / 4 * 8 + lane % 4 * 2 + i % 2] = sums[i / 4][i % 4];
}

__global__ void empty(Params p) { wait_for_previous_kernel(); }
