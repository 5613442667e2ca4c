#!/usr/bin/env bash
# Every gate with every named mutant, on the cpu device.
set -euo pipefail

cargo build --workspace --all-targets --quiet
target/debug/lab matrix --device cpu -o target/ci/matrix
