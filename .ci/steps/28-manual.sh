#!/usr/bin/env bash
# Runs the commands in the manual's console blocks, with the tools that the steps before this one have installed.
set -euo pipefail
source .ci/lib.sh

need_command jq jq
cargo test --workspace --test cli -- --ignored manual::
