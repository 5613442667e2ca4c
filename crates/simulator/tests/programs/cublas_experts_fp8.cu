// FAULT: overrun. The last expert is given one row more than the output has.
// Experts of different loads in one grouped product, then an fp8 product with a scale for each row and column.
#include <cublasLt.h>
#include <cublas_v2.h>
#include <cuda_fp8.h>

#include "check.h"

#define BLAS_CHECK(call) CUDA_CHECK((call) == CUBLAS_STATUS_SUCCESS ? cudaSuccess : cudaErrorUnknown)

constexpr int OUTPUTS = 16, DEPTH = 32, TOKENS = 16, EXPERTS = 3;

template <class T>
void set(cublasLtMatmulDesc_t product, cublasLtMatmulDescAttributes_t attribute, T value) {
  BLAS_CHECK(cublasLtMatmulDescSetAttribute(product, attribute, &value, sizeof value));
}

int main() {
  auto w = random_whole<float>(EXPERTS * OUTPUTS * DEPTH, -2, 2, 12);
  auto x = random_whole<float>(TOKENS * DEPTH, -2, 2, 13);
  auto w_scales = random_whole<float>(OUTPUTS, 1, 4, 14), x_scales = random_whole<float>(TOKENS, 5, 9, 15);
  auto dot = [&](int expert, int i) {
    float sum = 0;
    for (int k = 0; k < DEPTH; ++k) sum += w[(expert * OUTPUTS + i % OUTPUTS) * DEPTH + k] * x[i / OUTPUTS * DEPTH + k];
    return sum;
  };
  // Two experts of three tokens, and one of ten, whose result is doubled.
  std::vector<float> routed(TOKENS * OUTPUTS), scaled(routed.size()), largest(1);
  for (int i = 0; i < TOKENS * OUTPUTS; ++i) {
    const int expert = std::min(i / OUTPUTS / 3, 2);
    routed[i] = dot(expert, i) * (1 + expert / 2);
    scaled[i] = dot(0, i) * w_scales[i % OUTPUTS] * x_scales[i / OUTPUTS];
    largest[0] = std::fmax(largest[0], std::fabs(scaled[i]));
  }
  x.resize(x.size() + DEPTH);
  float *d_w = to_device(w), *d_x = to_device(x), *y = device_alloc<float>(routed.size());
  std::vector<void*> a, b, c;
  for (int e = 0; e < EXPERTS; ++e)
    a.push_back(d_w + e * OUTPUTS * DEPTH), b.push_back(d_x + 3 * e * DEPTH), c.push_back(y + 3 * e * OUTPUTS);
#ifdef FAULT
  const int loads[] = {3, 11};
#else
  const int loads[] = {3, 10};
#endif
  const int outputs[] = {OUTPUTS, OUTPUTS}, depths[] = {DEPTH, DEPTH}, sizes[] = {2, 1};
  const cublasOperation_t turned[] = {CUBLAS_OP_T, CUBLAS_OP_T}, plain[] = {CUBLAS_OP_N, CUBLAS_OP_N};
  const float alphas[] = {1, 2}, betas[] = {0, 0};
  cublasHandle_t blas;
  BLAS_CHECK(cublasCreate(&blas));
  BLAS_CHECK(cublasGemmGroupedBatchedEx(blas, turned, plain, outputs, loads, depths, alphas, to_device(a), CUDA_R_32F,
                                        depths, to_device(b), CUDA_R_32F, depths, betas, to_device(c), CUDA_R_32F,
                                        outputs, 2, sizes, CUBLAS_COMPUTE_32F));
  const int failed = differs("routed", to_host(y, routed.size()), routed);

  cublasLtMatmulDescOpaque_t product;
  cublasLtMatrixLayoutOpaque_t narrow, wide;
  float* d_largest = device_alloc<float>(1);
  BLAS_CHECK(cublasLtMatmulDescInit(&product, CUBLAS_COMPUTE_32F, CUDA_R_32F));
  BLAS_CHECK(cublasLtMatrixLayoutInit(&narrow, CUDA_R_8F_E4M3, DEPTH, 16, DEPTH));
  BLAS_CHECK(cublasLtMatrixLayoutInit(&wide, CUDA_R_32F, OUTPUTS, TOKENS, OUTPUTS));
  set(&product, CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
  set(&product, CUBLASLT_MATMUL_DESC_A_SCALE_MODE, CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F);
  set(&product, CUBLASLT_MATMUL_DESC_B_SCALE_MODE, CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F);
  set(&product, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, to_device(w_scales));
  set(&product, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, to_device(x_scales));
  set(&product, CUBLASLT_MATMUL_DESC_AMAX_D_POINTER, d_largest);
  auto fp8 = [](const std::vector<float>& v) { return to_device(std::vector<__nv_fp8_e4m3>(v.begin(), v.end())); };
  BLAS_CHECK(cublasLtMatmul((cublasLtHandle_t)blas, &product, alphas, fp8(w), &narrow, fp8(x), &narrow, betas, y, &wide,
                            y, &wide, nullptr, nullptr, 0, nullptr));
  return failed | differs("scaled", to_host(y, scaled.size()), scaled) |
         differs("largest", to_host(d_largest, 1), largest);
}
