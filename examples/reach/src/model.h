#pragma once

#include <vector>

// Each gives silu(gain * x).
std::vector<float> forward(std::vector<float> x, float gain);
std::vector<float> forward_fused(std::vector<float> x, float gain);

bool is_finite(const std::vector<float>& x);
void dump_tensor(const std::vector<float>& x);
