#!/usr/bin/env bash
# The CMake and pytest examples: each blind test is exposed, and its repaired twin catches every mutant.
set -euo pipefail
source .ci/lib.sh

need_command git git
need_command cmake cmake
need_command ninja ninja-build
[[ -e /usr/include/doctest/doctest.h ]] || need_debian doctest-dev
[[ -x "$CI_TOOLS/venv/bin/pytest" ]] || need_python 'pytest>=8'
cargo test --workspace --test cli -- --ignored examples:: evidence:: reach:: init:: adoption::

# Running the kernel as CUDA takes a GPU; compiling it takes only nvcc.
if command -v nvcc >/dev/null; then
  cmake -S examples/cmake -B "$CI_TOOLS/cmake-example" -G Ninja
  ninja -C "$CI_TOOLS/cmake-example"
fi
