// FAULT: race. The host reads managed memory without waiting for the kernel that writes it.
// Covers managed and pinned memory, two halves of a buffer in flight by turns, a host function, and a flag for the host.
#include "check.h"

__global__ void twice(const int* in, int* out) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  out[i] = 2 * in[i];
}

__global__ void raise_flag(volatile int* flag) {
  __threadfence_system();
  *flag = 1;
}

int main() {
  const int n = 2560, half = n / 2;
  auto in = random_whole<int>(n, -99, 99, 30), want = in;
  for (int& value : want) value *= 2;
  int *pinned, *managed, *flag, *device = device_alloc<int>(n);
  cudaStream_t stream;
  CUDA_CHECK(cudaStreamCreate(&stream));
  CUDA_CHECK(cudaMallocHost(&pinned, n * sizeof(int)));
  CUDA_CHECK(cudaMallocHost(&flag, sizeof(int)));
  CUDA_CHECK(cudaMallocManaged(&managed, n * sizeof(int)));
  for (int start : {0, half}) {
    std::copy(&in[start], &in[start] + half, pinned + start);
    CUDA_CHECK(cudaMemcpyAsync(device + start, pinned + start, half * sizeof(int), cudaMemcpyHostToDevice, stream));
  }
  twice<<<n / 128, 128, 0, stream>>>(device, managed);
#ifndef FAULT
  CUDA_CHECK(cudaStreamSynchronize(stream));
#endif
  const int bad = differs<int>("managed", {managed, managed + n}, want);
  CUDA_CHECK(cudaMemcpyAsync(pinned, device, n * sizeof(int), cudaMemcpyDeviceToHost, stream));
  CUDA_CHECK(cudaLaunchHostFunc(stream, [](void* first) { ++*(int*)first; }, pinned));
  CUDA_CHECK(cudaMemcpyAsync(device, pinned, n * sizeof(int), cudaMemcpyHostToDevice, stream));
  twice<<<n / 128, 128, 0, stream>>>(device, pinned);
  *flag = 0;
  raise_flag<<<1, 1, 0, stream>>>(flag);
  while (*(volatile int*)flag == 0) {}
  want[0] += 2;
  return bad | differs<int>("pinned", {pinned, pinned + n}, want);
}
