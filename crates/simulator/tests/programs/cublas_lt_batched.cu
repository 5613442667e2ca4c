// FAULT: race. The graph's side branch is not joined before the product that reads its result.
// Covers cublasGemmStridedBatchedEx on halves, cublasLtMatmul with a bias and ReLU, and a captured graph that forks.
#include <cublasLt.h>
#include <cublas_v2.h>
#include <cuda_fp16.h>

#include "check.h"

#define BLAS_CHECK(call) CUDA_CHECK(cudaError_t(call))
constexpr int M = 24, N = 16, K = 40, BATCH = 3;

__global__ void narrow(const float* in, __half* out) { out[blockIdx.x * K + threadIdx.x] = in[blockIdx.x * K + threadIdx.x]; }

int main() {
  // Column-major: each of A's M columns and B's N columns has K elements, and C = Aᵀ B.
  auto a = random_whole<float>(BATCH * M * K, -4, 4, 26), b = random_whole<float>(N * K, -4, 4, 27);
  auto bias = random_whole<float>(M, -20, 20, 28);
  std::vector<float> products(BATCH * M * N), activated(M * N);
  for (int i = 0; i < BATCH * M * N; ++i)
    for (int k = 0; k < K; ++k) products[i] += 2 * a[(i / (M * N) * M + i % M) * K + k] * b[i / M % N * K + k];
  for (int i = 0; i < M * N; ++i) activated[i] = std::fmax(products[i] + bias[i % M], 0.f);
  float *d_a = to_device(a), *d_b = to_device(b), *d_bias = to_device(bias);
  float *d_c = device_alloc<float>(BATCH * M * N), *d_d = device_alloc<float>(M * N);
  __half *a16 = device_alloc<__half>(a.size()), *b16 = device_alloc<__half>(b.size());
  const float two = 2, zero = 0;

  cublasHandle_t blas;
  cudaStream_t first, side;
  cudaEvent_t forked, joined;
  cudaGraph_t graph;
  cudaGraphExec_t step;
  BLAS_CHECK(cublasCreate(&blas));
  CUDA_CHECK(cudaStreamCreate(&first));
  CUDA_CHECK(cudaStreamCreate(&side));
  CUDA_CHECK(cudaEventCreate(&forked));
  CUDA_CHECK(cudaEventCreate(&joined));
  BLAS_CHECK(cublasSetStream(blas, first));
  CUDA_CHECK(cudaStreamBeginCapture(first, cudaStreamCaptureModeRelaxed));
  CUDA_CHECK(cudaEventRecord(forked, first));
  CUDA_CHECK(cudaStreamWaitEvent(side, forked));
  narrow<<<BATCH * M, K, 0, first>>>(d_a, a16);
  narrow<<<N, K, 0, side>>>(d_b, b16);
  CUDA_CHECK(cudaEventRecord(joined, side));
#ifndef FAULT
  CUDA_CHECK(cudaStreamWaitEvent(first, joined));
#endif
  BLAS_CHECK(cublasGemmStridedBatchedEx(blas, CUBLAS_OP_T, CUBLAS_OP_N, M, N, K, &two, a16, CUDA_R_16F, K, M * K, b16, CUDA_R_16F, K,
                                        0, &zero, d_c, CUDA_R_32F, M, M * N, BATCH, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
  CUDA_CHECK(cudaStreamWaitEvent(first, joined));
  CUDA_CHECK(cudaStreamEndCapture(first, &graph));
  CUDA_CHECK(cudaGraphInstantiate(&step, graph, 0));
  for (int replay = 0; replay < 2; ++replay) CUDA_CHECK(cudaGraphLaunch(step, first));

  cublasLtHandle_t lt;
  cublasLtMatmulDesc_t product;
  cublasLtMatrixLayout_t left, right, result;
  cublasLtMatmulPreference_t preference;
  cublasLtMatmulHeuristicResult_t best;
  const cublasOperation_t transposed = CUBLAS_OP_T;
  const cublasLtEpilogue_t epilogue = CUBLASLT_EPILOGUE_RELU_BIAS;
  int found = 0;
  BLAS_CHECK(cublasLtCreate(&lt));
  BLAS_CHECK(cublasLtMatmulDescCreate(&product, CUBLAS_COMPUTE_32F, CUDA_R_32F));
  BLAS_CHECK(cublasLtMatmulDescSetAttribute(product, CUBLASLT_MATMUL_DESC_TRANSA, &transposed, sizeof transposed));
  BLAS_CHECK(cublasLtMatmulDescSetAttribute(product, CUBLASLT_MATMUL_DESC_EPILOGUE, &epilogue, sizeof epilogue));
  BLAS_CHECK(cublasLtMatmulDescSetAttribute(product, CUBLASLT_MATMUL_DESC_BIAS_POINTER, &d_bias, sizeof d_bias));
  BLAS_CHECK(cublasLtMatrixLayoutCreate(&left, CUDA_R_32F, K, M, K));
  BLAS_CHECK(cublasLtMatrixLayoutCreate(&right, CUDA_R_32F, K, N, K));
  BLAS_CHECK(cublasLtMatrixLayoutCreate(&result, CUDA_R_32F, M, N, M));
  BLAS_CHECK(cublasLtMatmulPreferenceCreate(&preference));
  BLAS_CHECK(cublasLtMatmulAlgoGetHeuristic(lt, product, left, right, result, result, preference, 1, &best, &found));
  if (found != 1) return 2;
  BLAS_CHECK(cublasLtMatmul(lt, product, &two, d_a, left, d_b, right, &zero, d_d, result, d_d, result, &best.algo, nullptr, 0, side));
  return differs("batched", to_host(d_c, products.size()), products) | differs("activated", to_host(d_d, M * N), activated);
}
