#!/usr/bin/env bash
# Tests index.html in Chromium.
set -euo pipefail
source .ci/lib.sh

need_command "${CHROMIUM:-chromium}" chromium fonts-dejavu-core
need_python 'pytest>=8' 'playwright>=1.50'
# With --workspace, this reuses the build of the tests step.
cargo test --workspace --test reports -- --ignored --nocapture
