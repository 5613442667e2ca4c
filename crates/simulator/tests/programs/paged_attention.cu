// FAULT: unwritten read. The merge takes every partition, also those past a short sequence's end.
// Decode attention over a paged bf16 cache, in partitions that a second kernel merges.
#include <cuda_bf16.h>

#include <cfloat>

#include "check.h"

constexpr int DIM = 64, PAGE = 16, PARTITION = 64, PARTITIONS = 3, HEADS = 2, SEQUENCES = 3, WARPS = 4;
constexpr int PAGES = PARTITIONS * PARTITION / PAGE;

struct Partials {
  float top[PARTITIONS], sum[PARTITIONS];
  __nv_bfloat162 out[PARTITIONS][DIM / 2];
};

template <class Op>
__device__ float over_block(float value, float neutral, float* scratch, Op op) {
  for (int mask = 16; mask > 0; mask /= 2) value = op(value, __shfl_xor_sync(~0u, value, mask));
  if (threadIdx.x % 32 == 0) scratch[threadIdx.x / 32] = value;
  __syncthreads();
  value = threadIdx.x % 32 < WARPS ? scratch[threadIdx.x % 32] : neutral;
  for (int mask = WARPS / 2; mask > 0; mask /= 2) value = op(value, __shfl_xor_sync(~0u, value, mask));
  return __shfl_sync(~0u, value, 0);
}

__global__ void attend(const uint4* __restrict__ queries, const uint4* __restrict__ cache, const int* table,
                       const int* lengths, Partials* partials) {
  extern __shared__ float scores[];
  __shared__ float scratch[2][WARPS];
  const int row = blockIdx.y * HEADS + blockIdx.x, first = blockIdx.z * PARTITION;
  const int count = min(lengths[blockIdx.y] - first, PARTITION), part = threadIdx.x % 8;
  if (count <= 0) return;
  auto key = [&](int t) { return cache + (table[blockIdx.y * PAGES + (first + t) / PAGE] * PAGE + t % PAGE) * 8; };
  const uint4 q = __ldg(queries + row * 8 + part);
  float top = -FLT_MAX, sum = 0;
  // The last page is read whole, and what lies past the end is masked.
  for (int t = threadIdx.x / 8; t < (count + PAGE - 1) / PAGE * PAGE; t += WARPS * 4) {
    const uint4 k = __ldg(key(t) + part);
    float dot = 0;
    for (int i = 0; i < 4; ++i) {
      const float2 product = __bfloat1622float2(__hmul2(((__nv_bfloat162*)&q)[i], ((__nv_bfloat162*)&k)[i]));
      dot += product.x + product.y;
    }
    for (int mask = 4; mask > 0; mask /= 2) dot += __shfl_xor_sync(~0u, dot, mask);
    if (part == 0) scores[t] = t < count ? dot / 8 : 0;
    top = t < count ? fmaxf(top, dot / 8) : top;
  }
  top = over_block(top, -FLT_MAX, scratch[0], [](float a, float b) { return fmaxf(a, b); });
  for (int t = threadIdx.x; t < count; t += blockDim.x) sum += scores[t] = __expf(scores[t] - top);
  sum = over_block(sum, 0, scratch[1], [](float a, float b) { return a + b; });
  if (threadIdx.x >= DIM / 2) return;
  float2 out = {0, 0};
  for (int t = 0; t < count; ++t) {
    const float2 v = __bfloat1622float2(((const __nv_bfloat162*)key(t))[threadIdx.x]);
    out.x += scores[t] * v.x, out.y += scores[t] * v.y;
  }
  partials[row].out[blockIdx.z][threadIdx.x] = __floats2bfloat162_rn(__fdividef(out.x, sum), __fdividef(out.y, sum));
  partials[row].top[blockIdx.z] = top, partials[row].sum[blockIdx.z] = sum;
}

__global__ void merge(const Partials* partials, const int* lengths, float* out) {
  const Partials& own = partials[blockIdx.x];
#ifdef FAULT
  const int used = PARTITIONS;
#else
  const int used = (lengths[blockIdx.x / HEADS] + PARTITION - 1) / PARTITION;
#endif
  float total = 0, value = 0;
  for (int p = 0; p < used; ++p) {
    const float weight = own.sum[p] * expf(own.top[p] - own.top[0]);
    total += weight, value += weight * __bfloat162float(((const __nv_bfloat16*)own.out[p])[threadIdx.x]);
  }
  out[blockIdx.x * DIM + threadIdx.x] = value / total;
}

int main() {
  const std::vector<int> lengths = {150, 7, 64};
  const int rows = SEQUENCES * HEADS;
  auto q = random_whole<float>(rows * DIM, -1, 1, 1), k = random_whole<float>(SEQUENCES * PAGES * PAGE * DIM, -2, 2, 2);
  std::vector<__nv_bfloat16> q16(q.begin(), q.end()), k16(k.begin(), k.end());
  std::vector<int> table(SEQUENCES * PAGES);
  auto* cache = device_alloc<__nv_bfloat16>(k.size());
  for (int i = 0; i < SEQUENCES * PAGES; ++i) {
    table[i] = i * 5 % (SEQUENCES * PAGES);
    const int filled = std::min(lengths[i / PAGES] - i % PAGES * PAGE, PAGE);
    if (filled > 0)
      CUDA_CHECK(cudaMemcpy(cache + table[i] * PAGE * DIM, &k16[i * PAGE * DIM], filled * DIM * 2, cudaMemcpyDefault));
  }
  std::vector<float> want(rows * DIM);
  for (int row = 0; row < rows; ++row) {
    double total = 0;
    for (int t = 0; t < lengths[row / HEADS]; ++t) {
      const float* key = &k[(row / HEADS * PAGES * PAGE + t) * DIM];
      double dot = 0;
      for (int d = 0; d < DIM; ++d) dot += q[row * DIM + d] * key[d];
      total += exp(dot / 8);
      for (int d = 0; d < DIM; ++d) want[row * DIM + d] += exp(dot / 8) * key[d];
    }
    for (int d = 0; d < DIM; ++d) want[row * DIM + d] /= total;
  }
  auto* partials = device_alloc<Partials>(rows);
  int* d_lengths = to_device(lengths);
  float* out = device_alloc<float>(want.size());
  attend<<<dim3(HEADS, SEQUENCES, PARTITIONS), WARPS * 32, PARTITION * sizeof(float)>>>(
      (uint4*)to_device(q16), (uint4*)cache, to_device(table), d_lengths, partials);
  merge<<<rows, DIM>>>(partials, d_lengths, out);
  return differs("attention", to_host(out, want.size()), want, 1e-2);
}
