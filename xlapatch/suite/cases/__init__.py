"""The pytest files that `xlapatch test` runs. Their fixtures come from `worker.session`."""
