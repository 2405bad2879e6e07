"""Writes a series in forms that other tools apply: quilt, an mbox, a Bazel rule, or a patch to JAX."""
