# A GitHub workflow that runs the nightly gate.
# Save it as .github/workflows/nightly.yml, save the template nightly.toml in bench/, and name your own lists and
# plugin in the step Gate.
#
# Times need the same machine every night. Give the label farm-nightly to one runner of your own, and prepare it
# once, as the runner's user and with Python 3.11 or later:
#   python3 -m venv ~/farm-nightly/env
#   ~/farm-nightly/env/bin/pip install YOUR_BUILD_OF_TORCH PATH_OR_GIT_URL_OF_FARM
# The environment and the history lie outside the checkout, which is cleaned for every job. To keep the history in
# a bucket, set RESULTS to its s3:// URI.
#
# Not tried: this file passes actionlint, but it has never run on GitHub.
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
    # Another branch's times must not enter the history.
    if: github.event_name == 'schedule' || github.ref_name == github.event.repository.default_branch
    runs-on: [self-hosted, farm-nightly]
    timeout-minutes: 180
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0 # `--base rev=` and `farm bisect` need the earlier commits.
      # A runner that was not prepared fails here. Otherwise it would begin a new history, and pass.
      - name: Find farm
        run: |
          ~/farm-nightly/env/bin/farm --version
          echo "$HOME/farm-nightly/env/bin" >> "$GITHUB_PATH"
          echo "RESULTS=$HOME/farm-nightly/results" >> "$GITHUB_ENV"
      - name: Accept
        if: inputs.accept
        run: farm accept --results "$RESULTS" --series main
      - name: Gate
        run: >-
          farm nightly bench/*.txt --plugin bench/kernels.py --config bench/nightly.toml
          --results "$RESULTS" --series main --output build/nightly
      - name: Summary
        if: ${{ !cancelled() && hashFiles('build/nightly/summary.md') != '' }}
        run: cat build/nightly/summary.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: nightly
          path: build/nightly
