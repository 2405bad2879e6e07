"""Finds the includes, Bazel labels and identifiers that a patch uses and the target lacks, and what replaced them."""
