#!/usr/bin/env bash
# Checks the GitHub Actions workflows with actionlint, and these scripts with shellcheck.
set -euo pipefail
source .ci/lib.sh

need_command shellcheck shellcheck
if ! command -v actionlint >/dev/null; then
  if conda=$(command -v micromamba || command -v mamba || command -v conda); then
    "$conda" create --yes --quiet --prefix "$CI_TOOLS/actionlint" --channel conda-forge 'actionlint=1.7'
    ln -sf "$CI_TOOLS/actionlint/bin/actionlint" "$CI_TOOLS/bin/"
  elif command -v go >/dev/null; then
    GOBIN="$CI_TOOLS/bin" go install github.com/rhysd/actionlint/cmd/actionlint@v1.7.12
  else
    echo "actionlint is needed: install it, or one of micromamba, conda and go to fetch it" >&2
    exit 1
  fi
fi

actionlint -config-file .github/actionlint.yaml .github/workflows/*.yml
shellcheck --external-sources --severity=warning .ci/run .ci/lib.sh .ci/steps/*.sh
