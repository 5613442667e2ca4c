#!/usr/bin/env bash
# NVIDIA's compiler library, so that later steps can compile for GPUs with no toolkit.
set -euo pipefail
source .ci/lib.sh

library="$CI_TOOLS/nvrtc/nvidia/cu13/lib"
[[ -e "$library/libnvrtc.so.13" ]] || need_python --upgrade --target "$CI_TOOLS/nvrtc" 'nvidia-cuda-nvrtc==13.0.*'
ls "$library/libnvrtc.so.13"
export_to_later_steps LAB_NVRTC "$library"
