#!/usr/bin/env bash
# The device crate's tests that need NVRTC: every piece of ptx.cuh for every architecture, resources and code hashes.
set -euo pipefail
source .ci/lib.sh

cargo test --workspace --test device -- --ignored
