// FAULT: race. The producer does not wait for the consumer before it fills the buffer again.
// Covers named barriers between specialised warps, cuda::barrier with memcpy_async, tiles of 8 and 64 threads, coalesced
// groups, and a shuffle whose lanes come from two branches.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>

#include <cuda/barrier>

#include "check.h"

namespace cg = cooperative_groups;
constexpr int ROUNDS = 6, N = 32 * ROUNDS;

__global__ void hand_over(const int* in, int* out) {
  __shared__ int buffer[32];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  for (int round = 0; round < ROUNDS && warp < 2; ++round) {
    if (warp == 0) {
      buffer[lane] = in[32 * round + lane];
      asm volatile("bar.sync 1, 64;" ::: "memory");
#ifndef FAULT
      asm volatile("bar.sync 2, 64;" ::: "memory");
#endif
    } else {
      asm volatile("bar.sync 1, 64;" ::: "memory");
      out[32 * round + lane] = buffer[31 - lane];
#ifndef FAULT
      asm volatile("bar.arrive 2, 64;" ::: "memory");
#endif
    }
  }
  __syncthreads();
}

__global__ void in_groups(const int* in, int* out) {
  __shared__ __align__(16) int staged[N];
#pragma nv_diag_suppress static_var_with_dynamic_init
  __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
  auto block = cg::this_thread_block();
  const int t = threadIdx.x;
  if (t == 0) init(&barrier, N);
  block.sync();
  cuda::memcpy_async(block, staged, in, cuda::aligned_size_t<16>(sizeof staged), barrier);
  barrier.arrive_and_wait();
  int value = staged[N - 1 - t];
  auto eight = cg::tiled_partition<8>(block);
  barrier.arrive_and_wait();
  staged[t] = value;
  eight.sync();
  value = staged[t ^ 7] + cg::reduce(cg::tiled_partition<64>(block), value, cg::plus<int>());
  if (t % 3 == 0) value += cg::coalesced_threads().size();
  if (t % 2)
    asm volatile("shfl.sync.bfly.b32 %0, %0, 1, 31, -1; add.s32 %0, %0, 5;" : "+r"(value));
  else
    asm volatile("shfl.sync.bfly.b32 %0, %0, 1, 31, -1;" : "+r"(value));
  out[t] = value;
}

int main() {
  auto in = random_whole<int>(N, -99, 99, 25), reversed = in, values = in, want = in;
  for (int t = 0; t < N; ++t) {
    reversed[t] = in[t ^ 31];
    values[t] = in[N - 1 - (t ^ 7)];
    for (int other = t / 64 * 64; other < t / 64 * 64 + 64; ++other) values[t] += in[N - 1 - other];
    for (int other = t / 32 * 32; other < t / 32 * 32 + 32; ++other) values[t] += t % 3 == 0 && other % 3 == 0;
  }
  for (int t = 0; t < N; ++t) want[t] = values[t ^ 1] + t % 2 * 5;
  int *d_in = to_device(in), *d_out = device_alloc<int>(N);
  hand_over<<<1, 96>>>(d_in, d_out);
  const int bad = differs("handed over", to_host(d_out, N), reversed);
  in_groups<<<1, N>>>(d_in, d_out);
  return bad | differs("groups", to_host(d_out, N), want);
}
