// Causal attention with an online softmax, on mma and two stages of cp.async. FAULT: a race, refilling a stage still in use.
#include <cuda_fp16.h>
#include <cuda_pipeline.h>

#include "check.h"

constexpr int DIM = 32, TILE = 16, WARPS = 2, HEADS = 2, LENGTH = 75;

__device__ uint32_t pack(float low, float high) {
  const half2 pair = __floats2half2_rn(low, high);
  return reinterpret_cast<const uint32_t&>(pair);
}

__device__ void mma(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

template <bool TRANSPOSED>
__device__ void load_tile(uint32_t (&r)[4], const half (*tile)[DIM + 8], int column) {
  const uint32_t at = __cvta_generic_to_shared(&tile[threadIdx.x % 16][column + threadIdx.x / 16 * 8]);
  if (TRANSPOSED) asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];" : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(at));
  else asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];" : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(at));
}

// Rows past the end become zeros.
__device__ void fetch(half (*tile)[DIM + 8], const half* rows, int first) {
  const int thread = threadIdx.y * 32 + threadIdx.x, row = thread / 4, column = thread % 4 * 8;
  const half* from = rows + min(first + row, LENGTH - 1) * DIM + column;
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(uint32_t(__cvta_generic_to_shared(&tile[row][column]))), "l"(from), "r"(first + row < LENGTH ? 16 : 0));
}

__global__ void attend(const half* q, const half* k, const half* v, float* out) {
  __shared__ __align__(16) half queries[WARPS][TILE][DIM + 8], keys[2][TILE][DIM + 8], values[2][TILE][DIM + 8];
  const int head = blockIdx.y * LENGTH * DIM, start = blockIdx.x * WARPS * TILE, lane = threadIdx.x;
  const int row = start + threadIdx.y * TILE + lane / 4, tiles = (min(start + WARPS * TILE, LENGTH) + TILE - 1) / TILE;
  for (int warp = 0; warp < WARPS; warp++) fetch(queries[warp], q + head, start + warp * TILE);
  fetch(keys[0], k + head, 0), fetch(values[0], v + head, 0), __pipeline_commit();
  float sums[DIM / 8][4] = {}, top[2] = {-INFINITY, -INFINITY}, total[2] = {};
  for (int tile = 0; tile < tiles; tile++) {
    if (tile + 1 < tiles) fetch(keys[~tile & 1], k + head, (tile + 1) * TILE), fetch(values[~tile & 1], v + head, (tile + 1) * TILE);
    __pipeline_commit(), __pipeline_wait_prior(1), __syncthreads();
    float scores[2][4] = {};
    uint32_t a[4], b[4];
    for (int column = 0; column < DIM; column += 16) {
      load_tile<false>(a, queries[threadIdx.y], column), load_tile<false>(b, keys[tile & 1], column);
      mma(scores[0], a, b[0], b[2]), mma(scores[1], a, b[1], b[3]);
    }
    for (int r = 0; r < 2; r++) {
      float most = top[r];
      for (int i = 0; i < 4; i++) {
        float& score = scores[i / 2][2 * r + i % 2];
        score = tile * TILE + i / 2 * 8 + lane % 4 * 2 + i % 2 <= row + 8 * r ? score * rsqrtf(DIM) : -INFINITY;
        most = fmaxf(most, score);
      }
      for (int step = 1; step < 4; step *= 2) most = fmaxf(most, __shfl_xor_sync(~0u, most, step));
      const float shrink = __expf(top[r] - most);
      top[r] = most, total[r] *= shrink;
      for (int i = 0; i < 4; i++) total[r] += scores[i / 2][2 * r + i % 2] = __expf(scores[i / 2][2 * r + i % 2] - most);
      for (auto& sum : sums) sum[2 * r] *= shrink, sum[2 * r + 1] *= shrink;
    }
    for (int i = 0; i < 4; i++) a[i] = pack(scores[i / 2][i % 2 * 2], scores[i / 2][i % 2 * 2 + 1]);
    for (int column = 0; column < DIM; column += 16) {
      load_tile<true>(b, values[tile & 1], column);
      mma(sums[column / 8], a, b[0], b[1]), mma(sums[column / 8 + 1], a, b[2], b[3]);
    }
#ifndef FAULT
    __syncthreads();
#endif
  }
  for (int r = 0; r < 2; r++) {
    for (int step = 1; step < 4; step *= 2) total[r] += __shfl_xor_sync(~0u, total[r], step);
    for (int i = 0; i < DIM / 4 && row + 8 * r < LENGTH; i++)
      out[head + (row + 8 * r) * DIM + i / 2 * 8 + lane % 4 * 2 + i % 2] = sums[i / 2][2 * r + i % 2] / total[r];
  }
}

int main() {
  const int count = HEADS * LENGTH * DIM;
  const auto q = random_whole<half>(count, -2, 2, 1), k = random_whole<half>(count, -1, 1, 2), v = random_whole<half>(count, -1, 1, 3);
  std::vector<float> want(count);
  for (int row = 0; row < HEADS * LENGTH; row++) {
    double total = 0;
    for (int key = row / LENGTH * LENGTH; key <= row; key++) {
      double score = 0;
      for (int i = 0; i < DIM; i++) score += float(q[row * DIM + i]) * float(k[key * DIM + i]);
      total += score = exp(score / sqrt(DIM));
      for (int i = 0; i < DIM; i++) want[row * DIM + i] += score * float(v[key * DIM + i]);
    }
    for (int i = 0; i < DIM; i++) want[row * DIM + i] /= total;
  }
  float* out = device_alloc<float>(count);
  attend<<<dim3((LENGTH + WARPS * TILE - 1) / (WARPS * TILE), HEADS), dim3(32, WARPS)>>>(to_device(q), to_device(k), to_device(v), out);
  return differs("attention", to_host(out, count), want, 1e-3);
}
