// Each thread keeps its best values in a local array, from registered host memory. FAULT: the last entry is read unwritten.
#include <algorithm>

#include "check.h"

constexpr int ROWS = 40, WIDTH = 50, MOST = 16;

__global__ void top_k(const int* scores, int* out, int k) {
  const int row = blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= ROWS) return;
  int best[MOST];
#ifdef FAULT
  for (int i = 0; i < k - 1; i++) best[i] = -1;
#else
  for (int i = 0; i < k; i++) best[i] = -1;
#endif
  for (int column = 0; column < WIDTH; column++) {
    int score = scores[row * WIDTH + column];
    for (int i = 0; i < k; i++) {
      const int kept = best[i];
      best[i] = max(kept, score), score = min(kept, score);
    }
  }
  for (int i = 0; i < k; i++) out[row * k + i] = best[i];
}

int main() {
  const int k = 5;
  std::vector<int> scores = random_whole<int>(ROWS * WIDTH, 1, 1000, 1), got(ROWS * k), want;
  int *mapped_scores, *mapped_got, *out = device_alloc<int>(ROWS * k);
  CUDA_CHECK(cudaHostRegister(scores.data(), scores.size() * sizeof(int), cudaHostRegisterMapped));
  CUDA_CHECK(cudaHostGetDevicePointer(&mapped_scores, scores.data(), 0));
  top_k<<<2, 32>>>(mapped_scores, out, k);
  const std::vector<int> copied = to_host(out, ROWS * k);
  CUDA_CHECK(cudaHostUnregister(scores.data()));

  CUDA_CHECK(cudaHostRegister(got.data(), got.size() * sizeof(int), cudaHostRegisterMapped));
  CUDA_CHECK(cudaHostGetDevicePointer(&mapped_got, got.data(), 0));
  top_k<<<2, 32>>>(to_device(scores), mapped_got, k);
  CUDA_CHECK(cudaDeviceSynchronize());
  CUDA_CHECK(cudaHostUnregister(got.data()));

  for (auto row = scores.begin(); row != scores.end(); row += WIDTH) {
    std::sort(row, row + WIDTH, std::greater<int>());
    want.insert(want.end(), row, row + k);
  }
  return differs("read from the host", copied, want) | differs("written to the host", got, want);
}
