# The gate matrix on the cpu device and on sm_110 runners, merged into one report. See docs/ci.md.
name: gates

on:
  pull_request:
  push:
    branches: [main]
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: gates-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  cpu:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: cargo build --release --locked
      - uses: actions/upload-artifact@v6
        with:
          name: lab
          path: target/release/lab
          overwrite: true
      - run: target/release/lab matrix --device cpu --max-time 30m -o lab.out
      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() }}
        with:
          name: run-cpu
          path: lab.out/run.json
          if-no-files-found: error
          overwrite: true

  sm_110:
    # Never for a fork's code. The runners' own settings must say so too, since a fork can edit this file.
    if: >-
      vars.SM110_SHARDS != '' && vars.SM110_SHARDS != '[]' &&
      (github.event_name != 'pull_request' || github.event.pull_request.head.repo.full_name == github.repository)
    runs-on: [self-hosted, linux, sm_110]
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        # One entry for each card: set the repository variable to [0] for one, or to [0, 1, 2] for three.
        shard: ${{ fromJSON(vars.SM110_SHARDS || '[0]') }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      # The build is kept outside the checkout, which every job cleans.
      - run: cargo build --release --locked --target-dir "$RUNNER_TOOL_CACHE/exl3-lab"
      - run: >-
          "$RUNNER_TOOL_CACHE/exl3-lab/release/lab" matrix
          --device cuda --require-arch sm_110 --shard "$SHARD" --max-time 60m -o lab.out
        env:
          SHARD: ${{ strategy.job-index }}/${{ strategy.job-total }}
      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() }}
        with:
          name: run-sm_110-${{ strategy.job-index }}
          path: lab.out/run.json
          if-no-files-found: error
          overwrite: true

  report:
    needs: [cpu, sm_110]
    if: ${{ !cancelled() }}
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    steps:
      # The annotations name files of the checkout.
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v7
        with:
          name: lab
          path: bin
      - uses: actions/download-artifact@v7
        with:
          pattern: run-*
          path: runs
      - name: Merge the runs
        run: |
          chmod +x bin/lab
          mapfile -t runs < <(find runs -name run.json -printf '%h\n' | sort)
          bin/lab report "${runs[@]}" -o report
      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() }}
        with:
          name: report
          path: report
          overwrite: true
      # A device whose jobs all died leaves no record for the merge to miss.
      - name: Fail if a device's job did
        if: contains(needs.*.result, 'failure') || contains(needs.*.result, 'cancelled')
        run: exit 1
      - name: Say if sm_110 was left out
        if: needs.sm_110.result == 'skipped'
        run: echo "::warning title=sm_110 did not run::This verdict is the cpu device's alone."
