# A GitHub workflow that fails a pull request if it slows or breaks a kernel.
# Save it as .github/workflows/kernels.yml, and name your own lists and plugin in the step Gate. Add --build if your
# kernels need one, and then also --new rev=HEAD, so that both sides are built alike.
#
# Both sides are timed in turns on one machine, so no history is needed. Give the label farm-nightly to a runner of your
# own, and prepare it once, as the runner's user and with Python 3.11 or later:
#   python3 -m venv ~/farm-nightly/env
#   ~/farm-nightly/env/bin/pip install YOUR_BUILD_OF_TORCH PATH_OR_GIT_URL_OF_FARM
#
# Not tried: this file passes actionlint, but it has never run on GitHub.
name: kernels

on: pull_request

permissions:
  contents: read

concurrency:
  group: kernels-${{ github.ref }}
  cancel-in-progress: true

jobs:
  gate:
    # The pull request's code runs on your machine, so this skips pull requests from forks. A fork can edit this
    # file, so in a public repository also require approval for the workflows of all outside contributors.
    if: github.event.pull_request.head.repo.full_name == github.repository
    runs-on: [self-hosted, farm-nightly]
    timeout-minutes: 60
    steps:
      # This checks out the pull request merged into its target, so the first parent of HEAD is the target.
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0 # `farm bisect` needs the earlier commits.
      - name: Find farm
        run: echo "$HOME/farm-nightly/env/bin" >> "$GITHUB_PATH"
      - name: Gate
        run: farm ab bench/*.txt --plugin bench/kernels.py --base rev=HEAD^1 --output build/ab
      - name: Summary
        if: ${{ !cancelled() && hashFiles('build/ab/summary.md') != '' }}
        run: cat build/ab/summary.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: kernels
          path: build/ab
