# Each job runs some stages of ci/nightly.sh, and hands the folder `night` on. A later job runs even after a failure:
# xlapatch itself decides which stages may still run. docs/nightly.md lists the variables.
name: Nightly
on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency: nightly

env:
  NIGHTLY_BACKEND: ${{ vars.GPU_RUNNER && (vars.GPU_BACKEND || 'cuda') || 'cpu' }}
  NIGHTLY_FOLLOW: ${{ vars.NIGHTLY_FOLLOW }}

jobs:
  drift:
    runs-on: ubuntu-latest
    timeout-minutes: 130
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - uses: actions/setup-python@v5
        with: {python-version: "3.12"}
      - uses: actions/cache/restore@v4
        with:
          path: night/nights.json
          key: nights-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: nights-
      - run: ci/nightly.sh fetch,status,flags,apply,check
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with: {name: night, path: night, overwrite: true, retention-days: 7}

  build:
    needs: drift
    if: ${{ !cancelled() }}
    runs-on: ${{ vars.BUILD_RUNNER || 'ubuntu-latest' }}
    timeout-minutes: 360
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - uses: actions/setup-python@v5
        with: {python-version: "3.12"}
      - uses: actions/download-artifact@v4
        with: {name: night, path: night}
      - uses: actions/cache/restore@v4
        with:
          path: ~/.cache/xlapatch/bazel
          key: bazel-${{ env.NIGHTLY_BACKEND }}-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: bazel-${{ env.NIGHTLY_BACKEND }}-
      - run: ci/nightly.sh build
        env:
          NIGHTLY_BUILD_LIMIT: 5.5h # Short of the job's own, so that the cache is still saved.
          NIGHTLY_BUILD_ARGS: ${{ secrets.NIGHTLY_BUILD_ARGS }}
      - uses: actions/cache/save@v4
        if: ${{ !cancelled() }}
        with:
          path: ~/.cache/xlapatch/bazel
          key: bazel-${{ env.NIGHTLY_BACKEND }}-${{ github.run_id }}-${{ github.run_attempt }}
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with: {name: night, path: night, overwrite: true, retention-days: 7}

  test:
    needs: build
    if: ${{ !cancelled() }}
    runs-on: ${{ vars.GPU_RUNNER || 'ubuntu-latest' }}
    timeout-minutes: 110
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - uses: actions/setup-python@v5
        with: {python-version: "3.12"}
      - uses: actions/download-artifact@v4
        with: {name: night, path: night}
      - run: ci/nightly.sh test
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with: {name: night, path: night, overwrite: true, retention-days: 7}

  report:
    needs: test
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    timeout-minutes: 20
    permissions:
      contents: read
      issues: write
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - uses: actions/setup-python@v5
        with: {python-version: "3.12"}
      - uses: actions/download-artifact@v4
        with: {name: night, path: night}
      - run: ci/nightly.sh report
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with: {name: night, path: night, overwrite: true, retention-days: 7}
      - uses: actions/cache/save@v4
        if: ${{ !cancelled() }}
        with:
          path: night/nights.json
          key: nights-${{ github.run_id }}-${{ github.run_attempt }}
      - run: ci/tracking-issue.sh
        if: ${{ !cancelled() }}
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
          RUN_URL: ${{ github.server_url }}/${{ github.repository }}/actions/runs/${{ github.run_id }}
