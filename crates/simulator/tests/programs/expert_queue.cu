// FAULT: race. A tile is counted as done with no fence before the count.
// Tokens are sorted by expert. One kernel then takes two layers' tasks from a queue, each when its input is done.
#include <cuda_fp16.h>

#include <cuda/atomic>

#include "check.h"

constexpr int TOKENS = 70, EXPERTS = 6, WIDTH = 64, TILE = 8, MAX_TILES = TOKENS / TILE + EXPERTS;

struct Plan {
  int tiles, expert_of_tile[MAX_TILES], sorted[MAX_TILES * TILE], next_task, done[MAX_TILES];
};

__global__ void sort_by_expert(const int* experts, Plan* plan) {
  __shared__ int counts[EXPERTS], starts[EXPERTS];
  const int t = threadIdx.x, lane = t % 32;
  if (t < EXPERTS) counts[t] = 0;
  for (int i = t; i < MAX_TILES * TILE; i += blockDim.x) plan->sorted[i] = -1, plan->done[i / TILE] = 0;
  __syncthreads();
  const unsigned with_token = __ballot_sync(~0u, t < TOKENS);
  int rank = 0;
  if (t < TOKENS) {
    const unsigned peers = __match_any_sync(with_token, experts[t]);
    if (lane == __ffs(peers) - 1) rank = atomicAdd(&counts[experts[t]], __popc(peers));
    rank = __shfl_sync(peers, rank, __ffs(peers) - 1) + __popc(peers & ((1u << lane) - 1));
  }
  __syncthreads();
  if (t < 32) {
    const int tiles = t < EXPERTS ? (counts[t] + TILE - 1) / TILE : 0;
    int end = tiles;
    for (int step = 1; step < 32; step *= 2) {
      const int before = __shfl_up_sync(~0u, end, step);
      if (lane >= step) end += before;
    }
    if (t < EXPERTS) starts[t] = (end - tiles) * TILE;
    for (int i = end - tiles; i < end; ++i) plan->expert_of_tile[i] = t;
    if (t == 31) plan->tiles = end, plan->next_task = 0;
  }
  __syncthreads();
  if (t < TOKENS) plan->sorted[starts[experts[t]] + rank] = t;
}

__global__ void work(const __grid_constant__ float4 gains, Plan* plan, const float* x, float* hidden, half2* sums) {
  __shared__ int task;
  const int t = threadIdx.x;
  while (true) {
    __syncthreads();
    if (t == 0) task = atomicAdd(&plan->next_task, 1);
    __syncthreads();
    if (task >= 2 * plan->tiles) return;
    const int tile = task / 2;
    cuda::atomic_ref<int, cuda::thread_scope_device> done(plan->done[tile]);
    if (task % 2 == 0) {
      for (int i = tile * TILE; i < (tile + 1) * TILE && plan->sorted[i] >= 0; ++i)
        hidden[i * WIDTH + t] = x[plan->sorted[i] * WIDTH + t] * (&gains.x)[plan->expert_of_tile[tile] % 4];
      __syncthreads();
#ifdef FAULT
      if (t == 0) done.fetch_add(1, cuda::memory_order_relaxed);
#else
      if (t == 0) done.fetch_add(1, cuda::memory_order_release);
#endif
    } else {
      while (t == 0 && done.load(cuda::memory_order_acquire) == 0) __nanosleep(20);
      __syncthreads();
      for (int i = tile * TILE; i < (tile + 1) * TILE; ++i) {
        const float2 pair = ((const float2*)hidden)[i * WIDTH / 2 + t / 2];
        if (t % 2 && plan->sorted[i] >= 0) atomicAdd(&sums[t / 2], __float22half2_rn(pair));
      }
    }
  }
}

int main() {
  auto experts = random_whole<int>(TOKENS, 0, EXPERTS - 1, 10);
  auto x = random_whole<float>(TOKENS * WIDTH, -3, 3, 11);
  std::vector<half> want(WIDTH);
  for (int i = 0; i < TOKENS * WIDTH; ++i)
    want[i % WIDTH] = float(want[i % WIDTH]) + x[i] * (1 + experts[i / WIDTH] % 4);
  Plan* plan = device_alloc<Plan>(1);
  half* sums = to_device(std::vector<half>(WIDTH));
  sort_by_expert<<<1, 96>>>(to_device(experts), plan);
  work<<<5, WIDTH>>>({1, 2, 3, 4}, plan, to_device(x), device_alloc<float>(MAX_TILES * TILE * WIDTH), (half2*)sums);
  return differs("sums", to_host(sums, WIDTH), want);
}
