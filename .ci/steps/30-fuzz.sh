#!/usr/bin/env bash
# A few seconds of seeded fuzzing for each parser.
set -euo pipefail

cargo xtask fuzz --seconds 2
