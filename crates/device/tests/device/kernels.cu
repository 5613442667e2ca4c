// Small correct kernels, which the tests break one line at a time. Each maps 256 inputs to outputs, in 4 blocks of 64.
#include "ptx.cuh"

struct Params {
    const u32* in;
    u32* out;
    u32* scratch;  // 256 unwritten words
    u32* counters;  // zeros
};

__device__ u32 global_index() { return blockIdx.x * blockDim.x + threadIdx.x; }

template <int ADD>
__global__ void add(Params p) {
    wait_for_previous_kernel();  // add
    p.out[global_index()] = p.in[global_index()] + ADD;
}

__global__ void copy_vectors(Params p) {
    wait_for_previous_kernel();
    const u32 i = global_index();
    if (i < 32) *(uint4*)(p.out + 4 * i) = *(const uint4*)(p.in + 4 * i);
    else if (i < 64) *(uint4*)(p.out + 4 * i) = load_streaming((const uint4*)(p.in + 4 * i));
}

// Reverses each block's values twice, through one array.
__global__ void reverse_twice(Params p) {
    __shared__ u32 tile[64];
    wait_for_previous_kernel();
    u32 value = p.in[global_index()];
    for (int round = 0; round < 2; ++round) {
        tile[threadIdx.x] = value;
        __syncthreads();  // written
        value = tile[63 - threadIdx.x];
        __syncthreads();  // read
    }
    p.out[global_index()] = value;
}

// Neighbouring lanes swap 16-bit values that share a word.
__global__ void swap_lanes(Params p) {
    __shared__ u16 halves[64];
    wait_for_previous_kernel();
    u16* volatile slots = halves;
    slots[threadIdx.x] = p.in[global_index()];
    __syncwarp();
    p.out[global_index()] = slots[threadIdx.x ^ 1];
}

// Copies a block's values in two groups, and reads each when it has landed.
__global__ void staged_copy(Params p) {
    u32* stage = dynamic_shared<u32>();
    const u32 t = threadIdx.x;
    wait_for_previous_kernel();
    for (u32 half = 0; half < 64; half += 32) {
        if (t < 8) copy_async(stage + half + 4 * t, p.in + 64 * blockIdx.x + half + 4 * t);
        commit_copies();
    }
    wait_copies<1>();
    __syncthreads();  // first half
    if (t < 32) p.out[global_index()] = stage[t];
    wait_copies<0>();
    __syncthreads();
    if (t >= 32) p.out[global_index()] = stage[t];
}

// Whether this block is the last of `blocks` to get here.
__device__ bool arrives_last(u32* counter, u32 blocks) {
    __threadfence();  // release
    __syncthreads();  // all have fenced
    const bool last = __syncthreads_or(threadIdx.x == 0 && atomicAdd(counter, 1) == blocks - 1);
    __threadfence();  // acquire
    if (last && threadIdx.x == 0) *counter = 0;
    return last;
}

// out[t] is the sum of the four blocks' values.
__global__ void last_block_sums(Params p) {
    wait_for_previous_kernel();
    p.scratch[global_index()] = p.in[global_index()];
    if (!arrives_last(p.counters, 4)) return;
    u32 sum = 0;
    for (u32 i = threadIdx.x; i < 256; i += 64) sum += load_fresh(p.scratch + i);
    p.out[threadIdx.x] = sum;
}

// The same through a tree of counters, with the fences in one thread of each block.
__global__ void tree_sums(Params p) {
    wait_for_previous_kernel();
    p.scratch[global_index()] = p.in[global_index()];
    for (u32 level = 0; level < 2; ++level) {
        __syncthreads();
        bool last = false;
        if (threadIdx.x == 0) {
            __threadfence();  // tree
            last = atomicAdd(p.counters + (level ? 2 : blockIdx.x / 2), 1) == 1;
            __threadfence();
        }
        if (!__syncthreads_or(last)) return;
    }
    u32 sum = 0;
    for (u32 i = threadIdx.x; i < 256; i += 64) sum += p.scratch[i];
    p.out[threadIdx.x] = sum;
}

// Counts each block's values by their remainder modulo 4.
__global__ void histogram(Params p) {
    __shared__ u32 bins[4];
    wait_for_previous_kernel();
    if (threadIdx.x < 4) bins[threadIdx.x] = 0;
    __syncthreads();  // cleared
    atomicAdd(&bins[p.in[global_index()] % 4], 1);
    __syncthreads();  // counted
    if (threadIdx.x < 4) p.out[4 * blockIdx.x + threadIdx.x] = bins[threadIdx.x];
}

// The second warp leaves, and the first goes on through a barrier and a shuffle.
__global__ void early_exit(Params p) {
    wait_for_previous_kernel();
    if (threadIdx.x >= 32) return;
    __syncthreads();
    p.out[32 * blockIdx.x + threadIdx.x] = __shfl_xor_sync(~0u, p.in[32 * blockIdx.x + threadIdx.x], 1);
}

__device__ const u32 PRIMES[4] = {2, 3, 5, 7};

__global__ void look_up(Params p) {
    const u32* volatile table = PRIMES;
    wait_for_previous_kernel();
    p.out[global_index()] = table[p.in[global_index()] % 4];
}

// Records the order in which threads ran.
__global__ void take_turns(Params p) {
    wait_for_previous_kernel();
    p.out[atomicAdd(p.counters, 1)] = global_index();
}

// Has nothing to do.
__global__ void idle(Params p) {
    wait_for_previous_kernel();  // idle
}
