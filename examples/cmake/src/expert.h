#pragma once

#include <string>
#include <vector>

// What runs the kernel; empty if it was built for a GPU and there is none.
std::string device_name();

// An expert's intermediate: silu(gate) * up.
std::vector<float> intermediate(const std::vector<float>& gate, const std::vector<float>& up);
