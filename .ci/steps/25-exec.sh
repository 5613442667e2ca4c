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
need_command ninja ninja-build
[[ -e /usr/include/doctest/doctest.h ]] || need_debian doctest-dev
export EXLLAMAV3="$CI_TOOLS/exllamav3-1.7.4/exllamav3"
[[ -d "$EXLLAMAV3" ]] || need_python --no-deps --target "${EXLLAMAV3%/*}" exllamav3==1.7.4
# Last, since the folder holds other programs too.
PATH="$PATH:$toolkit/bin" CUDACXX="$toolkit/bin/nvcc" cargo test --workspace --test cli -- --ignored \
  exec_programs:: exec_gates:: schemata::
