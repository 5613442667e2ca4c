// FAULT: race. The fence between a block's partial sum and its ticket is missing.
// Covers idioms that look like races and are none: a reduction by the last block, a compare-and-swap loop that starts
// with a plain load, a lock, a volatile warp reduction, and clamped rows that store one value twice.
#include "check.h"

constexpr int BLOCKS = 37, THREADS = 96, N = BLOCKS * THREADS, BINS = 16;

struct Results {
  int total, locked_total, lock, histogram[BINS];
  unsigned tickets;
  float largest;
};

__device__ void atomic_max(float* address, float value) {
  int old = *(int*)address, assumed;
  do {
    assumed = old;
    old = atomicCAS((int*)address, assumed, __float_as_int(fmaxf(value, __int_as_float(assumed))));
  } while (old != assumed);
}

__global__ void summarize(const int* in, int* partial, Results* results, int* doubled) {
  __shared__ int bins[BINS], sums[THREADS];
  __shared__ bool is_last;
  const int t = threadIdx.x, i = blockIdx.x * THREADS + t, row = min(i, N - 200);
  doubled[row] = 2 * in[row];
  if (t < BINS) bins[t] = 0;
  sums[t] = in[i];
  __syncthreads();
  atomicAdd(&bins[in[i] % BINS], 1);
  if (t < 32) {
    volatile int* shared = sums;
    shared[t] += shared[t + 32] + shared[t + 64];
    for (int step = 16; step > 0; step /= 2) {
      __syncwarp();
      if (t < step) shared[t] += shared[t + step];
    }
  }
  __syncthreads();
  if (t < BINS) atomicAdd(&results->histogram[t], bins[t]);
  atomic_max(&results->largest, in[i]);
  __syncthreads();
  if (t == 0) {
    partial[blockIdx.x] = sums[0];
#ifndef FAULT
    __threadfence();
#endif
    is_last = atomicInc(&results->tickets, BLOCKS) == BLOCKS - 1;
  }
  __syncthreads();
  if (is_last && t < BLOCKS) atomicAdd(&results->total, partial[t]);
  if (is_last && t == 40) results->tickets = 0;
}

__global__ void add_under_lock(const int* in, Results* results) {
  while (atomicCAS(&results->lock, 0, 1) != 0) {}
  __threadfence();
  results->locked_total += in[blockIdx.x * blockDim.x + threadIdx.x];
  __threadfence();
  atomicExch(&results->lock, 0);
}

int main() {
  auto in = random_whole<int>(N, 0, 9999, 24);
  std::vector<int> histogram(BINS), doubled(N - 199);
  int total = 0, first_total = 0, largest = 0;
  for (int i = 0; i < N; ++i) total += in[i], histogram[in[i] % BINS]++, largest = std::max(largest, in[i]);
  for (int i = 0; i < 3 * 64; ++i) first_total += in[i];
  for (int i = 0; i < N - 199; ++i) doubled[i] = 2 * in[i];
  int *d_in = to_device(in), *d_doubled = device_alloc<int>(N);
  Results* d_results = to_device(std::vector<Results>(1));
  summarize<<<BLOCKS, THREADS>>>(d_in, device_alloc<int>(BLOCKS), d_results, d_doubled);
  add_under_lock<<<3, 64>>>(d_in, d_results);
  const Results got = to_host(d_results, 1)[0];
  return differs<int>("totals", {got.total, got.locked_total, int(got.largest)}, {total, first_total, largest}) |
         differs<int>("histogram", {got.histogram, got.histogram + BINS}, histogram) |
         differs("doubled", to_host(d_doubled, N - 199), doubled);
}
