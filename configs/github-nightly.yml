# Copy to .github/workflows/nightly.yml. Times need the same machine every night, so the runner is your own.
name: nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:
    inputs:
      accept:
        description: First accept what failed the last night
        type: boolean

permissions:
  contents: read

concurrency: nightly

jobs:
  gate:
    runs-on: [self-hosted, linux]
    timeout-minutes: 180
    steps:
      - uses: actions/checkout@v4
      - run: make install
      # The history lives outside the checkout, which is cleaned for every job.
      - name: Accept
        if: inputs.accept
        run: .venv/bin/farm accept --results "$HOME/farm-results"
      - name: Gate
        run: >-
          .venv/bin/farm nightly workloads/*.txt --config configs/nightly.toml
          --results "$HOME/farm-results" --output build/nightly
      - name: Summary
        if: ${{ !cancelled() && hashFiles('build/nightly/summary.md') != '' }}
        run: cat build/nightly/summary.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: nightly
          path: build/nightly
