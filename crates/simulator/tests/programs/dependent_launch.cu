// Kernels that start early, alone and in a graph inside a graph. FAULT: a race, reading before the wait for the last kernel.
#include "check.h"

constexpr int COUNT = 256;

__global__ void scale(const float* weights, const float* in, float* out) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  const float weight = weights[i];
#if __CUDA_ARCH__ >= 900 && !defined(FAULT)
  cudaGridDependencySynchronize();
#endif
  const float value = in[COUNT - 1 - i];
#if __CUDA_ARCH__ >= 900
  cudaTriggerProgrammaticLaunchCompletion();
#endif
  out[i] = weight * value;
}

int main() {
  const std::vector<float> weights = random_whole<float>(COUNT, 1, 3, 1);
  std::vector<float> want = random_whole<float>(COUNT, -9, 9, 2);
  float *on_device = to_device(weights), *even = to_device(want), *odd = device_alloc<float>(COUNT);
  cudaFuncAttributes built;
  CUDA_CHECK(cudaFuncGetAttributes(&built, scale));
  cudaLaunchAttribute early = {cudaLaunchAttributeProgrammaticStreamSerialization};
  early.val.programmaticStreamSerializationAllowed = built.ptxVersion >= 90;
  cudaLaunchConfig_t launch = {COUNT / 64, 64, 0, nullptr, &early, 1};
  CUDA_CHECK(cudaStreamCreate(&launch.stream));
  const auto twice = [&] {
    CUDA_CHECK(cudaLaunchKernelEx(&launch, scale, on_device, even, odd));
    CUDA_CHECK(cudaLaunchKernelEx(&launch, scale, on_device, odd, even));
  };
  twice();

  cudaGraph_t inner, outer;
  cudaGraphNode_t first, second;
  cudaGraphExec_t executable;
  CUDA_CHECK(cudaStreamBeginCapture(launch.stream, cudaStreamCaptureModeGlobal));
  twice();
  CUDA_CHECK(cudaStreamEndCapture(launch.stream, &inner));
  CUDA_CHECK(cudaGraphCreate(&outer, 0));
  CUDA_CHECK(cudaGraphAddChildGraphNode(&second, outer, nullptr, 0, inner));
  CUDA_CHECK(cudaGraphAddChildGraphNode(&first, outer, nullptr, 0, inner));
#if CUDART_VERSION >= 13000
  CUDA_CHECK(cudaGraphAddDependencies(outer, &first, &second, nullptr, 1));
#else
  CUDA_CHECK(cudaGraphAddDependencies(outer, &first, &second, 1));
#endif
  CUDA_CHECK(cudaGraphInstantiate(&executable, outer, 0));
  for (int round = 0; round < 2; round++) CUDA_CHECK(cudaGraphLaunch(executable, launch.stream));

  for (int step = 0; step < 10; step++) {
    const std::vector<float> last = want;
    for (int i = 0; i < COUNT; i++) want[i] = weights[i] * last[COUNT - 1 - i];
  }
  return differs("ten steps", to_host(even, COUNT), want);
}
