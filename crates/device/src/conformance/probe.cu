// Runs one probe, chosen at run time so that all share one compilation. A block is one warp, and each lane turns
// twelve words `a` (also as floats, `f`) into four words `r`. The probes' bodies are in probes.rs.
#include "ptx.cuh"

struct ProbeParams {
    const u32* in;
    u32* out;
    u64 probe;
};

__device__ __forceinline__ u32 bits(float value) { return __float_as_uint(value); }

__global__ void probe(ProbeParams p) {
    __shared__ uint4 rows[32];
    __shared__ u32 cells[4];
    release_next_kernel();
    wait_for_previous_kernel();
    const u32 lane = threadIdx.x, ALL = 0xffffffffu;
    const u32 first = ((blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x) * blockDim.x;
    const u32* in = p.in + 12 * (first + lane);
    u32* warp_out = p.out + 4 * first;
    u32 a[12], r[4] = {};
    float f[12];
#pragma unroll
    for (int i = 0; i < 12; ++i) a[i] = in[i], f[i] = __uint_as_float(in[i]);
    rows[lane] = make_uint4(a[0], a[1], a[2], a[3]);
    if (lane < 4) cells[lane] = 0, warp_out[lane] = 0;
    __syncthreads();
    switch (p.probe) {
#include "probes.inc"
    }
    __syncthreads();
    *(uint4*)(warp_out + 4 * lane) = make_uint4(r[0], r[1], r[2], r[3]);
}

struct StepParams {
    const u32* in;
    u32* out;
    u32* arrivals;
    u32* total;
};

// out = 3 * reversed in + 1, through 64 KiB of dynamic shared memory; the last block to finish adds out to *total.
// It lets its successor start at once, so a chain of these goes wrong unless the device keeps launches in order.
__global__ void step(StepParams p) {
    u32* staged = dynamic_shared<u32>() + 16384 - blockDim.x;
    const u32 count = gridDim.x * blockDim.x, index = blockIdx.x * blockDim.x + threadIdx.x;
    release_next_kernel();
    wait_for_previous_kernel();
    staged[threadIdx.x] = p.in[(gridDim.x - 1 - blockIdx.x) * blockDim.x + threadIdx.x];
    __syncthreads();
    p.out[index] = 3 * staged[blockDim.x - 1 - threadIdx.x] + 1;
    __threadfence();
    __syncthreads();
    if (!__syncthreads_or(threadIdx.x == 0 && atomicAdd(p.arrivals, 1u) == gridDim.x - 1)) return;
    __threadfence();
    u32 sum = 0;
    for (u32 i = threadIdx.x; i < count; i += blockDim.x) sum += load_fresh(p.out + i);
    atomicAdd(p.total, sum);
    if (threadIdx.x == 0) *p.arrivals = 0;
}
