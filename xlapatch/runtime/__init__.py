"""Starts programs on a jaxlib: their environment, compilation cache, sharding dumps and profiler."""
