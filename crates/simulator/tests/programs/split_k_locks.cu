// FAULT: race. A block passes the lock on before all its warps have stored their sums.
// A 4-bit GEMM on mma, ldmatrix and three stages of cp.async. The slices of K add to the output in turn, under a lock.
#include <cuda_fp16.h>

#include "check.h"

constexpr int M = 13, N = 96, K = 384, SLICES = 3, STAGES = 3, TILE_N = 32, STEPS = K / SLICES / 16;

__device__ void wait_for_turn(int* lock, int turn) {
  for (int state = -1; threadIdx.x == 0 && state != turn;)
    asm volatile("ld.global.acquire.gpu.b32 %0, [%1];" : "=r"(state) : "l"(lock));
  __syncthreads();
}

__device__ void pass_on(int* lock, bool is_last) {
#ifndef FAULT
  __syncthreads();
#endif
  if (threadIdx.x != 0) return;
  if (is_last) *lock = 0;
  else asm volatile("fence.acq_rel.gpu; red.relaxed.gpu.global.add.s32 [%0], 1;" ::"l"(lock));
}

// Nibbles 0 and 4 of a word, less 8.
__device__ uint32_t two_weights(uint32_t word) {
  asm("lop3.b32 %0, %0, 0x000f000f, 0x64006400, 0xea;" : "+r"(word));
  const half2 values = __hsub2(*(half2*)&word, __float2half2_rn(1032));
  return *(const uint32_t*)&values;
}

__global__ __launch_bounds__(128) void gemm(const half* a, const uint32_t* b, half2* c, int* locks) {
  __shared__ int4 stages[STAGES][32];
  const int lane = threadIdx.x % 32, slice = SLICES - 1 - blockIdx.y;
  const int column = blockIdx.x * TILE_N + threadIdx.x / 32 * 8;
  auto fetch = [&](int step) {
    // The rows past M are never fetched, and their sums are never stored.
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %0, 0; @p cp.async.cg.shared.global [%1], [%2], 16; }" ::"r"(
                     int(step < STEPS && threadIdx.x < 32 && lane % 16 < M)),
                 "r"(uint32_t(__cvta_generic_to_shared(&stages[step % STAGES][lane]))),
                 "l"(a + lane % 16 * K + (slice * STEPS + step) * 16 + lane / 16 * 8));
    asm volatile("cp.async.commit_group;");
  };
  for (int step = 0; step < STAGES - 1; ++step) fetch(step);
  float sums[4] = {};
  for (int step = 0; step < STEPS; ++step) {
    asm volatile("cp.async.wait_group %0;" ::"n"(STAGES - 2));
    __syncthreads();
    fetch(step + STAGES - 1);
    uint32_t x[4];
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3])
                 : "r"(uint32_t(__cvta_generic_to_shared(&stages[step % STAGES][lane]))));
    const uint32_t word = __ldcs(&b[((slice * STEPS + step) * N + column) * 4 + lane]);
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(two_weights(word)), "r"(two_weights(word >> 4)));
  }
  wait_for_turn(&locks[blockIdx.x], slice);
  for (int i = 0, row = lane / 4; i < 4 && row < M; i += 2, row += 8) {
    half2 *at = &c[(row * N + column) / 2 + lane % 4], own = __floats2half2_rn(sums[i], sums[i + 1]);
    *at = slice == 0 ? own : __hadd2(*at, own);
  }
  pass_on(&locks[blockIdx.x], slice == SLICES - 1);
}

int main() {
  auto a = random_whole<float>(M * K, -1, 1, 3);
  auto b = random_whole<int>(K * N, -8, 7, 4);
  std::vector<uint32_t> packed(K / 16 * N * 4);
  std::vector<half> want(M * N);
  for (int k = 0; k < K; ++k)
    for (int n = 0; n < N; ++n) {
      packed[(k / 16 * N + n) * 4 + k % 8 / 2] |= (b[k * N + n] + 8) << (k % 2 * 16 + k % 16 / 8 * 4);
      for (int m = 0; m < M; ++m) want[m * N + n] = float(want[m * N + n]) + a[m * K + k] * b[k * N + n];
    }
  half *d_a = to_device(std::vector<half>(a.begin(), a.end())), *c = device_alloc<half>(M * N);
  uint32_t* d_b = to_device(packed);
  int* locks = to_device(std::vector<int>(N / TILE_N));
  for (int run = 0; run < 2; ++run) gemm<<<dim3(N / TILE_N, SLICES), 128>>>(d_a, d_b, (half2*)c, locks);
  return differs("product", to_host(c, M * N), want);
}
