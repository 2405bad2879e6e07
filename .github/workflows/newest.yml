# Builds and loads a plugin on today's TensorFlow nightly, to show when a change of the wheel breaks the quick build.
name: Newest wheel
on:
  schedule:
    - cron: "43 4 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency: newest-wheel

jobs:
  plugin:
    runs-on: ubuntu-26.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v7
        with: {persist-credentials: false}
      - uses: actions/setup-python@v7
        with: {python-version: "3.13"}
      - uses: mamba-org/setup-micromamba@v3
        with: {init-shell: none}
      - run: ci/compilers.sh
      - run: ci/newest.sh tf-nightly
