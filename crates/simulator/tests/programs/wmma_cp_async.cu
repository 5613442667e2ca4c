// FAULT: race. The wait leaves one group too many in flight, so a tile is read before its copy has landed.
// Covers wmma in three shapes and types, double-buffered cp.async, dynamic shared memory, and spare rows that are never
// written and whose results are dropped.
#include <cuda_bf16.h>
#include <cuda_pipeline.h>
#include <mma.h>

#include "check.h"

using namespace nvcuda;
constexpr int ROWS = 5, N = 64, K = 96;

// One warp for each TN columns. A is row-major with only ROWS rows, and B is column-major.
template <class T, class Sum, int TM, int TN>
__global__ void gemm(const T* A, const T* B, Sum* C) {
  extern __shared__ __align__(128) char memory[];
  auto tiles = (T(*)[TM][16])memory;
  auto sums = (Sum(*)[N])(memory + 2 * sizeof(*tiles));
  constexpr int PIECES = sizeof(T);
  auto fetch = [&](int step) {
    const int row = threadIdx.x / PIECES, column = threadIdx.x % PIECES * 16 / PIECES;
    if (row < ROWS && step < K / 16) __pipeline_memcpy_async(&tiles[step % 2][row][column], &A[row * K + step * 16 + column], 16);
    __pipeline_commit();
  };
  wmma::fragment<wmma::matrix_a, TM, TN, 16, T, wmma::row_major> a;
  wmma::fragment<wmma::matrix_b, TM, TN, 16, T, wmma::col_major> b;
  wmma::fragment<wmma::accumulator, TM, TN, 16, Sum> c;
  wmma::fill_fragment(c, 0);
  const int column = threadIdx.x / 32 * TN;
  fetch(0);
  for (int step = 0; step < K / 16; ++step) {
    fetch(step + 1);
#ifdef FAULT
    __pipeline_wait_prior(2);
#else
    __pipeline_wait_prior(1);
#endif
    __syncthreads();
    wmma::load_matrix_sync(a, &tiles[step % 2][0][0], 16);
    wmma::load_matrix_sync(b, &B[column * K + step * 16], K);
    wmma::mma_sync(c, a, b, c);
    __syncthreads();
  }
  for (int i = 0; i < c.num_elements; ++i) c.x[i] *= 2;
  wmma::store_matrix_sync(&sums[0][column], c, N, wmma::mem_row_major);
  __syncthreads();
  for (int i = threadIdx.x; i < ROWS * N; i += blockDim.x) C[i] = sums[i / N][i % N];
}

template <class T, class Sum, int TM, int TN>
int check(const char* name) {
  auto a = random_whole<float>(ROWS * K, -4, 4, 22), b = random_whole<float>(N * K, -4, 4, 23);
  std::vector<Sum> want(ROWS * N, 0);
  for (int i = 0; i < ROWS * N; ++i)
    for (int k = 0; k < K; ++k) want[i] += 2 * a[i / N * K + k] * b[i % N * K + k];
  Sum* d_c = device_alloc<Sum>(ROWS * N);
  const size_t shared = TM * (32 * sizeof(T) + N * sizeof(Sum));
  gemm<T, Sum, TM, TN><<<1, N / TN * 32, shared>>>(to_device<T>({a.begin(), a.end()}), to_device<T>({b.begin(), b.end()}), d_c);
  return differs(name, to_host(d_c, ROWS * N), want);
}

int main() {
  return check<__half, float, 16, 16>("f16") | check<__half, float, 8, 32>("f16, wide") |
         check<__nv_bfloat16, float, 32, 8>("bf16, tall") | check<signed char, int, 16, 16>("s8");
}
