name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

env:
  PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu

jobs:
  tests:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: bash .ci/run

  claims:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install torch==2.13.0 .
      - run: rntk-verify check --profile standard --seed "$GITHUB_RUN_NUMBER" --fail-on refuted error
      - if: always()
        run: cat rntk-verify-out/summary.md >> "$GITHUB_STEP_SUMMARY"
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: claims
          path: rntk-verify-out

  gate:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install torch==2.13.0 -e ".[dev]"
      - shell: bash
        env:
          BASE: ${{ github.event.pull_request.base.sha }}
        run: python -m benchmarks.gate "$BASE" HEAD | tee -a "$GITHUB_STEP_SUMMARY"

  # Set the repository variable GPU_RUNNER to "true" once a runner has these labels. Pull requests never reach it.
  gpu:
    if: vars.GPU_RUNNER == 'true' && github.event_name != 'pull_request'
    runs-on: [self-hosted, linux, gpu]
    timeout-minutes: 90
    permissions:
      contents: write
    concurrency: gpu-history
    env:
      PIP_EXTRA_INDEX_URL: ""
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - run: python3 -m venv .venv && .venv/bin/pip install torch==2.13.0 -e ".[dev]" "jax[cuda13]"
      - name: Fetch the history, which the branch gpu-results keeps
        run: |
          git worktree prune
          if git rev-parse --verify --quiet origin/gpu-results; then
            git worktree add -B gpu-results .history origin/gpu-results
          else
            git worktree add -B gpu-results .history HEAD
          fi
      - name: Compare with the commit before the push
        shell: bash
        env:
          BEFORE: ${{ github.event.before }}
        run: |
          base=$(git rev-parse --verify --quiet "$BEFORE^{commit}" || git rev-parse HEAD^)
          .venv/bin/python -m benchmarks.gate "$base" HEAD --device cuda | tee -a "$GITHUB_STEP_SUMMARY"
      - if: ${{ !cancelled() }}
        run: .venv/bin/python -m benchmarks.on_device --out .history/benchmarks/results
      - name: Keep the history
        if: always()
        working-directory: .history
        run: |
          git add benchmarks/results benchmarks/peer-results
          git diff --cached --quiet && exit 0
          git -c user.name=CI -c user.email=ci@localhost commit -m "Store the GPU results of $GITHUB_SHA"
          git push origin gpu-results
