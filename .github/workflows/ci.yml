name: ci

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      # nvcc comes from conda-forge.
      - uses: mamba-org/setup-micromamba@v2
      # The steps run blind tests on purpose, and the lab would annotate the pull request with those.
      - run: env -u GITHUB_ACTIONS .ci/run
