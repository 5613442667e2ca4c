#!/usr/bin/env bash
# The NumPy subject is green on every operation, and with each known fault it is red and rightly diagnosed.
set -euo pipefail
source .ci/lib.sh

need_python 'pytest>=8' 'numpy>=2' 'ml_dtypes>=0.5' safetensors
cargo test --workspace --test cli --no-run
LAB="${CARGO_TARGET_DIR:-$PWD/target}/debug/lab" OMP_NUM_THREADS=1 python3 -B -m pytest -q -p no:cacheprovider examples/numpy
