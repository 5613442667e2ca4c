// An expert block of EXL3 layers with the mcg codebook. The layers run on the host, and the activation is the kernel.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

struct Layer {
    std::vector<uint32_t> trellis;
    int words_per_tile;
    std::vector<float> suh, svh;
    std::vector<float> bias;  // empty for none
};

struct Expert {
    Layer gate, up, down;
};

struct Block {
    std::vector<Expert> experts;
    std::optional<Expert> shared;
    float limit;
};

// x and the result are (rows, hidden); ids and weights are (rows, top-k).
std::vector<float> forward(const Block& block, const std::vector<float>& x, const std::vector<int32_t>& ids,
                           const std::vector<float>& weights);
