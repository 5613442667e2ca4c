// FAULT: race. A row is read before the pipeline has been waited for.
// RMS norm into fp8 with one scale for the tensor, on libcu++'s pipeline, barrier and atomics, and cooperative groups.
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include <cuda_fp8.h>

#include <cuda/atomic>
#include <cuda/barrier>
#include <cuda/pipeline>

#include "check.h"

namespace cg = cooperative_groups;
constexpr int ROWS = 22, WIDTH = 512, THREADS = 128, BLOCKS = 4;
#pragma nv_diag_suppress static_var_with_dynamic_init

__global__ void normalize(const float* in, const float* weights, float* out, float* largest) {
  __shared__ alignas(16) float rows[2][WIDTH], gains[WIDTH];
  __shared__ cuda::pipeline_shared_state<cuda::thread_scope_block, 2> state;
  auto block = cg::this_thread_block();
  auto all = cg::tiled_partition<THREADS>(block);
  auto pipeline = cuda::make_pipeline(block, &state);
  const cuda::aligned_size_t<16> row_bytes(sizeof gains);
  cg::memcpy_async(block, gains, weights, row_bytes);
  cg::wait(block);
  float top = 0;
  for (int row = blockIdx.x, fetched = row; row < ROWS; row += BLOCKS) {
    for (; fetched < min(row + 2 * BLOCKS, ROWS); fetched += BLOCKS) {
      pipeline.producer_acquire();
      cuda::memcpy_async(block, rows[fetched / BLOCKS % 2], in + fetched * WIDTH, row_bytes, pipeline);
      pipeline.producer_commit();
    }
#ifndef FAULT
    pipeline.consumer_wait();
#endif
    float values[4], squares = 0;
    for (int i = 0; i < 4; ++i)
      values[i] = rows[row / BLOCKS % 2][i * THREADS + threadIdx.x], squares += values[i] * values[i];
#ifdef FAULT
    pipeline.consumer_wait();
#endif
    pipeline.consumer_release();
    const float scale = rsqrtf(cg::reduce(all, squares, cg::plus<float>()) / WIDTH);
    for (int i = 0, at = threadIdx.x; i < 4; ++i, at += THREADS)
      top = fmaxf(top, fabsf(out[row * WIDTH + at] = values[i] * scale * gains[at]));
  }
  cuda::atomic_ref<float, cuda::thread_scope_device> shared_top(*largest);
  cg::reduce_update_async(cg::tiled_partition<32>(block), shared_top, top, cg::greater<float>());
}

// Also lists the values that are negative, in any order.
__global__ void quantize(const float* in, const float* largest, __nv_fp8x4_e4m3* out, int* negatives, int* count) {
  __shared__ alignas(16) float4 row[THREADS];
  __shared__ cuda::barrier<cuda::thread_scope_block> landed;
  auto block = cg::this_thread_block();
  if (threadIdx.x == 0) init(&landed, THREADS);
  block.sync();
  const float4* source = (const float4*)in + blockIdx.x * THREADS;
  cuda::memcpy_async(block, row, source, cuda::aligned_size_t<16>(sizeof row), landed);
  landed.arrive_and_wait();
  const int own = THREADS - 1 - threadIdx.x;
  const float4 v = row[own];
  const float scale = 448 / *largest;
  out[blockIdx.x * THREADS + own] = __nv_fp8x4_e4m3(make_float4(v.x * scale, v.y * scale, v.z * scale, v.w * scale));
  if (v.x < 0) {
    auto active = cg::coalesced_threads();
    const int start = cg::invoke_one_broadcast(active, [&] { return atomicAdd(count, active.size()); });
    negatives[start + cg::exclusive_scan(active, 1)] = blockIdx.x * THREADS + own;
  }
}

int main() {
  auto in = random_whole<float>(ROWS * WIDTH, -50, 50, 8), weights = random_whole<float>(WIDTH, 1, 4, 9);
  std::vector<float> want(in.size()), got(in.size());
  long negatives = 0, listed = 0;
  for (int row = 0; row < ROWS; ++row) {
    double squares = 0;
    for (int i = 0; i < WIDTH; ++i) squares += in[row * WIDTH + i] * in[row * WIDTH + i];
    for (int i = 0; i < WIDTH; ++i) want[row * WIDTH + i] = in[row * WIDTH + i] / sqrt(squares / WIDTH) * weights[i];
  }
  for (int i = 0; i < ROWS * THREADS; ++i) negatives += in[4 * i] < 0 ? i : 0;
  float *normed = device_alloc<float>(in.size()), *largest = to_device<float>({0});
  auto* narrow = device_alloc<__nv_fp8_e4m3>(in.size());
  int *list = device_alloc<int>(ROWS * THREADS), *count = to_device<int>({0});
  normalize<<<BLOCKS, THREADS>>>(to_device(in), to_device(weights), normed, largest);
  quantize<<<ROWS, THREADS>>>(normed, largest, (__nv_fp8x4_e4m3*)narrow, list, count);
  const float scale = to_host(largest, 1)[0] / 448;
  const auto bytes = to_host(narrow, in.size());
  for (size_t i = 0; i < in.size(); ++i) got[i] = float(bytes[i]) * scale;
  for (int index : to_host(list, to_host(count, 1)[0])) listed += index;
  return differs("fp8", got, want, 0.0625) | differs<long>("negatives", {listed}, {negatives});
}
