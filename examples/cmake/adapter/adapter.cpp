// Runs this project's expert block on the cases of `lab cases moe-fused`: adapter CASES OUTPUTS
#include <cstdio>

#include "block.h"
#include "expert.h"
#include "lab_cases.h"

static Layer read_layer(const lab::Tensors& inputs, const std::string& name) {
    const lab::Tensor& trellis = inputs[name + ".trellis"];
    Layer layer;
    layer.trellis = trellis.elements<uint32_t>();
    layer.words_per_tile = static_cast<int>(trellis.shape[2] / 2);
    layer.suh = inputs[name + ".suh"].floats();
    layer.svh = inputs[name + ".svh"].floats();
    if (inputs.has(name + ".bias")) layer.bias = inputs[name + ".bias"].floats();
    return layer;
}

static Expert read_expert(const lab::Tensors& inputs, const std::string& name) {
    return {read_layer(inputs, name + ".w1"), read_layer(inputs, name + ".w3"), read_layer(inputs, name + ".w2")};
}

static bool is_all_mcg(const lab::Tensors& inputs) {
    for (const auto& [name, tensor] : inputs.by_name) {
        const size_t dot = name.rfind('.');
        if (dot != std::string::npos && !inputs.has(name.substr(0, dot) + ".mcg")) return false;
    }
    return true;
}

static lab::Tensor run(const lab::Case& problem, const lab::Tensors& inputs) {
    Block block;
    block.limit = static_cast<float>(problem.parameter("swiglu_limit").value_or(INFINITY));
    for (int e = 0; e < *problem.parameter("experts"); e++)
        block.experts.push_back(read_expert(inputs, "experts." + std::to_string(e)));
    if (inputs.has("shared_experts.w1.trellis")) block.shared = read_expert(inputs, "shared_experts");
    const lab::Tensor& x = inputs["x"];
    const std::vector<int32_t> ids = inputs["expert_ids"].elements<int32_t>();
    return lab::Tensor::of(forward(block, x.floats(), ids, inputs["expert_weights"].floats()), x.shape);
}

int main(int argc, char** argv) try {
    if (argc != 3) throw std::runtime_error("usage: adapter CASES OUTPUTS");
    if (device_name().empty()) throw std::runtime_error("no GPU");
    for (const lab::Case& problem : lab::read_cases(argv[1])) {
        const lab::Tensors inputs = problem.load();
        if (is_all_mcg(inputs))
            problem.answer(argv[2], {{"y", run(problem, inputs)}});
        else
            problem.decline(argv[2], "every layer must be EXL3 with the mcg codebook");
    }
} catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
