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
  NIGHTLY_FOLLOW: ${{ vars.NIGHTLY_FOLLOW || (vars.BUILD_RUNNER && 'jax' || 'wheel') }}
  NIGHTLY_EXPECT: fetch,status,flags,apply,check,quick-build,quick-test${{ vars.BUILD_RUNNER && ',build' || '' }}${{ (vars.BUILD_RUNNER || vars.GPU_RUNNER) && ',test' || '' }}

jobs:
  quick:
    runs-on: ubuntu-26.04
    timeout-minutes: 300
    steps:
      - uses: actions/checkout@v7
        with: {persist-credentials: false}
      - uses: actions/setup-python@v7
        with: {python-version: "3.13"}
      # LLVM's headers come from conda-forge where Ubuntu lacks the release that a wheel needs.
      - uses: mamba-org/setup-micromamba@v3
        with: {init-shell: none}
      - run: ci/compilers.sh
      # With yesterday's memo, `status` works out only what today's commits change.
      - uses: actions/cache/restore@v6
        with:
          path: ~/.cache/xlapatch/memos
          key: memos-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: memos-
      - uses: actions/cache/restore@v6
        with:
          path: night/nights.json
          key: nights-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: nights-
      - run: ci/nightly.sh fetch,status,flags,apply,check,quick-build,quick-test --restart
        env:
          NIGHTLY_QUICK_ARGS: ${{ vars.NIGHTLY_QUICK_ARGS }}
          XLAPATCH_TOKEN: ${{ secrets.XLAPATCH_TOKEN }}
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with: {name: night, path: night, overwrite: true, retention-days: 7}
      - uses: actions/cache/save@v6
        if: ${{ !cancelled() }}
        with:
          path: ~/.cache/xlapatch/memos
          key: memos-${{ github.run_id }}-${{ github.run_attempt }}

  # An ordinary runner cannot finish a full build, so there is one only where a runner for it is set.
  build:
    needs: quick
    if: ${{ !cancelled() && vars.BUILD_RUNNER }}
    runs-on: ${{ vars.BUILD_RUNNER || 'ubuntu-latest' }}
    timeout-minutes: 360
    steps:
      - uses: actions/checkout@v7
        with: {persist-credentials: false}
      - uses: actions/setup-python@v7
        with: {python-version: "3.13"}
      - uses: actions/download-artifact@v8
        with: {name: night, path: night}
      - uses: actions/cache/restore@v6
        if: ${{ runner.environment == 'github-hosted' }}
        with:
          path: ~/.cache/xlapatch/bazel
          key: bazel-${{ env.NIGHTLY_BACKEND }}-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: bazel-${{ env.NIGHTLY_BACKEND }}-
      - run: ci/nightly.sh build
        env:
          NIGHTLY_BUILD_LIMIT: 5.5h # Short of the job's own, so that the cache is still saved.
          # GitHub keeps 10 GB of a repository's caches, and the history of nights is one of them.
          NIGHTLY_BUILD_ARGS: ${{ runner.environment == 'github-hosted' && '--cache-limit 9' || '' }} ${{ secrets.NIGHTLY_BUILD_ARGS }}
          XLAPATCH_TOKEN: ${{ secrets.XLAPATCH_TOKEN }}
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with: {name: night, path: night, overwrite: true, retention-days: 7}
      - uses: actions/cache/save@v6
        if: ${{ !cancelled() && runner.environment == 'github-hosted' }}
        with:
          path: ~/.cache/xlapatch/bazel
          key: bazel-${{ env.NIGHTLY_BACKEND }}-${{ github.run_id }}-${{ github.run_attempt }}

  test:
    needs: [quick, build]
    if: ${{ !cancelled() && (vars.BUILD_RUNNER || vars.GPU_RUNNER) }}
    runs-on: ${{ vars.GPU_RUNNER || 'ubuntu-latest' }}
    timeout-minutes: 220
    steps:
      - uses: actions/checkout@v7
        with: {persist-credentials: false}
      - uses: actions/setup-python@v7
        with: {python-version: "3.13"}
      - uses: actions/download-artifact@v8
        with: {name: night, path: night}
      - run: ci/nightly.sh install,test
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with: {name: night, path: night, overwrite: true, retention-days: 7}

  report:
    needs: [quick, build, test]
    if: ${{ always() }}
    runs-on: ubuntu-latest
    timeout-minutes: 20
    permissions:
      contents: read
      issues: write
    steps:
      - uses: actions/checkout@v7
        with: {persist-credentials: false}
      - uses: actions/setup-python@v7
        with: {python-version: "3.13"}
      - uses: actions/download-artifact@v8
        with: {name: night, path: night}
      - run: ci/nightly.sh report
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with: {name: night, path: night, overwrite: true, retention-days: 7}
      - uses: actions/cache/save@v6
        if: ${{ !cancelled() }}
        with:
          path: night/nights.json
          key: nights-${{ github.run_id }}-${{ github.run_attempt }}
      - run: ci/tracking-issue.sh
        if: ${{ always() }}
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
          JOB_RESULTS: ${{ join(needs.*.result, ',') }}
          RUN_URL: ${{ github.server_url }}/${{ github.repository }}/actions/runs/${{ github.run_id }}

  # The report's job cannot tell of its own death.
  alarm:
    needs: report
    if: ${{ always() && needs.report.result != 'success' }}
    runs-on: ubuntu-latest
    timeout-minutes: 10
    permissions:
      contents: read
      issues: write
    steps:
      - uses: actions/checkout@v7
        with: {persist-credentials: false}
      - uses: actions/download-artifact@v8
        with: {name: night, path: night}
      - run: ci/tracking-issue.sh
        if: ${{ always() }}
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
          JOB_RESULTS: ${{ join(needs.*.result, ',') }}
          RUN_URL: ${{ github.server_url }}/${{ github.repository }}/actions/runs/${{ github.run_id }}
