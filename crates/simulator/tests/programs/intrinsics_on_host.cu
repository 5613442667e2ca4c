// FAULT: wrong number. The device narrows to fp8 without saturation, and the host with it.
// Covers the toolkit's 16-, 8-, 6- and 4-bit types, by holding each device instruction against the toolkit's own host code.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp4.h>
#include <cuda_fp6.h>
#include <cuda_fp8.h>

#include <cstring>

#include "check.h"

constexpr int N = 1 << 14, RESULTS = 96;

struct Results {
  double* next;
  // Every NaN is alike, and the zeros differ.
  __host__ __device__ void operator()(float x) { *next++ = x != x ? 1e300 : isinf(x) ? x > 0 ? 1e200 : -1e200 : x == 0 ? copysign(1e-100, double(x)) : x; }
  __host__ __device__ void operator()(__half2_raw x) { (*this)(__low2float(__half2(x))), (*this)(__high2float(__half2(x))); }
};

template <class T>
__host__ __device__ void arithmetic(T a, T b, Results& keep) {
  for (T x : {__hadd(a, b), __hsub(a, b), __hmul(a, b), __hmax(a, b), __hmin(a, b), __hmax_nan(a, b), __hneg(a), __habs(a)}) keep(float(x));
  for (bool x : {__hlt(a, b), __hgeu(a, b), __heq(a, b), __hne(a, b)}) keep(x);
}

__host__ __device__ void evaluate(float a, float b, double* results) {
  Results keep{results};
  for (__half x : {__float2half_rn(a), __float2half_rz(a), __float2half_rd(a), __float2half_ru(a), __double2half(double(a) * b)}) keep(float(x));
  for (__nv_bfloat16 x : {__float2bfloat16_rn(a), __float2bfloat16_rz(a), __float2bfloat16_rd(a), __float2bfloat16_ru(a)}) keep(float(x));
  const __half half = a;
  const __nv_bfloat16 brain = a;
  const int whole = __half2int_rz(half) * 37u;
  for (__half x : {__int2half_rn(whole), __int2half_rz(whole), __int2half_rd(whole), __uint2half_ru(whole)}) keep(float(x));
  for (float x : {float(whole), float(__half2short_rz(half)), float(__half2uchar_rz(half)), float(__bfloat162uint_rz(brain))}) keep(x);
  arithmetic<__half>(a, b, keep);
  arithmetic<__nv_bfloat16>(a, b, keep);
#if defined(FAULT) && defined(__CUDA_ARCH__)
  const __nv_saturation_t saturation = __NV_NOSAT;
#else
  const __nv_saturation_t saturation = __NV_SATFINITE;
#endif
  for (auto format : {__NV_E4M3, __NV_E5M2}) {
    keep(__nv_cvt_fp8x2_to_halfraw2(__nv_cvt_float2_to_fp8x2({a, b}, saturation, format), format));
    keep(__nv_cvt_fp8x2_to_halfraw2(__nv_cvt_halfraw2_to_fp8x2(__floats2half2_rn(a, b), __NV_SATFINITE, format), format));
  }
  for (auto format : {__NV_E2M3, __NV_E3M2}) keep(__nv_cvt_fp6x2_to_halfraw2(__nv_cvt_float2_to_fp6x2({a, b}, format, cudaRoundNearest), format));
  keep(__nv_cvt_fp4x2_to_halfraw2(__nv_cvt_float2_to_fp4x2({a, b}, __NV_E2M1, cudaRoundNearest), __NV_E2M1));
  for (auto mode : {cudaRoundZero, cudaRoundPosInf})
    for (auto limit : {__NV_NOSAT, __NV_SATFINITE}) keep(float(__nv_bfloat16(__nv_cvt_e8m0_to_bf16raw(__nv_cvt_float_to_e8m0(a, limit, mode)))));
}

__global__ void on_device(const float* in, double* results) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  evaluate(in[i], in[i * 7919 % N], results + i * RESULTS);
}

int main() {
  // Every sign, exponent and top of a mantissa, with a tail that is empty, least, a tie or full.
  std::vector<float> in(N);
  for (uint32_t i = 0; i < N; ++i) {
    const uint32_t tails[] = {0, 1, 1 << 12, 1 << 15, (1 << 19) - 1}, bits = i / 2 << 19 | (i % 2 ? tails[i / 2 % 5] : 0);
    memcpy(&in[i], &bits, 4);
  }
  std::vector<double> want(N * RESULTS);
  double* results = to_device(want);
  for (int i = 0; i < N; ++i) evaluate(in[i], in[i * 7919 % N], &want[i * RESULTS]);
  on_device<<<N / 128, 128>>>(to_device(in), results);
  const auto got = to_host(results, want.size());
  const auto wrong = std::mismatch(got.begin(), got.end(), want.begin()).first - got.begin();
  if (wrong == N * RESULTS) return puts("ok"), 0;
  printf("FAIL result %d of %a and %a: got %g, want %g\n", int(wrong % RESULTS), in[wrong / RESULTS], in[wrong / RESULTS * 7919 % N], got[wrong], want[wrong]);
  return 1;
}
