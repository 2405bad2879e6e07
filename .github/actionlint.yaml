# actionlint does not know this runner of GitHub's yet.
self-hosted-runner:
  labels: [ubuntu-26.04]
