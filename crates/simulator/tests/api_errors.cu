// Misuses the runtime, and prints each error. It should print the same on a GPU and under `lab exec`.
#include <cassert>
#include <cstdio>

#define SHOW(...) (printf("%s: ", #__VA_ARGS__), puts(cudaGetErrorName((__VA_ARGS__))), cudaGetLastError())

__device__ int variable[4];
__global__ void __launch_bounds__(128) bounded(int* p) { assert(p); }
__global__ void empty() {}

int main() {
  int host[8] = {}, *device, *pinned;
  float time;
  cudaStream_t stream, other;
  cudaEvent_t untimed, unrecorded;
  cudaGraph_t graph;
  cudaMalloc(&device, 16), cudaMallocHost(&pinned, 16), cudaStreamCreate(&stream), cudaStreamCreate(&other);
  cudaEventCreateWithFlags(&untimed, cudaEventDisableTiming), cudaEventCreate(&unrecorded), cudaEventRecord(untimed);
  SHOW(empty<<<0, 1>>>(), cudaGetLastError());
  SHOW(empty<<<1, 1025>>>(), cudaGetLastError());
  SHOW(empty<<<dim3(1, 65536), 1>>>(), cudaGetLastError());
  SHOW(empty<<<1, dim3(1, 1, 65)>>>(), cudaGetLastError());
  SHOW(bounded<<<1, 129>>>(device), cudaGetLastError());
  SHOW(empty<<<1, 1, 49153>>>(), cudaGetLastError());
  SHOW(cudaFuncSetAttribute(empty, cudaFuncAttributeMaxDynamicSharedMemorySize, 227 * 1024 + 1));
  SHOW(cudaFuncSetAttribute(empty, cudaFuncAttributeMaxDynamicSharedMemorySize, 227 * 1024));
  SHOW(empty<<<1, 1, 227 * 1024>>>(), cudaGetLastError());
  SHOW(cudaLaunchCooperativeKernel((void*)empty, 100000, 32, nullptr));
  SHOW(cudaSetDevice(64));
  SHOW(cudaMalloc((void**)host, 1ull << 50));
  SHOW(cudaMemcpy(device, host, 20, cudaMemcpyHostToDevice));
  SHOW(cudaMemcpy(nullptr, host, 4, cudaMemcpyHostToDevice));
  SHOW(cudaMemcpy(nullptr, nullptr, 0, cudaMemcpyHostToDevice));
  SHOW(cudaMemcpy(host, device, 4, cudaMemcpyHostToDevice));
  SHOW(cudaMemcpy(device, host, 4, cudaMemcpyDeviceToHost));
  SHOW(cudaMemcpy2D(device, 4, host, 8, 8, 2, cudaMemcpyHostToDevice));
  SHOW(cudaMemset(device, 0, 20));
  SHOW(cudaMemcpyToSymbol(variable, host, 20));
  SHOW(cudaMemcpyToSymbol(host, host, 4));
  SHOW(cudaFree(device + 1));
  SHOW(cudaFree(pinned));
  SHOW(cudaFreeHost(device));
  SHOW(cudaEventElapsedTime(&time, untimed, untimed));
  SHOW(cudaEventElapsedTime(&time, unrecorded, unrecorded));
  SHOW(cudaEventQuery(unrecorded));
  SHOW(cudaStreamEndCapture(stream, &graph));
  const auto begin = [&] { cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal); };
  SHOW(begin(), cudaStreamSynchronize(stream));
  SHOW(cudaStreamEndCapture(stream, &graph));
  SHOW(begin(), cudaMalloc((void**)host, 4));
  SHOW(cudaStreamEndCapture(stream, &graph));
  SHOW(begin(), cudaMemcpy(device, host, 4, cudaMemcpyHostToDevice));
  SHOW(cudaStreamEndCapture(stream, &graph));
  SHOW(begin(), cudaStreamWaitEvent(stream, untimed));
  SHOW(cudaStreamEndCapture(stream, &graph));
  SHOW(begin(), cudaEventRecord(untimed, stream), cudaStreamWaitEvent(other, untimed), empty<<<1, 1, 0, other>>>(), cudaGetLastError());
  SHOW(cudaStreamEndCapture(stream, &graph));
  SHOW(bounded<<<1, 1>>>(nullptr), cudaDeviceSynchronize());
  SHOW(cudaMalloc((void**)host, 4));
}
