"""Compiling a step, and checking it against what its model calls for."""
