#!/usr/bin/env bash
# CUDA programs, built by NVIDIA's compiler and run by `lab exec`.
set -euo pipefail
source .ci/lib.sh

toolkit="$CI_TOOLS/cuda"
if [[ ! -x "$toolkit/bin/nvcc" ]]; then
  command -v micromamba >/dev/null || { echo "this step takes nvcc from conda-forge, and needs micromamba" >&2; exit 1; }
  micromamba create --quiet --yes --prefix "$toolkit" --channel conda-forge \
    cuda-version=13.0 cuda-nvcc-impl cuda-cudart-dev cuda-cccl cuda-driver-dev cuda-nvrtc libcublas-dev
fi
need_command cmake cmake
need_command make make
# Last, since the folder holds other programs too.
PATH="$PATH:$toolkit/bin" CUDACXX="$toolkit/bin/nvcc" cargo test --workspace --test cli -- --ignored exec_programs:: daily::cuda
