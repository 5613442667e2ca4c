# Every automatic mutant of the built-in kernels, on the cpu device. See docs/gates.md.
name: automatic-mutants

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  automatic-mutants:
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: cargo build --release --locked
      # It fails on a miss, on a waiver that has lapsed, and if the time runs out.
      - run: target/release/lab matrix --auto --device cpu --max-time 160m -o lab.out
      - name: Fewer than 3% may be waived
        run: jq --exit-status --from-file .github/waived-share.jq lab.out/run.json
      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() }}
        with:
          name: automatic-mutants
          path: lab.out
          overwrite: true
