// Runs a kernel over a vector: as CUDA under nvcc, and as a plain loop under any other compiler.
#pragma once

#include <cstdlib>
#include <vector>

constexpr int BLOCK = 32;

#ifdef __CUDACC__

template <typename Kernel>
void launch(Kernel kernel, std::vector<float>& values, float gain) {
    const int n = static_cast<int>(values.size());
    float* on_device = nullptr;
    cudaMalloc(&on_device, n * sizeof(float));
    cudaMemcpy(on_device, values.data(), n * sizeof(float), cudaMemcpyHostToDevice);
    kernel<<<(n + BLOCK - 1) / BLOCK, BLOCK>>>(on_device, gain, n);
    cudaMemcpy(values.data(), on_device, n * sizeof(float), cudaMemcpyDeviceToHost);
    cudaFree(on_device);
    if (cudaGetLastError() != cudaSuccess) std::abort();
}

#else

#define __global__

struct Index {
    int x, y;
};
inline Index blockIdx, threadIdx, blockDim{BLOCK, 1};

template <typename Kernel>
void launch(Kernel kernel, std::vector<float>& values, float gain) {
    const int n = static_cast<int>(values.size());
    for (blockIdx.x = 0; blockIdx.x * BLOCK < n; blockIdx.x++) {
        for (threadIdx.x = 0; threadIdx.x < BLOCK; threadIdx.x++) kernel(values.data(), gain, n);
    }
}

#endif
