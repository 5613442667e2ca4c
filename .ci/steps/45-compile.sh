#!/usr/bin/env bash
# Cards that CI does not have: every kernel for each, and every named mutant for Jetson Thor.
set -euo pipefail

cargo build --workspace --all-targets --quiet
target/debug/lab compile --arch sm_80 sm_90 sm_121
target/debug/lab compile --arch sm_110 --mutants
