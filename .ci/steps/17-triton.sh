#!/usr/bin/env bash
# Automatic mutants of a Triton kernel, under Triton's interpreter, which needs neither a GPU nor torch.
set -euo pipefail
source .ci/lib.sh

need_python --no-compile 'triton==3.6.*' numpy 'pytest>=8'
cargo test --workspace --test cli -- --ignored triton::
