"""Starts programs on a build: their environment, compilation cache, sharding dumps and profiler."""
