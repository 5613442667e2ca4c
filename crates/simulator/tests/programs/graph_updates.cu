// FAULT: overrun. The graph's store is pointed one row too far, so the last step writes past the cache.
// A decode loop of quantised blocks and dp4a, whose captured graph is searched and changed between its launches.
#include <cuda_fp16.h>

#include <cstring>

#include "check.h"

constexpr int ROWS = 24, WIDTH = 512, STEPS = 4;

// 18 bytes, so its words are read in halves.
struct Block {
  half scale;
  uint8_t nibbles[16];
};

__constant__ int8_t levels[16];

__global__ void multiply(const Block* __restrict__ weights, const int* __restrict__ x, float* y) {
  const int row = blockIdx.x * blockDim.y + threadIdx.y;
  float sum = 0;
  for (int i = threadIdx.x; i < WIDTH / 8; i += warpSize) {
    const Block& block = weights[row * (WIDTH / 32) + i / 4];
    const uint16_t* halves = (const uint16_t*)block.nibbles + i % 4 * 2;
    const uint32_t word = halves[0] | halves[1] << 16, high = word >> 4;
    const char4 low =
        make_char4(levels[word & 15], levels[word >> 8 & 15], levels[word >> 16 & 15], levels[word >> 24 & 15]);
    const int centred = __vsubss4(high & 0x0f0f0f0f, 0x08080808);
    const int dot = __dp4a(*(const int*)&low, x[2 * i], __dp4a(centred, x[2 * i + 1], 0));
    sum += __half2float(block.scale) * dot;
  }
  for (int mask = 16; mask > 0; mask /= 2) sum += __shfl_xor_sync(~0u, sum, mask, 32);
  if (threadIdx.x == 0) y[row] += sum;
}

__global__ void remember(const float* y, float* slot) { slot[threadIdx.x] = y[threadIdx.x]; }

void count_step(void* steps) { ++*(int*)steps; }

int main() {
  auto bytes = random_whole<uint8_t>(ROWS * WIDTH / 2, 0, 255, 5);
  auto x = random_whole<int8_t>(STEPS * WIDTH, -9, 9, 6), table = random_whole<int8_t>(16, -99, 99, 7);
  std::vector<Block> weights(ROWS * WIDTH / 32);
  for (size_t i = 0; i < weights.size(); ++i)
    weights[i].scale = float(1 + i % 3), memcpy(weights[i].nibbles, &bytes[16 * i], 16);
  std::vector<float> want(STEPS * ROWS);
  for (int i = 0; i < STEPS * ROWS; ++i)
    for (int j = 0; j < WIDTH / 2; ++j) {
      const int at = i % ROWS * WIDTH / 2 + j;
      const int8_t* pair = &x[i / ROWS * WIDTH + j / 4 * 8 + j % 4];
      want[i] += (1 + at / 16 % 3) * (table[bytes[at] & 15] * pair[0] + (bytes[at] / 16 - 8) * pair[4]);
    }
  Block* d_weights = to_device(weights);
  int8_t *all_x = to_device(x), *d_x = device_alloc<int8_t>(WIDTH);
  float *y = device_alloc<float>(ROWS), *cache = device_alloc<float>(want.size());
  CUDA_CHECK(cudaMemcpyToSymbol(levels, table.data(), 16));

  cudaStream_t stream;
  cudaGraph_t graph;
  cudaGraphExec_t step;
  cudaGraphNode_t counter, nodes[8], store = nullptr, copy = nullptr;
  int steps = 0;
  CUDA_CHECK(cudaStreamCreate(&stream));
  CUDA_CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
  CUDA_CHECK(cudaMemcpyAsync(d_x, all_x, WIDTH, cudaMemcpyDeviceToDevice, stream));
  CUDA_CHECK(cudaMemsetAsync(y, 0, ROWS * sizeof(float), stream));
  multiply<<<ROWS / 4, dim3(32, 4), 0, stream>>>(d_weights, (int*)d_x, y);
  // A node of our own, in the middle of the capture.
  cudaStreamCaptureStatus status;
  const cudaGraphNode_t* tails;
  size_t count, edges, roots;
  cudaGraphNodeParams counting = {};
  counting.type = cudaGraphNodeTypeHost, counting.host = {count_step, &steps};
  CUDA_CHECK(cudaStreamGetCaptureInfo(stream, &status, nullptr, &graph, &tails, nullptr, &count));
  CUDA_CHECK(cudaGraphAddNode(&counter, graph, tails, nullptr, count, &counting));
  CUDA_CHECK(cudaStreamUpdateCaptureDependencies(stream, &counter, nullptr, 1, cudaStreamSetCaptureDependencies));
  remember<<<1, ROWS, 0, stream>>>(y, cache);
  CUDA_CHECK(cudaStreamEndCapture(stream, &graph));
  cudaGraphInstantiateParams how = {};
  CUDA_CHECK(cudaGraphInstantiateWithParams(&step, graph, &how));

  cudaKernelNodeParams launch;
  cudaMemcpy3DParms copying;
  CUDA_CHECK(cudaGraphGetEdges(graph, nullptr, nullptr, nullptr, &edges));
  CUDA_CHECK(cudaGraphGetRootNodes(graph, &copy, &(roots = 1)));
  CUDA_CHECK(cudaGraphMemcpyNodeGetParams(copy, &copying));
  CUDA_CHECK(cudaGraphGetNodes(graph, nodes, &(count = 8)));
  for (size_t i = 0; i < count && !store; ++i) {
    cudaGraphNodeType type;
    CUDA_CHECK(cudaGraphNodeGetType(nodes[i], &type));
    if (type != cudaGraphNodeTypeKernel) continue;
    CUDA_CHECK(cudaGraphKernelNodeGetParams(nodes[i], &launch));
    if (launch.func == (void*)remember) store = nodes[i];
  }
  const bool same_arguments = *(float**)launch.kernelParams[0] == y && launch.blockDim.x == ROWS;
  for (int i = 0; i < STEPS; ++i) {
#ifdef FAULT
    float* slot = cache + (i + i / (STEPS - 1)) * ROWS;
#else
    float* slot = cache + i * ROWS;
#endif
    launch.kernelParams[1] = &slot;
    copying.srcPtr.ptr = all_x + i * WIDTH;
    if (i % 2) {
      CUDA_CHECK(cudaGraphExecKernelNodeSetParams(step, store, &launch));
      CUDA_CHECK(cudaGraphExecMemcpyNodeSetParams(step, copy, &copying));
    } else {
      cudaGraphExecUpdateResultInfo result;
      CUDA_CHECK(cudaGraphKernelNodeSetParams(store, &launch));
      CUDA_CHECK(cudaGraphMemcpyNodeSetParams(copy, &copying));
      CUDA_CHECK(cudaGraphExecUpdate(step, graph, &result));
    }
    CUDA_CHECK(cudaGraphLaunch(step, stream));
  }
  // With its store switched off, a launch on the first input leaves the cache alone.
  CUDA_CHECK(cudaGraphExecMemcpyNodeSetParams1D(step, copy, d_x, all_x, WIDTH, cudaMemcpyDeviceToDevice));
  CUDA_CHECK(cudaGraphNodeSetEnabled(step, store, 0));
  CUDA_CHECK(cudaGraphLaunch(step, stream));
  const auto got = to_host(cache, want.size());
  return differs("cache", got, want) |
         differs<int>("graph", {int(count), int(edges), int(roots), steps, same_arguments}, {5, 4, 1, STEPS + 1, 1});
}
