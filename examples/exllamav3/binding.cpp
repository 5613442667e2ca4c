// Offers exllamav3's Hadamard transform as torch.ops.lab_hadamard.transform, without the rest of its extension.
#include <torch/library.h>

#include "quant/hadamard.cuh"

static void transform(const at::Tensor& input, const at::Tensor& output) {
    had_r_128(input, output, std::nullopt, std::nullopt, 1.0f);
}

TORCH_LIBRARY(lab_hadamard, library) { library.def("transform(Tensor input, Tensor(a!) output) -> ()", &transform); }
