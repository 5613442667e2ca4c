// FAULT: race. The main stream refills the input, which it has read itself, while the side stream may still read it.
// Two streams on one input. The side's graph waits for an event from outside, and allocates its own result.
#include "check.h"

constexpr int N = 256;

__global__ void add(const int* a, const int* b, int* out) { out[threadIdx.x] = a[threadIdx.x] + b[threadIdx.x]; }

int main() {
  int *input = device_alloc<int>(N), *total = to_device(std::vector<int>(N)), *doubled, *kept = device_alloc<int>(N);
  cudaStream_t first, side;
  cudaEvent_t filled, used;
  cudaGraph_t graph;
  cudaGraphExec_t branch;
  for (cudaStream_t* stream : {&first, &side}) CUDA_CHECK(cudaStreamCreateWithFlags(stream, cudaStreamNonBlocking));
  for (cudaEvent_t* event : {&filled, &used}) CUDA_CHECK(cudaEventCreate(event));
  CUDA_CHECK(cudaEventRecord(filled, first));
  CUDA_CHECK(cudaStreamBeginCapture(side, cudaStreamCaptureModeGlobal));
  CUDA_CHECK(cudaStreamWaitEvent(side, filled, cudaEventWaitExternal));
  CUDA_CHECK(cudaMallocAsync(&doubled, N * sizeof(int), side));
  add<<<1, N, 0, side>>>(input, input, doubled);
  CUDA_CHECK(cudaStreamEndCapture(side, &graph));
  CUDA_CHECK(cudaGraphInstantiate(&branch, graph, 0));

  for (int step = 1; step <= 2; ++step) {
    CUDA_CHECK(cudaMemset3DAsync(make_cudaPitchedPtr(input, 64, 64, 4), step, make_cudaExtent(64, 4, 4), first));
    CUDA_CHECK(cudaEventRecord(filled, first));
    CUDA_CHECK(cudaGraphLaunch(branch, side));
    void* halves[] = {kept, kept + N / 2};
    const void* sources[] = {doubled, doubled + N / 2};
    size_t bytes[] = {N * 2, N * 2}, from_first = 0;
    cudaMemcpyAttributes in_order = {cudaMemcpySrcAccessOrderStream};
    CUDA_CHECK(cudaMemcpyBatchAsync(halves, sources, bytes, 2, &in_order, &from_first, 1, side));
    CUDA_CHECK(cudaFreeAsync(doubled, side));
    CUDA_CHECK(cudaEventRecord(used, side));
    add<<<1, N, 0, first>>>(input, total, total);
#ifndef FAULT
    CUDA_CHECK(cudaStreamWaitEvent(first, used));
#endif
  }
  return differs("total", to_host(total, N), std::vector<int>(N, 0x03030303)) |
         differs("doubled", to_host(kept, N), std::vector<int>(N, 0x04040404));
}
