#include "expert.h"

#include <cmath>

#include "launch.h"

__global__ void gated_activation(const float* gate, const float* up, float* out, int n) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    const float v = gate[i] / (1 + expf(-gate[i])) * up[i];
    out[i] = v;
}

std::string device_name() { return first_device(); }

std::vector<float> intermediate(const std::vector<float>& gate, const std::vector<float>& up) {
    const int n = static_cast<int>(gate.size());
    Buffer g(gate), u(up), out{std::vector<float>(n)};
    launch(gated_activation, n, g.data(), u.data(), out.data(), n);
    return out.read();
}
