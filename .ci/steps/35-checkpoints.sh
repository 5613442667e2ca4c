#!/usr/bin/env bash
# Every format of weights through lab run, check and gate, which compiles too many kernels for the ordinary tests.
set -euo pipefail

cargo test --workspace --test cli -- --ignored variants::
