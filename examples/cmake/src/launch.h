// Buffers and launches: CUDA under nvcc, and as a plain loop under any other compiler.
#pragma once

#include <cstdlib>
#include <stdexcept>
#include <string>
#include <vector>

constexpr int BLOCK = 128;

#ifdef __CUDACC__

inline void check(cudaError_t status) {
    if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

inline std::string first_device() {
    cudaDeviceProp properties;
    return cudaGetDeviceProperties(&properties, 0) == cudaSuccess ? properties.name : "";
}

class Buffer {
public:
    explicit Buffer(const std::vector<float>& values) : size_(values.size()) {
        check(cudaMalloc(&data_, size_ * sizeof(float)));
        check(cudaMemcpy(data_, values.data(), size_ * sizeof(float), cudaMemcpyHostToDevice));
    }
    Buffer(const Buffer&) = delete;
    ~Buffer() { cudaFree(data_); }

    float* data() { return data_; }

    std::vector<float> read() const {
        std::vector<float> values(size_);
        check(cudaMemcpy(values.data(), data_, size_ * sizeof(float), cudaMemcpyDeviceToHost));
        return values;
    }

private:
    float* data_ = nullptr;
    size_t size_;
};

template <typename Kernel, typename... Arguments>
void launch(Kernel kernel, int threads, Arguments... arguments) {
    kernel<<<(threads + BLOCK - 1) / BLOCK, BLOCK>>>(arguments...);
    check(cudaGetLastError());
    check(cudaDeviceSynchronize());
}

#else

#define __global__
#define __trap std::abort

struct Index {
    int x;
};
inline Index blockIdx, threadIdx, blockDim{BLOCK};

inline std::string first_device() { return "the host"; }

struct Buffer {
    std::vector<float> values;
    float* data() { return values.data(); }
    std::vector<float> read() const { return values; }
    explicit Buffer(const std::vector<float>& values) : values(values) {}
};

template <typename Kernel, typename... Arguments>
void launch(Kernel kernel, int threads, Arguments... arguments) {
    for (blockIdx.x = 0; blockIdx.x * BLOCK < threads; blockIdx.x++) {
        for (threadIdx.x = 0; threadIdx.x < BLOCK; threadIdx.x++) kernel(arguments...);
    }
}

#endif
