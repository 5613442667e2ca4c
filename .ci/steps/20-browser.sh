#!/usr/bin/env bash
# Tests index.html in Chromium.
set -euo pipefail
source .ci/lib.sh

need_command "${CHROMIUM:-chromium}" chromium fonts-dejavu-core
# With --workspace, this reuses the build of the tests step.
cargo test --workspace --test reports -- --ignored --show-output
