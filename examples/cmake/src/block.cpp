#include "block.h"

#include <algorithm>
#include <cmath>

#include "expert.h"

using Floats = std::vector<float>;

// The value of every 16-bit window: the sum of two fp16 numbers, rounded to fp16.
static Floats make_codebook() {
    const auto half = [](uint32_t bits) {
        return std::ldexp((bits & 0x8000 ? -1.0f : 1.0f) * (1024 + (bits & 1023)), int(bits >> 10 & 31) - 25);
    };
    Floats values;
    for (uint32_t window = 0; window < 1 << 16; window++) {
        const uint32_t halves = (window * 0xCBAC1FEDu & 0x8FFF8FFF) ^ 0x3B603B60;
        int exponent;
        const float fraction = std::frexp(half(halves) + half(halves >> 16), &exponent);
        values.push_back(std::ldexp(std::nearbyint(fraction * 2048), exponent - 11));
    }
    return values;
}

// The inner matrix, as (inputs, outputs).
static Floats decode(const Layer& layer) {
    static const Floats codebook = make_codebook();
    const size_t outputs = layer.svh.size(), words = layer.words_per_tile;
    Floats matrix(layer.suh.size() * outputs);
    for (size_t tile = 0; tile < matrix.size() / 256; tile++) {
        const uint32_t* ring = &layer.trellis[tile * words];
        float* corner = &matrix[tile / (outputs / 16) * 16 * outputs + tile % (outputs / 16) * 16];
        for (size_t t = 0; t < 256; t++) {
            const size_t start = ((t + 1) * words / 8 + 32 * words - 16) % (32 * words), lane = t / 8, j = t % 8;
            const uint64_t pair = uint64_t{ring[start / 32]} << 32 | ring[(start / 32 + 1) % words];
            const size_t row = 2 * (lane % 4) + j % 2 + 8 * (j / 2 % 2), column = lane / 4 + 8 * (j / 4);
            corner[row * outputs + column] = codebook[pair >> (48 - start % 32) & 0xFFFF];
        }
    }
    return matrix;
}

// Of each run of 128.
static void hadamard(Floats& values) {
    for (size_t distance = 1; distance < 128; distance *= 2) {
        for (size_t i = 0; i < values.size(); i++) {
            if (i & distance) continue;
            const float a = values[i], b = values[i + distance];
            values[i] = a + b;
            values[i + distance] = a - b;
        }
    }
    for (float& value : values) value /= std::sqrt(128.0f);
}

static Floats linear(const Layer& layer, Floats x) {
    const size_t inputs = layer.suh.size(), outputs = layer.svh.size();
    for (size_t i = 0; i < x.size(); i++) x[i] *= layer.suh[i % inputs];
    hadamard(x);
    const Floats matrix = decode(layer);
    Floats y(x.size() / inputs * outputs);
    for (size_t i = 0; i < x.size(); i++) {
        const float* weights = &matrix[i % inputs * outputs];
        float* sums = &y[i / inputs * outputs];
        for (size_t j = 0; j < outputs; j++) sums[j] += x[i] * weights[j];
    }
    hadamard(y);
    for (size_t i = 0; i < y.size(); i++)
        y[i] = y[i] * layer.svh[i % outputs] + (layer.bias.empty() ? 0 : layer.bias[i % outputs]);
    return y;
}

static Floats ffn(const Expert& expert, float limit, const Floats& x) {
    Floats gate = linear(expert.gate, x), up = linear(expert.up, x);
    for (float& value : gate) value = std::min(value, limit);
    for (float& value : up) value = std::clamp(value, -limit, limit);
    return linear(expert.down, intermediate(gate, up));
}

Floats forward(const Block& block, const Floats& x, const std::vector<int32_t>& ids, const Floats& weights) {
    const size_t hidden = block.experts[0].gate.suh.size(), top_k = ids.size() / (x.size() / hidden);
    Floats y = block.shared ? ffn(*block.shared, block.limit, x) : Floats(x.size());
    for (size_t e = 0; e < block.experts.size(); e++) {
        std::vector<size_t> slots;
        Floats rows;
        for (size_t slot = 0; slot < ids.size(); slot++) {
            if (ids[slot] != static_cast<int32_t>(e)) continue;
            slots.push_back(slot);
            rows.insert(rows.end(), x.begin() + slot / top_k * hidden, x.begin() + (slot / top_k + 1) * hidden);
        }
        if (slots.empty()) continue;
        const Floats results = ffn(block.experts[e], block.limit, rows);
        for (size_t i = 0; i < results.size(); i++)
            y[slots[i / hidden] / top_k * hidden + i % hidden] += weights[slots[i / hidden]] * results[i];
    }
    return y;
}
