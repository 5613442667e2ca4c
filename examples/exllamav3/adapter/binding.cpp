// Offers exllamav3's linear layer and its fused experts as torch.ops.lab_exllamav3, without the rest of its extension.
#include <torch/library.h>

#include "quant/exl3_gemm.cuh"
#include "quant/exl3_moe.cuh"

static void linear(const at::Tensor& x, const at::Tensor& trellis, const at::Tensor& suh, const at::Tensor& svh,
                   bool is_mul1, const at::Tensor& scratch, at::Tensor y) {
    exl3_gemm(x, trellis, y, suh, scratch, svh, -1, !is_mul1, is_mul1, 0);
}

// `pointers` has the trellises, suh and svh of gate, of up and of down. The experts' sum is added to `y`.
static void experts(const at::Tensor& x, at::TensorList routing, at::TensorList scratch, at::TensorList pointers,
                    double bits, bool is_mul1, double limit, const at::Tensor& y) {
    const int silu = 0, all_experts = -1, most_rows = scratch[0].size(1), tile_rows = 16;
    exl3_moe(x, y, routing[0], routing[1], routing[2], scratch[0], scratch[1], scratch[2], scratch[3], silu, bits, bits,
             bits, pointers[0], pointers[1], pointers[2], pointers[3], pointers[4], pointers[5], pointers[6],
             pointers[7], pointers[8], !is_mul1, is_mul1, !is_mul1, is_mul1, !is_mul1, is_mul1, limit, 0, all_experts,
             std::nullopt, std::nullopt, 1, most_rows, tile_rows, std::nullopt);
}

static int64_t expert_groups() { return exl3_moe_max_concurrency(0); }

TORCH_LIBRARY(lab_exllamav3, library) {
    library.def("linear", &linear);
    library.def("experts", &experts);
    library.def("expert_groups", &expert_groups);
}
