#!/usr/bin/env bash
# A short, seeded run of the parsers' fuzz target. Arguments go to libFuzzer in place of the time limit.
set -euo pipefail
source .ci/lib.sh

command -v cargo-fuzz >/dev/null || cargo install --quiet --locked --debug --root "$CI_TOOLS" 'cargo-fuzz@^0.13'
corpus=$(mktemp -d)
trap 'rm -rf "$corpus"' EXIT
# A short run costs less than optimizing for it would.
(($#)) || export CARGO_PROFILE_DEV_OPT_LEVEL=0
cargo fuzz run --fuzz-dir crates/fuzz --sanitizer none --dev parsers "$corpus" -- -seed=1 -verbosity=0 -print_final_stats=1 "${@:--max_total_time=45}"
