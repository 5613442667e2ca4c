#!/usr/bin/env bash
# The real `openai` client and `lm_eval` drive `lab serve` on `tiny`.
set -euo pipefail
source .ci/lib.sh

need_python --no-compile 'pytest>=8' 'openai>=2' 'lm_eval[api]>=0.4.13'
cargo test --workspace --test cli --no-run
LAB="${CARGO_TARGET_DIR:-$PWD/target}/debug/lab" LAB_CACHE="${CARGO_TARGET_DIR:-$PWD/target}/tmp" \
  python3 -B -m pytest -q -p no:cacheprovider -W ignore::DeprecationWarning crates/server/tests/clients
