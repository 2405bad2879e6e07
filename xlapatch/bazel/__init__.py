"""Reads and edits what a Bazel project says about XLA. Nothing is executed."""
