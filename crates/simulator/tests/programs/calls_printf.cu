// FAULT: overrun. A thread's local array is indexed far past its end.
// Covers recursion, virtual calls, function pointers, structs by value, a jump table, libm, managed memory and printf.
#include "check.h"

struct Shape {
  __device__ virtual int area(int side) const { return side * side; }
};
struct Triangle : Shape {
  __device__ int area(int side) const override { return side * side / 2; }
};
struct Pair {
  double wide;
  char narrow;
};

__host__ __device__ __noinline__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
__device__ __noinline__ Pair halve(Pair pair) { return {pair.wide / 2, char(pair.narrow + __shfl_xor_sync(~0u, 1, 1))}; }
__device__ int twice(int x) { return 2 * x; }
__device__ int negated(int x) { return -x; }
__device__ int (*operations[])(int) = {twice, negated};
__managed__ int base = 3;

__host__ __device__ double function(int which, double x) {
  switch (which % 12) {
    case 0: return sinf(x * 1e4);
    case 1: return cos(x * 1e9);
    case 2: return expf(x / 16);
    case 3: return log(x + 1);
    case 4: return powf(x, 1.5f);
    case 5: return erff(x / 32);
    case 6: return tanhf(x / 32);
    case 7: return fmod(x * 1e5, 7.25);
    case 8: return atan2(x, 3.0);
    case 9: return cbrtf(x);
    case 10: return double((long long)x * 123456789012345 / 977);
    default: return roundf(x / 2);
  }
}

__global__ void compute(int* whole, double* real, int size) {
  const int i = threadIdx.x;
  Shape square;
  Triangle triangle;
  const Shape* shape = i % size ? &square : &triangle;
  int table[8];
  for (int k = 0; k < size; ++k) table[k] = k * i;
#ifdef FAULT
  table[size * 20 + i] = i;
#endif
  const Pair pair = halve({2.0 * i, 4});
  whole[i] = base + fibonacci(i % 11) + shape->area(i) + operations[i % 2](i) + table[i % size] + int(pair.wide) + pair.narrow;
  real[i] = function(i, i);
  if (i == 5) printf("thread %d: %5.2f %s %#llx %c %%\n", i, 1.5, "text", 1ull << 40, 'z');
}

int main() {
  const int n = 64, size = 7;
  int* whole;
  CUDA_CHECK(cudaMallocManaged(&whole, n * sizeof(int)));
  double* real = device_alloc<double>(n);
  base += 1;
  compute<<<1, n>>>(whole, real, size);
  std::vector<int> want_whole(n);
  std::vector<double> want_real(n);
  for (int i = 0; i < n; ++i) {
    want_whole[i] = 4 + fibonacci(i % 11) + i * i / (i % size ? 1 : 2) + (i % 2 ? -i : 2 * i) + i % size * i + i + 5;
    want_real[i] = function(i, i);
  }
  const int bad = differs("real", to_host(real, n), want_real, 1e-6);
  return bad | differs<int>("whole", {whole, whole + n}, want_whole);
}
