#include "model.h"

#include <cmath>
#include <cstdio>

#include "launch.h"

__global__ void scale(float* x, float gain, int n) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) x[i] *= gain;
}

__global__ void activate(float* x, float, int n) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) x[i] /= 1 + expf(-x[i]);
}

__global__ void scale_and_activate(float* x, float gain, int n) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) x[i] = gain * x[i] / (1 + expf(-gain * x[i]));
}

std::vector<float> forward(std::vector<float> x, float gain) {
    launch(scale, x, gain);
    launch(activate, x, gain);
    return x;
}

std::vector<float> forward_fused(std::vector<float> x, float gain) {
    launch(scale_and_activate, x, gain);
    return x;
}

bool is_finite(const std::vector<float>& x) {
    for (float value : x) {
        if (!std::isfinite(value)) return false;
    }
    return true;
}

void dump_tensor(const std::vector<float>& x) {
    for (float value : x) std::printf("%g\n", value);
}
