// FAULT: unwritten read. The second stage reads a maximum for every warp that a block could have.
// Covers a ragged softmax in bf16 over several kernels, whose padding is computed from unwritten memory and then dropped.
#include <cuda_bf16.h>

#include "check.h"

constexpr int ROWS = 3, COLUMNS = 150, PADDED = 160;

__global__ void scale(const __nv_bfloat162* in, __nv_bfloat162* out) {
  const int i = blockIdx.x * PADDED / 2 + threadIdx.x;
  out[i] = __hmul2(in[i], __float2bfloat162_rn(0.25f));
}

__global__ void softmax(const __nv_bfloat16* in, float* out) {
  __shared__ float maxima[32], total;
  const int t = threadIdx.x;
  const float loaded = in[blockIdx.x * PADDED + t], x = t < COLUMNS ? loaded : -INFINITY;
  float top = x;
  for (int step = 16; step > 0; step /= 2) top = fmaxf(top, __shfl_xor_sync(~0u, top, step));
  if (t % 32 == 0) maxima[t / 32] = top;
  if (t == 0) total = 0;
  __syncthreads();
#ifdef FAULT
  top = maxima[t % 32];
#else
  top = t % 32 < PADDED / 32 ? maxima[t % 32] : -INFINITY;
#endif
  for (int step = 16; step > 0; step /= 2) top = fmaxf(top, __shfl_xor_sync(~0u, top, step));
  const float weight = __expf(x - top);
  atomicAdd(&total, weight);
  __syncthreads();
  if (t < COLUMNS) out[blockIdx.x * COLUMNS + t] = weight / total;
}

int main() {
  auto in = random_whole<float>(ROWS * COLUMNS, -20, 20, 29), want = in;
  for (int row = 0; row < ROWS; ++row) {
    double total = 0;
    for (int i = 0; i < COLUMNS; ++i) total += std::exp(in[row * COLUMNS + i] / 4);
    for (int i = 0; i < COLUMNS; ++i) want[row * COLUMNS + i] = std::exp(in[row * COLUMNS + i] / 4) / total;
  }
  std::vector<__nv_bfloat16> narrow(in.begin(), in.end());
  auto *padded = device_alloc<__nv_bfloat162>(ROWS * PADDED / 2), *scaled = device_alloc<__nv_bfloat162>(ROWS * PADDED / 2);
  CUDA_CHECK(cudaMemcpy2D(padded, 2 * PADDED, narrow.data(), 2 * COLUMNS, 2 * COLUMNS, ROWS, cudaMemcpyHostToDevice));
  float* out = device_alloc<float>(ROWS * COLUMNS);
  scale<<<ROWS, PADDED / 2>>>(padded, scaled);
  softmax<<<ROWS, PADDED>>>((__nv_bfloat16*)scaled, out);
  return differs("softmax", to_host(out, ROWS * COLUMNS), want, 1e-6);
}
